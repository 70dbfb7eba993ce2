"""`devtypes probe`: each module of some files, built and called on a simulated GPU."""

import argparse
import dataclasses
import math
import os
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from devtypes._cli import probe_report, run_report
from devtypes._cli.check_options import count_in, path_in
from devtypes._core.errors import DevtypesError
from devtypes._core.hardware import ACCELERATORS, parse_size
from devtypes._core.settings import Settings, load_settings
from devtypes._core.sources import is_notebook
from devtypes._diagnostics.display import printable, shown
from devtypes._project.discovery import discover
from devtypes._project.layout import is_test_file
from devtypes._project.pool import cores
from devtypes._project.runs import is_project
from devtypes._runtime.contexts import require_torch
from devtypes._runtime.launch import children
from devtypes._scenarios.probing import inputs
from devtypes._scenarios.probing.requests import Limits, Request, Result

_MOST_JOBS = 8
"""By default. Each may use as much memory as the limit allows."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Importing a file runs its top level, with your rights. Probe only code that you would run."
    add = parser.add_argument
    add("paths", nargs="+", type=path_in, metavar="PATH", help="files, and directories to search")
    add(
        "--input",
        action="append",
        default=[],
        metavar="SPEC",
        help='the arguments to use, as in "float32[2, 3, 32, 32]" or "Net(width=8): int64[2, 10], causal=True"',
    )
    add("--only", action="append", default=[], metavar="CLASS", help="probe this module, and no other")
    add("--accelerator", choices=ACCELERATORS, help="simulate NVIDIA's GPUs or a Mac's (default: cuda)")
    add("--jobs", "-j", type=count_in, metavar="N", help="probe N modules at once; 0 starts no child process")
    add("--timeout", type=_positive, default=60, metavar="SECONDS", help="for each import and module (default: 60)")
    add("--memory-limit", type=_size, default="4GiB", metavar="SIZE", help="for each import and module (default: 4GiB)")
    run_report.add_arguments(parser)


def main(options: argparse.Namespace) -> int:
    """Exit 0 if all is clean, 1 on findings, and 2 if a file could not be imported or nothing could be run."""
    for path in options.paths:
        if not os.path.exists(path):
            raise DevtypesError(f"cannot probe {shown(path)}: there is no such file or directory")
    settings = load_settings(Path(os.path.commonpath(options.paths)))
    request, unreadable = _request(options, settings)
    report = run_report.prepare(options, settings)
    children.start_afresh()
    require_torch()
    try:
        results = [*unreadable, *_results(request)]
        return probe_report.conclude(results, request, report, settings, options)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As under `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _request(options: argparse.Namespace, settings: Settings) -> tuple[Request, list[Result]]:
    given = [inputs.parse(each) for each in options.input]
    jobs = next((each for each in (options.jobs, settings.jobs) if each is not None), min(cores(), _MOST_JOBS))
    if jobs and not hasattr(os, "fork"):
        raise DevtypesError("this system cannot fork a child for each module; pass --jobs 0")
    found = discover(options.paths, settings)
    found.skipped |= {each: "notebooks are not probed" for each in found.files if is_notebook(each)}
    for path, reason in sorted(found.skipped.items()):
        print(f"{shown(path)}: note: skipped: {printable(reason)}", file=sys.stderr)
    files = [each for each in found.files if each not in found.skipped]
    files = [each for each in files if each in options.paths or not _is_test(each, options.paths)]
    if not files and not found.unreadable:
        raise DevtypesError(f"there are no Python files to probe in {', '.join(map(shown, options.paths))}")
    folders = [each for each in options.paths if each.is_dir() and not (each / "__init__.py").exists()]
    roots = [*settings.search_path, settings.root, settings.root / "src", Path.cwd(), *folders]
    near = [settings.root] if is_project(settings.root) else sorted({n for e in files for n in e.parent.glob("*.py")})
    # Asking git which ignored files it tracks would start a child.
    callers = discover(near, settings if jobs else dataclasses.replace(settings, gitignore=False)).files
    request = Request(
        files,
        Limits(options.timeout, options.memory_limit),
        jobs,
        roots=[each for each in dict.fromkeys(roots) if each.is_dir()],
        callers=[each for each in callers if not is_notebook(each)],
        inputs=given,
        only=options.only,
        stubs=settings.stubs,
        packages=settings.packages,
        disabled_guesses=settings.disabled_guesses,
        allow_writes=settings.allow_writes,
        accelerator=options.accelerator or settings.accelerator or "cuda",
    )
    return request, [Result(path, failure=cause) for path, cause in found.unreadable.items()]


def _is_test(file: Path, named: list[Path]) -> bool:
    return is_test_file(file, next((each for each in named if file.is_relative_to(each)), None))


def _results(request: Request) -> Iterator[Result]:
    from devtypes._scenarios.probing import scheduler

    tqdm.monitor_interval = 0  # Its thread would be there at each fork.
    bar = tqdm(total=0, desc="Probing", unit="module", leave=False, dynamic_ncols=True, disable=None)

    def expect(more: int) -> None:
        bar.total = (bar.total or 0) + more

    with bar, closing(scheduler.run(request, expect)) as results:
        for result in results:
            bar.update(bool(result.name))
            yield result


def _size(word: str) -> int:
    try:
        return parse_size(word)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _positive(word: str) -> float:
    try:
        if 0 < float(word) < 1e6 and math.isfinite(float(word)):
            return float(word)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{word} is not a number between 0 and a million")
