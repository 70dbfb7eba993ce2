"""Prints what `devtypes probe` found, what it could not run, and what it covered."""

import argparse
import sys
from collections.abc import Iterator, Sequence

from devtypes._core.settings import Settings
from devtypes._diagnostics.display import count, printable, shown
from devtypes._diagnostics.formats.text import wants_color
from devtypes._diagnostics.journal import MemoryJournal
from devtypes._project.runs import RunReport
from devtypes._scenarios.probing.requests import Request, Result


def conclude(
    results: Sequence[Result], request: Request, report: RunReport, settings: Settings, options: argparse.Namespace
) -> int:
    """Text goes to standard output, as that of `check` does, unless another format has it."""
    results = sorted(results, key=lambda each: (each.file, each.line))
    journal = MemoryJournal()
    # Of the modules that show a cause, the smallest makes the best example.
    journal.rows += (row for each in sorted(results, key=lambda each: len(each.inside)) for row in each.rows)
    seen = journal.read()
    stream = sys.stderr if options.format not in (None, "text") and options.output is None else sys.stdout
    conclusion = report.conclude(seen, wants_color(settings.color, stream))
    modules = [each for each in results if each.name]
    errors = list(_errors(results, request))
    lines = [*conclusion.for_people.splitlines(), *errors]
    if not conclusion.findings and any(each.call for each in modules):
        lines.append("No device errors found")
    lines += _modules(modules, options.verbose)
    named = set(request.files) if not request.only else {each.file for each in modules}
    advice = "--input gives a module its arguments." if modules else "Name files that define an nn.Module."
    lines += report.coverage(seen, named, named.__contains__).describe(advice, options.verbose, "--verbose")
    print(conclusion.for_programs, end="", flush=True)
    text = "\n".join(lines).encode(stream.encoding or "utf-8", "backslashreplace").decode(stream.encoding or "utf-8")
    print(text, file=stream, flush=True)
    if errors or conclusion.has_failed or not any(each.call for each in modules):
        return 2
    return int(bool(conclusion.findings))


def _errors(results: Sequence[Result], request: Request) -> Iterator[str]:
    for each in results:
        if each.failure and not each.name:
            where = shown(each.file) + f":{each.line}" * bool(each.line)
            yield f"{where}: error: cannot import: {printable(each.failure)}"
    for name in request.only:
        if not _named(results, name):
            yield f"devtypes: error: --only names {printable(name)}, and there is no such module in these files"
    for given in request.inputs:
        takers = _named(results, given.name) if given.name else results
        if not any(each.took_input for each in takers):
            problem = "no module ran with" if takers else "there is no module in these files for"
            yield f'devtypes: error: {problem} --input "{printable(given.text)}"'


def _named(results: Sequence[Result], name: str) -> list[Result]:
    return [each for each in results if name in (each.name, each.name.rpartition(".")[2])]


def _modules(modules: Sequence[Result], verbose: bool) -> Iterator[str]:
    ran = [each for each in modules if each.call]
    hosts = {part: each.name for each in ran for part in each.inside}
    failed = [each for each in modules if not each.call]
    inside = [each for each in failed if (str(each.file), each.name) in hosts]
    if verbose and ran:
        yield "Ran:"
        yield from (f"  {shown(each.file)}:{each.line}: {printable(each.call)}" for each in ran)
    if missed := [each for each in failed if each not in inside]:
        yield f"Not checked: {count(len(missed), 'module')} that could not be run; --input gives one its arguments"
        yield from (_line(each, each.failure) for each in missed)
    if partly := [each for each in modules if each.gaps or each in inside]:
        yield f"Checked in part: {count(len(partly), 'module')}"
        for each in partly:
            host = hosts.get((str(each.file), each.name))
            yield _line(each, "; ".join(each.gaps) or f"it ran only inside {host}; {each.failure}")
    more = f", and {len(inside)} more inside others" * bool(inside)
    yield f"devtypes: {len(ran)} of {count(len(modules), 'module')} ran on a simulated GPU{more}"


def _line(result: Result, text: str) -> str:
    return f"  {shown(result.file)}:{result.line}: {printable(result.name)}: {printable(text)}"
