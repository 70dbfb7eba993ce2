"""`devtypes probe`: call the modules, functions and methods of some files on a simulated GPU."""

import argparse
import os
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from devtypes._audit.probe_report import results_of_probe
from devtypes._audit.probe_request import files_to_probe, request_for
from devtypes._cli.flags import absolute_path, add_flags
from devtypes._cli.printing import show
from devtypes._core.errors import DevtypesError
from devtypes._core.settings import Settings
from devtypes._diagnostics.display import shown
from devtypes._project.checking import recheck_for_run
from devtypes._project.configuration import configure
from devtypes._project.discovery import Discovery
from devtypes._report import termination
from devtypes._report.baselines import selection_of
from devtypes._report.formats.text import wants_color
from devtypes._report.pipeline import Pipeline
from devtypes._runtime.contexts import require_torch
from devtypes._runtime.launch import children
from devtypes._scenarios.probing.requests import Request, Result

_SECONDS_OF_SILENCE = 60
"""How often a log that is no terminal gets a line of progress."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.epilog = "Importing a file runs its top level, with your rights. Probe only code that you would run."
    parser.add_argument("paths", nargs="+", type=absolute_path, metavar="PATH", help="Files and directories to probe.")
    add_flags(parser, "probe")


def main(options: argparse.Namespace) -> int:
    """Probe the files. Return 0 if all is clean, 1 on findings, and 2 if an import failed or too little ran."""
    paths: list[Path] = options.paths
    settings = configure("probe", vars(options), Path(os.path.commonpath(paths)))
    pipeline = Pipeline("probe", settings)
    found = _files_to_probe(paths, settings)
    request = request_for(found.files, paths, settings)
    children.start_afresh()
    require_torch()

    probed = [Result(path, failure=cause) for path, cause in found.unreadable.items()]
    stop: KeyboardInterrupt | None = None
    try:
        with termination.on_termination(termination.interrupt):
            for result in _probe(request):
                probed.append(result)  # What has come so far is to outlast an interruption.
    except KeyboardInterrupt as interruption:
        stop = interruption
    number = stop.number if isinstance(stop, termination.Terminated) else None
    stopped = None if stop is None else f"the probe was ended by {number.name if number else 'Ctrl-C'}"

    results = results_of_probe(probed, request, settings, stopped)
    results.skipped, results.left_out = found.skipped, results.left_out | found.left_out
    if paths != [settings.root] or settings.only_classes:
        results.selection = selection_of([*sorted(paths), *settings.only_classes], settings)
    for_people = sys.stderr if pipeline.prints_for_programs else sys.stdout
    recheck = recheck_for_run(settings, sorted({*results.files, *request.files}))
    status = show(pipeline.conclude(results, recheck, wants_color(settings.color, for_people)), for_people, sys.stdout)
    if number is not None:
        termination.die_of(number)
    return status if stop is None else 130


def _files_to_probe(paths: list[Path], settings: Settings) -> Discovery:
    """Find the files to probe. Raise an error if a path is missing, or if there are none."""
    for path in paths:
        if not os.path.exists(path):
            raise DevtypesError(f"cannot probe {shown(path)}: there is no such file or directory")
    found = files_to_probe(paths, settings)
    if not found.files and not found.unreadable:
        reasons = sorted({*found.skipped.values(), *found.left_out.values()})
        besides = f" (passed over: {'; '.join(reasons)})" if reasons else ""
        raise DevtypesError(f"there are no Python files to probe in {', '.join(map(shown, paths))}{besides}")
    return found


def _probe(request: Request) -> Iterator[Result]:
    """Yield the result of each import, module and function, and show progress."""
    from devtypes._scenarios.probing import scheduler, spawning

    tqdm.monitor_interval = 0  # Its thread would be there at each fork.
    bar = tqdm(total=0, desc="Probing", unit="call", leave=False, dynamic_ncols=True, disable=None)

    def expect(more: int) -> None:
        bar.total = (bar.total or 0) + more

    done, last_said = 0, time.monotonic()
    run = spawning.run if request.jobs and not hasattr(os, "fork") else scheduler.run
    with bar, closing(run(request, expect)) as results:
        for result in results:
            bar.update(bool(result.name))
            done += bool(result.name)
            if bar.disable and time.monotonic() - last_said > _SECONDS_OF_SILENCE:
                last_said = time.monotonic()
                print(f"devtypes: probed {done} of the {bar.total} calls known so far", file=sys.stderr, flush=True)
            yield result
