"""`devtypes run`: an unchanged program on simulated GPUs."""

import argparse
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from devtypes._cli import run_report
from devtypes._core.errors import DevtypesError
from devtypes._core.hardware import ACCELERATORS, size_in
from devtypes._core.settings import LEVELS, Settings, load_settings
from devtypes._diagnostics.display import count
from devtypes._diagnostics.journal import Journal
from devtypes._project.layout import is_test_file
from devtypes._project.runs import RunReport
from devtypes._runtime import simulate
from devtypes._runtime.base import environment
from devtypes._runtime.events import levels, report
from devtypes._runtime.launch import children, programs, supervision

_NOTHING_RAN = "See that the program chooses a GPU when there is one, and that it runs on a Python that has torch."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "devtypes run [options] (SCRIPT | NOTEBOOK | -m MODULE | -- COMMAND) [ARGUMENT ...]"
    devices = parser.add_mutually_exclusive_group()
    devices.add_argument("--gpus", type=int, metavar="N", help="how many GPUs to simulate (default: 2)")
    devices.add_argument("--real", action="store_true", help="simulate nothing, and watch this machine's own devices")
    add = parser.add_argument
    add("--accelerator", choices=ACCELERATORS, help="simulate NVIDIA's GPUs or a Mac's (default: cuda)")
    add("--gpu-memory", metavar="SIZE", help="give each GPU this much, as in 24GiB, and report the peak")
    add("--keep-going", action="store_true", help="go on past each device fault, and report them all at the end")
    add("--max-batches", type=int, metavar="N", help="end every DataLoader after N batches")
    add("--default-gpu", type=int, metavar="N", help='start with GPU N current, which exposes a literal "cuda:0"')
    add("--strict", action="store_true", help="run under devtypes.strict()")
    for kind, default in levels.DEFAULTS.items():
        add(f"--{kind}", choices=LEVELS, help=f"set that level, and imply --strict (default: {default})")
    add("--report", action="store_true", help="end with the transfers, syncs and peak memory by source line")
    run_report.add_arguments(parser)
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    add("program", nargs=argparse.REMAINDER, metavar="SCRIPT", help="the program and its arguments")


def main(options: argparse.Namespace) -> int:
    """Exit as the program does. With --keep-going, findings turn its 0 into 1."""
    command, settings = _command(options), load_settings()
    facts = _facts(options, settings)
    findings = run_report.prepare(options, settings)
    children.start_afresh()
    with tempfile.TemporaryDirectory(prefix="devtypes-", ignore_cleanup_errors=True) as folder:
        places = ["journal", "coverage", *["report"] * (options.report or settings.report)]
        places += ["peaks"] * ("gpus" in facts and ("report" in places or facts["memory"] is not None))
        facts |= dict.fromkeys(places, folder)
        try:
            with environment.inheriting(**facts):
                status = supervision.run(command, Path(folder), "max_batches" in facts and not settings.allow_writes)
        except OSError as error:
            raise DevtypesError(f"cannot run {command[0]}: {error.strerror}") from None
        with suppress(BrokenPipeError, KeyboardInterrupt):
            status = _conclude(status, findings, facts, settings, options.verbose)
    return supervision.die_of(-status) if status < 0 else status


def _command(options: argparse.Namespace) -> list[str]:
    is_after_dashes = options.program[:1] == ["--"]
    words = options.program[is_after_dashes:] if options.module is None else [*options.module, *options.program]
    if not words:
        raise DevtypesError("name a script or a notebook to run, a module with -m, or a command after --")
    if options.module is not None:
        return programs.for_module(words[0], words[1:])
    return programs.for_program(words[0], words[1:], may_search=is_after_dashes)


def _facts(options: argparse.Namespace, settings: Settings) -> dict[str, Any]:
    """What the program's processes are to do."""

    def chosen(name: str, default: int | None = None) -> int | None:
        return next((each for each in (getattr(options, name), getattr(settings, name)) if each is not None), default)

    facts: dict[str, Any] = {"stubs": list(map(str, settings.stubs)), "packages": settings.packages}
    facts |= {
        "checked": settings.packages,
        "only": settings.only,
        "disabled_guesses": settings.disabled_guesses,
        "keep_going": options.keep_going or settings.keep_going,
    }
    for name in settings.packages:
        if not all(part.isidentifier() for part in name.split(".")):
            raise DevtypesError(f'the setting "packages" holds {name!r}, which is not the name of a package')
    if not options.real:
        facts["gpus"] = chosen("gpus", 2)
        simulate(facts["gpus"])  # Refuses a bad count now, not when the program imports torch.
        facts["accelerator"] = options.accelerator or settings.accelerator or "cuda"
        facts["memory"] = size_in("--gpu-memory", options.gpu_memory) or settings.gpu_memory
        if facts["accelerator"] == "mps" and max(options.gpus or 0, 1 + (options.default_gpu or 0)) > 1:
            raise DevtypesError("a Mac has one GPU, so --accelerator mps takes no more with --gpus or --default-gpu")
        if (gpu := chosen("default_gpu")) is not None:
            if not 0 <= gpu < facts["gpus"]:
                raise DevtypesError(f"the default GPU cannot be {gpu} when {count(facts['gpus'], 'GPU')} are simulated")
            facts["default_gpu"] = gpu
    elif options.default_gpu is not None or options.keep_going:
        raise DevtypesError("--keep-going and --default-gpu need simulated GPUs, so they do not go with --real")
    elif options.accelerator or options.gpu_memory is not None:
        raise DevtypesError("--accelerator and --gpu-memory describe simulated GPUs, so they do not go with --real")
    if (batches := chosen("max_batches")) is not None:
        if batches < 1:
            raise DevtypesError(f"--max-batches must be 1 or more, not {batches}")
        facts["max_batches"] = batches
    if options.strict or settings.strict or any(getattr(options, kind) for kind in levels.DEFAULTS):
        facts["levels"] = levels.chosen(options, settings)
    return facts


def _conclude(status: int, findings: RunReport, facts: dict[str, Any], settings: Settings, verbose: bool) -> int:
    seen = Journal(Path(facts["journal"])).read()
    conclusion = run_report.conclude(findings, seen, settings)
    lines = []
    if conclusion.findings and not facts["keep_going"]:
        caught = "The program caught what was raised, and went on. " * (status == 0)
        lines.append(f"{caught}With --keep-going, one run reports every fault and exits with 1.")
    coverage = findings.coverage(seen, None, lambda path: not is_test_file(path) or str(path) in seen.lines["gpu"])
    lines += coverage.describe(_NOTHING_RAN, verbose, "--verbose")
    if "max_batches" in facts:
        lines.append(f"Not checked: what each DataLoader gives after {facts['max_batches']} of its batches")
    if "peaks" in facts:
        lines.append(report.memory(seen.peaks.values(), facts["memory"]))
    if "report" in facts:
        lines.append(report.table(Path(facts["report"])))
    print(*lines, sep="\n", file=sys.stderr, flush=True)
    return status or (2 if conclusion.has_failed else int(bool(conclusion.findings) and facts["keep_going"]))
