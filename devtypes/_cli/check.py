"""Implements `devtypes check`, which runs the static checks without mypy."""

import argparse
import atexit
import contextlib
import gc
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from devtypes._cli.flags import absolute_path, add_flags
from devtypes._cli.printing import show
from devtypes._core.codes import CODES
from devtypes._core.errors import DevtypesError
from devtypes._core.options import SettingsError, read_flags
from devtypes._core.settings import Settings
from devtypes._core.sources import MEBIBYTE, size_limit
from devtypes._diagnostics.display import shown
from devtypes._project.checking import StaticCheck, with_named_folders
from devtypes._project.configuration import configure
from devtypes._project.discovery import discover
from devtypes._project.engine import tune_process
from devtypes._report.formats.text import wants_color
from devtypes._report.pipeline import Pipeline
from devtypes._report.results import results_of_check


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    help_text = "Files and directories to check. Default: the current directory."
    parser.add_argument("paths", nargs="*", type=absolute_path, metavar="PATH", help=help_text)
    add_flags(parser, "check")


def main(options: argparse.Namespace) -> int:
    """Check the files. Return 0 if all is clean, 1 on findings, and 2 if something could not be checked."""
    tune_process()
    atexit.register(gc.freeze)  # Or the last collection would free the syntax trees one by one.
    try:
        paths = _paths(options)
        if options.watch:
            from devtypes._cli.check_watch import watch

            watch(
                paths, lambda: _settings(options, paths), lambda: _check(options, paths)[1].project.reports.consulted()
            )
        status, _ = _check(options, paths)
    except MemoryError:
        raise DevtypesError("ran out of memory") from None
    except OSError as error:
        raise DevtypesError(str(error)) from None
    return status


def _paths(options: argparse.Namespace) -> list[Path]:
    """Return the paths to check. "-" is standard input, for which this sets `stdin_filename`."""
    dash = absolute_path("-")
    if dash in options.paths and options.stdin_filename is None:
        options.stdin_filename = "-"
    piped = read_flags("check", vars(options)).get("stdin_filename")
    if options.watch and (piped or options.update_baseline):
        raise SettingsError("--watch goes neither with standard input nor with --update-baseline")
    if options.watch and options.fix:
        raise SettingsError("--watch does not go with --fix, which would rewrite files that are being edited")
    if piped is None:
        return options.paths or [Path.cwd()]
    if set(options.paths) - {dash, piped} or os.path.isdir(piped):
        raise SettingsError("standard input is checked by itself, under the name of a file")
    return [piped]


def _settings(options: argparse.Namespace, paths: list[Path]) -> Settings:
    settings = configure("check", vars(options), Path(os.path.commonpath(paths)))
    if settings.flags.get("min_confidence") == "seen":
        raise SettingsError('no finding of "check" is "seen", so --min-confidence seen would pass any code')
    return with_named_folders(settings, paths)


def _check(options: argparse.Namespace, paths: list[Path]) -> tuple[int, StaticCheck]:
    """Check the paths once and print the report. Return the exit status, and the check for what it has read."""
    buffers = {paths[0]: _standard_input(paths[0])} if options.stdin_filename else {}
    settings = _settings(options, paths)
    pipeline = Pipeline("check", settings)
    for code in settings.flags.get("enable", ()):
        if not CODES[code].static:
            print(f'note: "check" does not look for {code}; only a run finds it', file=sys.stderr)
    found = discover(paths, settings)
    if not (found.files or found.skipped or found.unreadable):
        raise DevtypesError(f"there are no Python files or notebooks to check in {', '.join(map(shown, paths))}")

    check = StaticCheck(settings, found.files, pipeline.accepting_baseline, buffers)
    with _progress(len(found.files)) as advance:
        results = results_of_check(found, check.examine({}, advance))
    results.buffers = buffers

    prints_code = settings.fix and bool(buffers)
    for_people = sys.stderr if prints_code or pipeline.prints_for_programs else sys.stdout
    conclusion = pipeline.conclude(results, check.examine, wants_color(settings.color, for_people))
    if prints_code:  # An editor takes this for the file's new content, so it is given even if unchanged.
        conclusion.patch = buffers[paths[0]]
    return show(conclusion, for_people, sys.stderr if prints_code else sys.stdout), check


def _standard_input(name: Path) -> bytes:
    limit = size_limit(name)
    if len(data := sys.stdin.buffer.read(limit + 1)) > limit:
        raise DevtypesError(f"standard input is larger than the limit of {limit // MEBIBYTE} MiB")
    return data


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[], object]]:
    """Show a progress bar on a terminal, and give the function that advances it by one file."""
    if total < 2 or not sys.stderr.isatty():
        yield lambda: None
        return
    from tqdm import tqdm

    with tqdm(total=total, desc="Checking", unit="file", leave=False, dynamic_ncols=True) as bar:
        yield bar.update
