"""Turn what the probe's calls did into results for the report."""

from collections.abc import Iterator, Sequence

from devtypes._core.settings import Settings
from devtypes._diagnostics.display import count, printable, shown
from devtypes._diagnostics.journal import MemoryJournal
from devtypes._report.results import Results
from devtypes._report.runs import results_of_run
from devtypes._scenarios.probing.requests import Request, Result

_MOST_LISTED = 20


def results_of_probe(probed: Sequence[Result], request: Request, settings: Settings, stopped: str | None) -> Results:
    """Return the results of a probe, from those of its imports and calls. `stopped` says what cut it short."""
    probed = sorted(probed, key=lambda result: (result.file, result.line, result.name))
    journal = MemoryJournal()
    # Of the calls that show a cause, a module's makes the best example, and of those the smallest module's.
    for result in sorted(probed, key=lambda result: (result.kind != "module", len(result.inside))):
        journal.rows += result.rows
    if stopped is not None:
        journal.add_unfinished(stopped)
    called = [result for result in probed if result.name]
    modules, functions = ([result for result in called if result.kind == kind] for kind in ("module", "function"))
    named = {result.file for result in called} if request.only else set(request.files)
    results = results_of_run("probe", journal.read(), settings, named, named.__contains__)
    results.errors = list(_import_errors(probed))
    if stopped is None:
        results.errors += _unused_flags(probed, request)
    results.details = [*_describe_modules(modules, settings.verbose), *_describe_functions(functions, settings.verbose)]
    results.details += _totals(modules, functions)
    for result in probed:
        if result.failure and not result.call:
            reason = f"not probed: {result.failure}" if result.name else f"cannot import it: {result.failure}"
            results.reasons.setdefault(result.file, {}).setdefault(result.name, reason)
    results.ran_on_gpu = any(result.call for result in called) or bool(results.outcomes)
    if not results.ran_on_gpu:
        results.advice = "--input gives arguments." if called else "Name files with modules, or with tensor code."
    # In such a file, a finding that is absent may only not have been reached.
    unsure = (result for result in (*modules, *functions) if result.gaps or result.unreached or not result.call)
    results.unsure_files = {result.file for result in unsure}
    return results


def _import_errors(probed: Sequence[Result]) -> Iterator[str]:
    for result in probed:
        if result.failure and not result.name:
            where = f"{shown(result.file)}:{result.line}" if result.line else shown(result.file)
            yield f"{where}: error: cannot import: {printable(result.failure)}"
    lacking = {result.lacks: result.file for result in reversed(probed) if result.lacks}
    for error, file in reversed(lacking.items()):
        yield f"{shown(file)}: error: cannot import: {printable(error)}; only code that does not need it was probed"


def _unused_flags(probed: Sequence[Result], request: Request) -> Iterator[str]:
    """Yield an error for each `--only` and `--input` that applied to nothing."""
    for name in request.only:
        if not _named(probed, name):
            yield f"devtypes: error: --only names {printable(name)}, which these files do not define"
    for given in request.inputs:
        takers = _named(probed, given.name) if given.name else probed
        if not any(module.took_input for module in takers):
            problem = "nothing ran with" if takers else "there is nothing in these files for"
            yield f'devtypes: error: {problem} --input "{printable(given.text)}"'


def _named(probed: Sequence[Result], name: str) -> list[Result]:
    """Return the probe's results for the function or class called `name`, and for that class's methods."""
    return [result for result in probed if f".{name}." in f".{result.name}."]


def _describe_modules(modules: Sequence[Result], verbose: bool) -> Iterator[str]:
    """Yield the lines of the summary that say which modules ran, and why the others did not."""
    ran = [module for module in modules if module.call]
    parents = _parents(modules)
    inside = _only_inside(modules)
    if verbose and ran:
        yield "Ran:"
        yield from (f"  {shown(module.file)}:{module.line}: {printable(module.call)}" for module in ran)
    if missed := [module for module in modules if not module.call and module not in inside]:
        yield f"Not checked: {count(len(missed), 'module')} that could not be run; --input gives one its arguments"
        yield from (_line(module, module.failure) for module in missed)
    if partly := [module for module in modules if module.gaps or module in inside]:
        yield f"Checked in part: {count(len(partly), 'module')}"
        for module in partly:
            parent = parents.get((str(module.file), module.name))
            yield _line(module, "; ".join(module.gaps) or f"it ran only inside {parent}; {module.failure}")


def _parents(modules: Sequence[Result]) -> dict[tuple[str, str], str]:
    """Return, by its file and its name, each class that ran as a part of a module, with that module's name."""
    return {part: module.name for module in modules if module.call for part in module.inside}


def _only_inside(modules: Sequence[Result]) -> list[Result]:
    parents = _parents(modules)
    return [module for module in modules if not module.call and (str(module.file), module.name) in parents]


def _describe_functions(functions: Sequence[Result], verbose: bool) -> Iterator[str]:
    """Yield the lines of the summary that say which functions and methods did not run, or not wholly, and why."""
    if verbose and (ran := [function for function in functions if function.call]):
        yield "Called:"
        yield from (f"  {shown(function.file)}:{function.line}: {printable(function.call)}" for function in ran)
    if missed := [function for function in functions if not function.call]:
        yield f"Not reached: {count(len(missed), 'function')}; --input or --probe-arguments gives arguments"
        yield from _shortened([_line(function, function.failure) for function in missed], verbose)
    if partly := [function for function in functions if function.call and (function.gaps or function.unreached)]:
        yield f"Reached in part: {count(len(partly), 'function')}"
        yield from _shortened([_line(function, "; ".join(_gaps(function))) for function in partly], verbose)


def _gaps(function: Result) -> list[str]:
    if not function.unreached:
        return function.gaps
    lines = f"line{'s' if len(function.unreached) > 1 else ''} {', '.join(map(str, function.unreached))}"
    return [*function.gaps, f"no arguments that were tried lead to {lines}"]


def _shortened(lines: list[str], verbose: bool) -> list[str]:
    if verbose or len(lines) <= _MOST_LISTED:
        return lines
    return [*lines[:_MOST_LISTED], f"  and {len(lines) - _MOST_LISTED} more, which --verbose lists"]


def _totals(modules: Sequence[Result], functions: Sequence[Result]) -> Iterator[str]:
    if modules or not functions:
        inside = len(_only_inside(modules))
        more = f", and {inside} more inside others" if inside else ""
        ran = sum(bool(module.call) for module in modules)
        yield f"devtypes: {ran} of {count(len(modules), 'module')} ran on a simulated GPU{more}"
    if functions:
        ran = sum(bool(function.call) for function in functions)
        yield f"devtypes: {ran} of {count(len(functions), 'function')} that no module calls ran on a simulated GPU"


def _line(result: Result, text: str) -> str:
    return f"  {shown(result.file)}:{result.line}: {printable(result.name)}: {printable(text)}"
