"""Starts what the flags ask for, before any of the project is imported."""

import importlib.util
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from devtypes._core.errors import DevtypesError
from devtypes._core.hardware import Accelerator
from devtypes._core.settings import Settings
from devtypes._project.configuration import configure
from devtypes._project.layout import OwnCode
from devtypes._pytest.audited import Audited
from devtypes._pytest.findings import Findings
from devtypes._pytest.lift import describe_gaps, holds_tests
from devtypes._pytest.replay.recording import Recording
from devtypes._pytest.replay.repeats import Repeats
from devtypes._pytest.strict import Strict
from devtypes._runtime import contexts
from devtypes._runtime.base import environment
from devtypes._runtime.events import levels, report
from devtypes._runtime.launch import children

_DEFAULT_GPUS = 2


class _Peaks:
    def pytest_sessionfinish(self) -> None:
        """Write the GPUs' peak memory to the journal now, since the summary is printed before the simulation ends."""
        from devtypes._runtime.device import gpus

        if gpus.simulated is not None:
            gpus.simulated.memory.write_peaks()


def start(config: pytest.Config, stack: ExitStack) -> list[str]:
    """Start what the `--devtypes` flags ask for, and return the devices for the `device` fixture, if tests get GPUs."""
    settings = configure("pytest", vars(config.known_args_namespace), config.rootpath)
    packages = settings.packages
    if "only" in settings.flags and not packages:
        raise pytest.UsageError('--devtypes-only has no effect without --devtypes-packages, or the setting "packages"')
    if settings.on is not None:
        _start_lift(config, stack, settings, packages)
        return []
    is_strict = "strict" in settings.flags or "keep_going" in settings.flags  # A setting alone starts nothing.
    devices = _start_strict(config, stack, settings, packages) if is_strict else []
    if packages:
        from devtypes._calls.import_hook import install_import_hook

        stack.enter_context(install_import_hook(packages, only=settings.only))
    return devices


def _start_findings(config: pytest.Config, stack: ExitStack, settings: Settings) -> Findings:
    findings = Findings(config, settings, stack)
    config.pluginmanager.register(findings, "devtypes-findings")
    children.start_afresh()  # An xdist worker sets itself up as its controller did.
    return findings


def _start_lift(config: pytest.Config, stack: ExitStack, settings: Settings, packages: tuple[str, ...]) -> None:
    asked = settings.on or ""
    if (match := re.fullmatch(r"mps|cuda(?::([0-9]|[1-5][0-9]))?", asked)) is None:
        raise DevtypesError(f"--devtypes-on takes cuda, cuda:N or mps, not {asked!r}")
    # Bare "cuda" is a GPU that is not current, so that `.cuda()` shows too.
    accelerator: Accelerator = "mps" if asked == "mps" else "cuda"
    index = int(match[1] or accelerator == "cuda")
    own = OwnCode([config.rootpath, settings.root], packages)
    folder = config.known_args_namespace.devtypes_audit
    audited = None if folder is None else Audited(config, Path(folder))
    if (replay := config.pluginmanager.get_plugin("devtypes-replay")) is not None:
        from devtypes._pytest.replay.lifted import Lifted
        from devtypes._scenarios.lifting.session import lifting

        def is_projects(module: str, path: Path) -> bool:
            return own.has(module, path) and not holds_tests(path, config)

        facts: dict[str, Any] = {"stubs": list(map(str, settings.stubs)), "packages": own.packages}
        facts["disabled_guesses"] = settings.disabled_guesses
        facts["observes_calls"] = settings.save is not None if audited is None else audited.assignment.saves
        facts["notes_passages"] = audited is not None
        session = lifting(accelerator, index, is_projects, replay.journal, replay.plan.imports_see_gpus, **facts)
        lifter, triage = stack.enter_context(session)
        config.pluginmanager.register(Lifted(replay, lifter, triage, asked, settings.scenarios), "devtypes-lifted")
        return
    patterns = [
        f"{config.rootpath}/*",
        *(f"*/{name.replace('.', '/')}{end}" for name in own.packages for end in ("/*", ".py")),
    ]
    config.pluginmanager.register(Repeats(patterns), "devtypes-repeats")
    if audited is not None:  # The audit makes the report.
        audited.record(f"{accelerator}:{index}", settings.allow_writes)
        return
    findings = _start_findings(config, stack, settings)
    if importlib.util.find_spec("torch") is None:  # Importing it now could change what the tests see.
        contexts.require_torch()
    recording = Recording(config, f"{accelerator}:{index}", findings.journal, settings.allow_writes)
    config.pluginmanager.register(recording, "devtypes-recording")
    findings.before_report = recording.replay
    findings.is_binding, findings.remarks, findings.roots = True, describe_gaps, own.places
    findings.advice = f"No test passed a tensor or a module to {', '.join(own.packages) or 'the project'}. "
    findings.advice += 'If that is not all of your code, name its packages in the setting "packages".'


def _start_strict(config: pytest.Config, stack: ExitStack, settings: Settings, packages: tuple[str, ...]) -> list[str]:
    findings = _start_findings(config, stack, settings)
    contexts.require_torch()
    accelerator = settings.accelerator or "cuda"
    memory = settings.gpu_memory
    own_code: dict[str, Any] = {"stubs": list(map(str, settings.stubs)), "packages": packages}
    own_code["disabled_guesses"] = settings.disabled_guesses
    own_code["observes_calls"] = settings.save is not None
    stack.enter_context(environment.inheriting(coverage=str(findings.journal.folder), tests=True, **own_code))
    import torch

    findings.is_binding = settings.keep_going
    # Only a simulation can go on past a fault, or be other hardware than this machine's.
    real = 0 if findings.is_binding or accelerator != "cuda" or memory else torch.cuda.device_count()
    wanted = (real or _DEFAULT_GPUS) if settings.gpus is None else settings.gpus
    simulation = contexts.simulate(wanted, accelerator=accelerator, memory=memory)
    if accelerator == "mps":
        if settings.flags.get("gpus", 0) > 1:
            raise DevtypesError("a Mac has one GPU, so --devtypes-accelerator mps takes no more with --devtypes-gpus")
        wanted = min(wanted, 1)
    if memory is not None:
        stack.enter_context(environment.inheriting(peaks=str(findings.journal.folder)))
        config.pluginmanager.register(_Peaks(), "devtypes-peaks")
        findings.remarks = lambda seen, in_full: [report.memory(seen.peaks.values(), memory)]
    # Origins are kept for the whole session, since fixtures and modules make tensors too.
    stack.enter_context(contexts.strict("allow", "allow", "allow"))
    if real < wanted:
        stack.enter_context(simulation)
    recorder = stack.enter_context(contexts.recording(findings.journal, findings.is_binding))
    strict = Strict(wanted, real < wanted, levels.chosen(settings), recorder.paused)
    config.pluginmanager.register(strict, "devtypes-strict")
    return ["cpu", *(f"{accelerator}:{index}" for index in range(wanted))]
