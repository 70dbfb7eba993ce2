"""`devtypes annotate`: write device annotations."""

import argparse
import dataclasses
import os
import sys
from pathlib import Path

from devtypes._annotate import type_checkers
from devtypes._annotate.rounds import Annotated, Annotator
from devtypes._cli.flags import absolute_path
from devtypes._core.atomic import write_atomically
from devtypes._core.errors import DevtypesError
from devtypes._core.settings import load_settings
from devtypes._core.sources import SourceError, is_notebook, read_bytes
from devtypes._diagnostics.display import count, encodable, printable, shown
from devtypes._diagnostics.observed_calls import ObservedCall
from devtypes._project.discovery import discover
from devtypes._project.engine import tune_process
from devtypes._report.patches import patch
from devtypes._report.saved import load_calls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    help_text = "Files and directories to annotate. Default: the current directory."
    parser.add_argument("paths", nargs="*", type=absolute_path, metavar="PATH", help=help_text)
    parser.add_argument("--diff", action="store_true", help="Print the changes as a patch, and write nothing.")
    parser.add_argument(
        "--from",
        dest="saved",
        action="append",
        default=[],
        type=absolute_path,
        metavar="FILE",
        help="Also use the calls that a run saw, from the results that it saved with --save. May be repeated.",
    )
    parser.add_argument(
        "--type-checking",
        action="store_true",
        help="Import devtypes under `if TYPE_CHECKING:`, so that the code runs without it.",
    )
    parser.add_argument(
        "--checkers",
        metavar="A,B",
        help="The type checkers that must report nothing new: mypy, pyright, or none. Default: the installed ones.",
    )


def main(options: argparse.Namespace) -> int:
    """Annotate the files. Return 0, or 1 if `--diff` has printed changes, or 2 if a file could not be annotated."""
    tune_process()
    checkers = _checkers(options.checkers)
    paths = options.paths or [Path.cwd()]
    settings = load_settings(Path(os.path.commonpath(paths)))
    tops = [path for path in paths if os.path.isdir(path) and not os.path.exists(path / "__init__.py")]
    settings = dataclasses.replace(settings, search_path=(*settings.search_path, *tops))
    calls = [call for file in options.saved for call in _observed_calls(file, settings.root)]
    found = discover(paths, settings)
    files = [path for path in found.files if not is_notebook(path) and path.suffix != ".pyi"]
    if not files and not found.unreadable:
        raise DevtypesError(f"there are no Python files to annotate in {', '.join(map(shown, paths))}")
    result = Annotator(settings, files, calls, options.type_checking, checkers).run()
    result.errors |= found.unreadable
    if options.diff:
        sys.stdout.buffer.write(patch(result.changes)[0] if result.changes else b"")
        sys.stdout.buffer.flush()
    else:
        _write(result)
    stream = sys.stderr if options.diff else sys.stdout
    for line in _summary(result, options.diff, bool(calls), options.type_checking):
        print(encodable(printable(line), stream), file=stream)
    return 2 if result.errors else 1 if options.diff and result.changes else 0


def _checkers(chosen: str | None) -> dict[str, str]:
    """Return the program of each type checker that `--checkers` names, or by default of each that is installed."""
    installed = {name: program for name in type_checkers.NAMES if (program := type_checkers.find(name))}
    if chosen is None:
        return installed
    names = [] if chosen == "none" else chosen.split(",")
    for name in names:
        if name not in type_checkers.NAMES:
            raise DevtypesError(f'--checkers takes mypy, pyright, both with a comma, or none, and not "{name}"')
        if name not in installed:
            raise DevtypesError(f"--checkers names {name}, which is not installed")
    return {name: program for name, program in installed.items() if name in names}


def _observed_calls(file: Path, root: Path) -> list[ObservedCall]:
    calls = load_calls(file, root)
    if not calls:
        raise DevtypesError(f"{shown(file)} holds no calls; save the results of a run, of tests or of an audit")
    return calls


def _write(result: Annotated) -> None:
    """Write the newly annotated files to disk, and record in `result.errors` each one that cannot be written."""
    for path, (old, new) in list(result.changes.items()):
        try:
            if read_bytes(path) != old:
                raise SourceError("it was changed while it was being annotated")
            write_atomically(path, new)
        except (OSError, SourceError) as error:
            result.errors[path] = getattr(error, "strerror", None) or str(error)
            del result.changes[path]


def _summary(result: Annotated, is_diff: bool, has_run: bool, for_type_checking: bool) -> list[str]:
    lines = [f"{shown(path)}: error: not annotated: {reason}" for path, reason in sorted(result.errors.items())]
    for (path, function), reason in sorted(result.left_out.items()):
        lines.append(f'{shown(path)}: note: "{function}" gets no tags: {reason}')
    for (path, function), reason in sorted(result.left_untyped.items()):
        lines.append(f'{shown(path)}: note: "{function}" gets no new types: {reason}')
    for (path, function), reason in sorted(result.left_partly.items()):
        if (path, function) not in {*result.left_out, *result.left_untyped}:
            lines.append(f'{shown(path)}: note: a result of "{function}" gets no tag: with one, {reason}')
    for name, reason in result.failed_checkers.items():
        lines.append(f"Not checked: what {name} makes of the new types, since {reason}")
    if result.changes:
        lines.append(f"{'Would change' if is_diff else 'Changed'} {count(len(result.changes), 'file')}.")
    else:
        lines.append("Nothing was changed.")
    if result.total and not result.errors:
        share = f"{result.tagged} of {result.total} tensor parameters and results"
        lines.append(f"Tagged: {share} ({100 * result.tagged // result.total}%), {result.written} of them new.")
    if result.others and not result.errors:
        lines.append(f"Fields and returned modules with a new tag: {result.others}.")
    is_first_import = all(b"devtypes" not in old for old, _ in result.changes.values())
    if result.changes and is_first_import and not for_type_checking:
        lines.append("The code now imports devtypes as it runs: add that to its dependencies, or use --type-checking.")
    if result.tagged < result.total and not has_run:
        lines.append("To tag more, save a run with --save FILE (in pytest, --devtypes-save), and pass --from FILE.")
    return lines
