"""`devtypes check`: the static checks without mypy."""

import argparse
import atexit
import contextlib
import gc
import importlib
import io
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from devtypes._cli.check_options import add_arguments, paths_for, settings_for
from devtypes._core.codes import CODES
from devtypes._core.errors import DevtypesError
from devtypes._core.settings import Settings
from devtypes._core.sources import MEBIBYTE, SourceError, size_limit
from devtypes._diagnostics import statistics
from devtypes._diagnostics.baseline import Baseline, BaselineError, entry_for
from devtypes._diagnostics.display import count, printable, shown
from devtypes._diagnostics.formats import text
from devtypes._diagnostics.outcome import Outcome, enabled_codes
from devtypes._diagnostics.summary import summarize
from devtypes._project.discovery import discover
from devtypes._project.engine import tune_process
from devtypes._project.project import Project

__all__ = ["add_arguments", "main"]


def main(options: argparse.Namespace) -> int:
    """Exit 0 if all is clean, 1 on findings, and 2 if something could not be checked."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    tune_process()
    atexit.register(gc.freeze)  # Or the last collection would free them one by one.
    try:
        paths = paths_for(options)
        if options.watch:
            from devtypes._cli.check_watch import watch

            watch(paths, lambda: settings_for(options, paths), lambda: _check(options, paths)[1].reports.consulted())
        status, _ = _check(options, paths)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As under `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except MemoryError:
        raise DevtypesError("ran out of memory") from None
    except OSError as error:
        raise DevtypesError(str(error)) from None
    return status


def _check(options: argparse.Namespace, paths: list[Path]) -> tuple[int, Project]:
    piped = {paths[0]: _standard_input(paths[0])} if options.stdin_filename else {}
    settings = settings_for(options, paths)
    if options.statistics and settings.format not in ("text", "json"):
        raise DevtypesError(f"--statistics has no {settings.format} form; add --format text or --format json")
    if options.min_confidence == "seen":
        raise DevtypesError('no finding of "check" is "seen", so --min-confidence seen would pass any code')
    for code in (each for each in options.enable or () if not CODES[each].static):
        _say(f'note: "check" does not look for {code}; only a run finds it')
    found = discover(paths, settings)
    if not (found.files or found.skipped or found.unreadable):
        raise DevtypesError(f"there are no Python files or notebooks to check in {', '.join(map(shown, paths))}")
    baseline, recording = _open_baseline(options, settings)
    codes = enabled_codes(settings)
    files = set(found.files)

    project = Project(settings, codes, None if recording else baseline, files.__contains__, dict(piped))

    def project_with(overlay: Mapping[Path, bytes]) -> Project:
        project.reports.refresh({**piped, **overlay})
        project.reports.prepare(found.files, settings.jobs)
        project.weigh_callers(found.files)
        return project

    with _progress(len(found.files)) as advance:
        project.reports.prepare(found.files, settings.jobs, advance)
    project.weigh_callers(found.files)
    outcomes = [project.check(file) for file in found.files]
    outcomes += [Outcome(path, error=SourceError(cause)) for path, cause in found.unreadable.items()]
    skipped = found.skipped | {each.path: str(each.error) for each in outcomes if each.error and each.error.foreign}
    outcomes = [outcome for outcome in outcomes if outcome.path not in skipped]
    for path, reason in sorted(skipped.items()):
        _say(f"{shown(path)}: note: skipped: {printable(reason)}")

    failed = False
    if options.fix or options.diff:
        from devtypes._cli.fixing import fix
        from devtypes._project.fixes import save

        store = (lambda path, old, new: piped.update({path: new})) if piped else save
        outcomes, failed = fix(
            outcomes, project, project_with, save=store, write=options.fix, unsafe=settings.unsafe_fixes
        )
    if options.fix and piped:  # An editor takes this for the file's new content, so it is given even if unchanged.
        sys.stdout.buffer.write(piped[paths[0]])
    if baseline is not None and recording:
        _record(baseline, outcomes, codes)

    # With --diff, standard output is the patch and nothing else.
    form = "text" if options.diff else settings.format
    output = sys.stderr if options.diff or (options.fix and piped) else sys.stdout
    if options.statistics:
        statistics.write(outcomes, output, as_json=form == "json")
    elif form == "text":
        text.write(outcomes, output, text.wants_color(settings.color, output))
    else:
        importlib.import_module(f"devtypes._diagnostics.formats.{form}").write(outcomes, output)
    output.flush()
    text.write_remarks(outcomes, sys.stderr, with_revealed=options.statistics or form in ("json", "sarif"))
    summary = summarize(outcomes, baseline, codes, tried=settings.unsafe_fixes if options.fix or options.diff else None)
    print(summary, file=output if form == "text" else sys.stderr)
    if failed or any(outcome.error for outcome in outcomes):
        return 2, project
    return 1 if any(outcome.failing for outcome in outcomes) else 0, project


def _standard_input(name: Path) -> bytes:
    limit = size_limit(name)
    if len(data := sys.stdin.buffer.read(limit + 1)) > limit:
        raise DevtypesError(f"standard input is larger than the limit of {limit // MEBIBYTE} MiB")
    return data


def _open_baseline(options: argparse.Namespace, settings: Settings) -> tuple[Baseline | None, bool]:
    """Give the baseline, and whether this run is to record it."""
    if settings.baseline is None:
        if options.update_baseline:
            raise BaselineError('--update-baseline needs --baseline FILE, or the setting "baseline"')
        return None, False
    # Where only a setting names it, a missing file was more likely left out of a commit.
    may_create = options.update_baseline or (options.baseline and not (options.fix or options.diff))
    if may_create and not os.path.lexists(settings.baseline):
        return Baseline(settings.baseline), True
    return Baseline.read(settings.baseline), options.update_baseline


def _record(baseline: Baseline, outcomes: list[Outcome], codes: frozenset[str]) -> None:
    checked = [outcome for outcome in outcomes if outcome.error is None]
    for outcome in checked:
        outcome.findings, outcome.doubtful = outcome.findings + outcome.doubtful, []
    entries = {each.path: [entry_for(finding, each.source) for finding in each.findings] for each in checked}
    baseline.update(entries, codes)
    for outcome in checked:
        outcome.findings, outcome.accepted = [], outcome.findings
    _say(f"Recorded {count(sum(map(len, entries.values())), 'finding')} in {shown(baseline.path)}")


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[], object]]:
    if total < 2 or not sys.stderr.isatty():
        yield lambda: None
        return
    from tqdm import tqdm

    with tqdm(total=total, desc="Checking", unit="file", leave=False, dynamic_ncols=True) as bar:
        yield bar.update


def _say(line: str) -> None:
    print(line, file=sys.stderr)
