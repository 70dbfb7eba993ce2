"""`devtypes run`: run an unchanged program on simulated GPUs."""

import argparse
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from devtypes._cli.flags import add_flags
from devtypes._cli.printing import show
from devtypes._core.errors import DevtypesError
from devtypes._core.settings import Settings
from devtypes._diagnostics.display import count
from devtypes._diagnostics.journal import Journal, Seen
from devtypes._project.checking import recheck_for_run
from devtypes._project.configuration import configure
from devtypes._report.baselines import selection_of
from devtypes._report.formats.text import wants_color
from devtypes._report.pipeline import Pipeline
from devtypes._report.results import Results
from devtypes._report.runs import results_of_run
from devtypes._runtime import simulate
from devtypes._runtime.base import environment
from devtypes._runtime.events import levels, report
from devtypes._runtime.launch import children, programs, supervision

_DEFAULT_GPUS = 2
_NOTHING_RAN = "See that the program chooses a GPU when there is one, and that it runs on a Python that has torch."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.usage = "devtypes run [options] (SCRIPT | NOTEBOOK | -m MODULE | -- COMMAND) [ARGUMENT ...]"
    parser.epilog = "Each of --transfers, --syncs and --frameworks implies --strict."
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="Run a module, as `python -m` does.")
    parser.add_argument("program", nargs=argparse.REMAINDER, metavar="SCRIPT", help="The program and its arguments.")
    add_flags(parser, "run")


def main(options: argparse.Namespace) -> int:
    """Run the program, and return its exit status.

    A status of 0 becomes 1 if --keep-going met findings, and 2 if too little ran on a GPU.
    """
    settings = configure("run", vars(options))
    pipeline = Pipeline("run", settings)
    command, facts = _command(options), _facts(settings)
    children.start_afresh()
    with tempfile.TemporaryDirectory(prefix="devtypes-", ignore_cleanup_errors=True) as name:
        journal = Journal(Path(name))
        journal.reserve_space()
        facts |= dict.fromkeys(_records(settings), name)
        is_contained = settings.max_batches is not None and not settings.allow_writes
        try:
            with environment.inheriting(**facts):
                status = supervision.run(command, journal.folder, is_contained)
        except OSError as error:
            raise DevtypesError(f"cannot run {command[0]}: {error.strerror}") from None
        with suppress(KeyboardInterrupt):
            results = _results(journal, status, settings)
            results.selection = selection_of([*(options.module or ()), *options.program], settings)
            recheck = recheck_for_run(settings, results.files)
            conclusion = pipeline.conclude(results, recheck, wants_color(settings.color, sys.stderr))
            own_status = show(conclusion, sys.stderr, sys.stdout)  # Standard output is the program's.
            status = status or own_status
    return supervision.die_of(-status) if status < 0 else status


def _command(options: argparse.Namespace) -> list[str]:
    """Return the command line that runs the user's program."""
    is_after_dashes = options.program[:1] == ["--"]
    words = options.program[is_after_dashes:] if options.module is None else [*options.module, *options.program]
    if not words:
        raise DevtypesError("name a script or a notebook to run, a module with -m, or a command after --")
    if options.module is not None:
        return programs.for_module(words[0], words[1:])
    return programs.for_program(words[0], words[1:], may_search=is_after_dashes)


def _facts(settings: Settings) -> dict[str, Any]:
    """Return the configuration that the program's processes inherit."""
    for name in settings.packages:
        if not all(part.isidentifier() for part in name.split(".")):
            raise DevtypesError(f'the setting "packages" holds {name!r}, which is not the name of a package')
    facts: dict[str, Any] = {
        "stubs": list(map(str, settings.stubs)),
        "packages": settings.packages,
        "checked": settings.packages,
        "only": settings.only,
        "disabled_guesses": settings.disabled_guesses,
        "keep_going": settings.keep_going,
    }
    if settings.real:
        for name in ("gpus", "default_gpu", "keep_going", "accelerator", "gpu_memory"):
            if name in settings.flags:
                raise DevtypesError(f"--{name.replace('_', '-')} needs simulated GPUs, so it does not go with --real")
    else:
        facts |= _simulated_hardware(settings)
    facts["observes_calls"] = settings.save is not None
    if settings.max_batches is not None:
        facts["max_batches"] = settings.max_batches
    if settings.strict or any(kind in settings.flags for kind in levels.DEFAULTS):
        facts["levels"] = levels.chosen(settings)
    return facts


def _simulated_hardware(settings: Settings) -> dict[str, Any]:
    gpus = _DEFAULT_GPUS if settings.gpus is None else settings.gpus
    simulate(gpus)  # This refuses a bad count now, and not when the program imports torch.
    hardware = {"gpus": gpus, "accelerator": settings.accelerator or "cuda", "memory": settings.gpu_memory}
    if settings.accelerator == "mps" and (settings.flags.get("gpus", 0) > 1 or settings.flags.get("default_gpu")):
        raise DevtypesError("a Mac has one GPU, so --accelerator mps takes no more with --gpus or --default-gpu")
    if (default := settings.default_gpu) is not None:
        if default >= gpus:
            raise DevtypesError(f"the default GPU cannot be {default} when {count(gpus, 'GPU')} are simulated")
        hardware["default_gpu"] = default
    return hardware


def _records(settings: Settings) -> Iterator[str]:
    """Yield the kinds of data, such as "coverage", that the user's program is to record in the run's folder."""
    yield from ("journal", "coverage")
    if settings.report:
        yield "report"
    if not settings.real and (settings.report or settings.gpu_memory is not None):
        yield "peaks"


def _results(journal: Journal, status: int, settings: Settings) -> Results:
    seen = journal.read()
    if status > 0:
        seen.unfinished.append(f"the program exited with status {status}")
    elif status < 0:
        seen.unfinished.append(f"the program was ended by signal {-status} ({signal.strsignal(-status)})")
    results = results_of_run("run", seen, settings)
    results.findings_fail, results.advice = settings.keep_going, _NOTHING_RAN
    if not settings.keep_going:
        caught = "The program caught what was raised, and went on. " if status == 0 else ""
        results.advice_on_findings = f"{caught}With --keep-going, one run reports every fault and exits with 1."
    results.details = list(_details(seen, journal.folder, settings))
    return results


def _details(seen: Seen, folder: Path, settings: Settings) -> Iterator[str]:
    if settings.max_batches is not None:
        yield f"Not checked: what each DataLoader gives after {settings.max_batches} of its batches"
    if "peaks" in _records(settings):
        yield report.memory(seen.peaks.values(), settings.gpu_memory)
    if settings.report:
        yield report.table(folder)
