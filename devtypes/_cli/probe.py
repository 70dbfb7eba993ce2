"""`devtypes probe`: call the modules, functions and methods of some files on a simulated GPU."""

import argparse
import dataclasses
import os
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from devtypes._cli.flags import absolute_path, add_flags
from devtypes._cli.printing import show
from devtypes._cli.probe_report import results_of_probe
from devtypes._core.errors import DevtypesError
from devtypes._core.settings import Settings
from devtypes._core.sources import is_notebook
from devtypes._diagnostics.display import shown
from devtypes._project.checking import recheck_for_run
from devtypes._project.configuration import configure
from devtypes._project.discovery import Discovery, discover
from devtypes._project.layout import TEST_CODE, is_project, is_test_file
from devtypes._project.pool import cores
from devtypes._report import termination
from devtypes._report.baselines import selection_of
from devtypes._report.formats.text import wants_color
from devtypes._report.pipeline import Pipeline
from devtypes._runtime.contexts import require_torch
from devtypes._runtime.launch import children
from devtypes._scenarios.probing import inputs
from devtypes._scenarios.probing.requests import Limits, Request, Result

_MOST_JOBS = 8
"""The most processes by default. Each may use as much memory as the limit allows."""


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
    request = _request(found.files, paths, settings)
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
    """Find the Python files under the paths. A file of tests is left out unless it is named."""
    for path in paths:
        if not os.path.exists(path):
            raise DevtypesError(f"cannot probe {shown(path)}: there is no such file or directory")
    found = discover(paths, settings)
    for file in found.files:
        named = next((path for path in paths if file.is_relative_to(path)), settings.root)
        if is_notebook(file):
            found.skipped[file] = "notebooks are not probed"
        elif file not in paths and is_test_file(file, named):
            found.left_out[file] = TEST_CODE
    found.files = [file for file in found.files if file not in found.skipped and file not in found.left_out]
    if not found.files and not found.unreadable:
        reasons = sorted({*found.skipped.values(), *found.left_out.values()})
        besides = f" (passed over: {'; '.join(reasons)})" if reasons else ""
        raise DevtypesError(f"there are no Python files to probe in {', '.join(map(shown, paths))}{besides}")
    return found


def _request(files: list[Path], paths: list[Path], settings: Settings) -> Request:
    jobs = min(cores(), _MOST_JOBS) if settings.jobs is None else settings.jobs
    folders = [path for path in paths if path.is_dir() and not (path / "__init__.py").exists()]
    roots = [*settings.search_path, settings.root, settings.root / "src", Path.cwd(), *folders]
    if is_project(settings.root):
        nearby = [settings.root]
    else:
        nearby = sorted({neighbour for file in files for neighbour in file.parent.glob("*.py")})
    # Asking git which ignored files it tracks would start a child.
    callers = discover(nearby, settings if jobs else dataclasses.replace(settings, gitignore=False)).files
    return Request(
        files,
        Limits(settings.timeout, settings.memory_limit),
        jobs,
        roots=[root for root in dict.fromkeys(roots) if root.is_dir()],
        callers=[file for file in callers if not is_notebook(file)],
        inputs=[inputs.parse(text) for text in settings.inputs],
        only=settings.only_classes,
        stubs=settings.stubs,
        packages=settings.packages,
        disabled_guesses=settings.disabled_guesses,
        allow_writes=settings.allow_writes,
        accelerator=settings.accelerator or "cuda",
        scenarios=settings.scenarios,
        project=settings.root,
        supplier=settings.probe_arguments,
    )


def _probe(request: Request) -> Iterator[Result]:
    """Yield the result of each import, module and function, with a progress bar on a terminal."""
    from devtypes._scenarios.probing import scheduler, spawning

    tqdm.monitor_interval = 0  # Its thread would be there at each fork.
    bar = tqdm(total=0, desc="Probing", unit="call", leave=False, dynamic_ncols=True, disable=None)

    def expect(more: int) -> None:
        bar.total = (bar.total or 0) + more

    run = spawning.run if request.jobs and not hasattr(os, "fork") else scheduler.run
    with bar, closing(run(request, expect)) as results:
        for result in results:
            bar.update(bool(result.name))
            yield result
