"""Turn what the probe's modules did into results for the report."""

from collections.abc import Iterator, Sequence

from devtypes._core.settings import Settings
from devtypes._diagnostics.display import count, printable, shown
from devtypes._diagnostics.journal import MemoryJournal
from devtypes._report.results import Results
from devtypes._report.runs import results_of_run
from devtypes._scenarios.probing.requests import Request, Result


def results_of_probe(probed: Sequence[Result], request: Request, settings: Settings, stopped: str | None) -> Results:
    """Return the results of a probe, from those of its imports and modules. `stopped` says what cut it short."""
    probed = sorted(probed, key=lambda result: (result.file, result.line))
    journal = MemoryJournal()
    # Of the modules that show a cause, the smallest makes the best example.
    for result in sorted(probed, key=lambda result: len(result.inside)):
        journal.rows += result.rows
    if stopped is not None:
        journal.add_unfinished(stopped)
    modules = [result for result in probed if result.name]
    named = {module.file for module in modules} if request.only else set(request.files)
    results = results_of_run("probe", journal.read(), settings, named, named.__contains__)
    results.errors = list(_import_errors(probed))
    if stopped is None:
        results.errors += _unused_flags(probed, request)
    results.details = list(_describe_modules(modules, settings.verbose))
    results.ran_on_gpu = any(module.call for module in modules) or bool(results.outcomes)
    if not results.ran_on_gpu:
        results.advice = "--input gives a module its arguments." if modules else "Name files that define an nn.Module."
    # In such a file, a finding that is absent may only not have been reached.
    results.unsure_files = {module.file for module in modules if module.gaps or not module.call}
    return results


def _import_errors(probed: Sequence[Result]) -> Iterator[str]:
    for result in probed:
        if result.failure and not result.name:
            where = f"{shown(result.file)}:{result.line}" if result.line else shown(result.file)
            yield f"{where}: error: cannot import: {printable(result.failure)}"


def _unused_flags(probed: Sequence[Result], request: Request) -> Iterator[str]:
    """Yield an error for each `--only` and `--input` that applied to no module."""
    for name in request.only:
        if not _named(probed, name):
            yield f"devtypes: error: --only names {printable(name)}, and there is no such module in these files"
    for given in request.inputs:
        takers = _named(probed, given.name) if given.name else probed
        if not any(module.took_input for module in takers):
            problem = "no module ran with" if takers else "there is no module in these files for"
            yield f'devtypes: error: {problem} --input "{printable(given.text)}"'


def _named(probed: Sequence[Result], name: str) -> list[Result]:
    return [module for module in probed if name in (module.name, module.name.rpartition(".")[2])]


def _describe_modules(modules: Sequence[Result], verbose: bool) -> Iterator[str]:
    """Yield the lines of the summary that say which modules ran, and why the others did not."""
    ran = [module for module in modules if module.call]
    parents = {part: module.name for module in ran for part in module.inside}
    failed = [module for module in modules if not module.call]
    inside = [module for module in failed if (str(module.file), module.name) in parents]
    if verbose and ran:
        yield "Ran:"
        yield from (f"  {shown(module.file)}:{module.line}: {printable(module.call)}" for module in ran)
    if missed := [module for module in failed if module not in inside]:
        yield f"Not checked: {count(len(missed), 'module')} that could not be run; --input gives one its arguments"
        yield from (_line(module, module.failure) for module in missed)
    if partly := [module for module in modules if module.gaps or module in inside]:
        yield f"Checked in part: {count(len(partly), 'module')}"
        for module in partly:
            parent = parents.get((str(module.file), module.name))
            yield _line(module, "; ".join(module.gaps) or f"it ran only inside {parent}; {module.failure}")
    more = f", and {len(inside)} more inside others" if inside else ""
    yield f"devtypes: {len(ran)} of {count(len(modules), 'module')} ran on a simulated GPU{more}"


def _line(module: Result, text: str) -> str:
    return f"  {shown(module.file)}:{module.line}: {printable(module.name)}: {printable(text)}"
