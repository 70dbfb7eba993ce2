"""Starts and stops the two layers of a run: the interception of torch calls, and the GPU simulation on top of it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

from devtypes._core import origins
from devtypes._core.hardware import Accelerator, format_size
from devtypes._diagnostics import emit
from devtypes._diagnostics.journal import Journal
from devtypes._ops import RuleBook
from devtypes._runtime.backends.common import (
    absent,
    accelerator,
    autograd,
    compiled,
    constructors,
    exporting,
    fast_paths,
    generators,
    loaders,
    memory,
    optimizers,
    refusals,
    scripted,
    sharing,
    storages,
    streams,
    threads,
    workers,
)
from devtypes._runtime.backends.cuda import driver as cuda_driver
from devtypes._runtime.backends.mps import driver as mps_driver
from devtypes._runtime.base import environment, internals, mode
from devtypes._runtime.base.errors import SimulationError
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.blame.context import Evidence
from devtypes._runtime.device import gpus, races
from devtypes._runtime.device.cuda import CUDA
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.device.kinds import GpuKind
from devtypes._runtime.device.mps import MPS
from devtypes._runtime.events import policy
from devtypes._runtime.events.recorder import Recorder
from devtypes._runtime.handlers import routing, syncs
from devtypes._runtime.tracking import frames, placement
from devtypes._runtime.tracking.builds import Builds
from devtypes._runtime.tracking.coverage import Coverage
from devtypes._runtime.tracking.scopes import Scopes

_KINDS = {"cuda": (CUDA, cuda_driver.install), "mps": (MPS, mps_driver.install)}
"""Each kind of device, and the stand-in for its driver."""

_lock = threading.RLock()
_Started = TypeVar("_Started")


class _Layer(Generic[_Started]):
    """Applies a set of patches when the first context enters, and undoes them when the last one leaves."""

    def __init__(self) -> None:
        self._users = 0
        self._patches = Patches()

    @contextmanager
    def held(self, start: Callable[[Patches], _Started]) -> Iterator[_Started]:
        with _lock:
            if not self._users:
                self._patches = Patches()
                try:
                    self._started = start(self._patches)
                except BaseException:
                    self._patches.close()
                    raise
            self._users += 1
        try:
            yield self._started
        finally:
            with _lock:
                self._users -= 1
                if not self._users:
                    self._patches.close()


class _Threads(threading.local):
    def __init__(self) -> None:
        self.mode: _Layer[None] = _Layer()
        """Coroutines may leave in any order, and the last one in a thread switches its mode off."""


class _Session:
    """Sets up the device tracking, settings and torch patches of one run, all of which are undone when the run ends."""

    def __init__(self, patches: Patches) -> None:
        internals.check_version()
        config = environment.inherited()
        coverage = None
        if "coverage" in config:
            is_merged = bool(config.get("notes_passages") or config.get("observes_calls"))
            coverage = Coverage(Journal(Path(config["coverage"])), notes_passages=is_merged)
        self.threads = _Threads()
        self._tracker = placement.Tracker()
        self._install_state(patches, frames.use, frames.Owners(config.get("packages", ())), frames.Owners())
        self._install_state(patches, placement.use, self._tracker, placement.Tracker())
        self._install_state(
            patches, mode.watcher.use, routing.Router(RuleBook(config.get("stubs", ())), coverage), None
        )
        self._install_state(patches, origins.provide, placement.describe, None)
        patches.put(policy, "current", policy.Policy(config.get("default_gpu", 0)))
        self.recorders: list[Recorder] = []
        patches.set(emit, "listener", lambda event: bool(self.recorders) and self.recorders[-1].on_event(event))
        for part in (threads, constructors, autograd, compiled, scripted, fast_paths, syncs, loaders):
            part.install(patches)
        if "max_batches" in config:
            loaders.limit(patches, config["max_batches"])

    def gather_evidence(self, patches: Patches) -> None:
        evidence = Evidence(Scopes(), Builds(patches))
        patches.set(policy.current, "evidence", evidence)
        patches.set(self._tracker, "survey", evidence.scopes.survey)

    def simulate(self, patches: Patches, simulated: Gpus) -> Gpus:
        self._tracker.is_simulating = True
        patches.callback(self._tracker.forget)
        patches.callback(policy.current.careful.difference_update, simulated.reasons)
        patches.callback(mode.watcher.forget)
        patches.put(gpus, "simulated", simulated)
        patches.callback(races.settle)
        mode.watcher.forget()  # A handler is made for one kind of device.
        for part in (absent, accelerator, generators, storages):
            part.install(patches, simulated)
        install_driver = _KINDS[simulated.kind.type][1]
        install_driver(patches, simulated, streams.install(patches, simulated), memory.install(patches, simulated))
        for other in (autograd, optimizers, scripted, constructors):
            other.install_simulated(patches)
        for last in (refusals, exporting, sharing, workers):
            last.install(patches)
        if (peaks := environment.inherited().get("peaks")) is not None:
            simulated.memory.report_to(Journal(Path(peaks)))
            patches.callback(simulated.memory.write_peaks)
        if peaks is not None or simulated.memory.limit is not None:
            simulated.memory.open(is_empty=True)
        return simulated

    @staticmethod
    def _install_state(patches: Patches, use: Callable[[Any], None], part: object, idle: object) -> None:
        use(part)
        patches.callback(use, idle)


_watch: _Layer[_Session] = _Layer()
_simulation: _Layer[Gpus] = _Layer()
_evidence: _Layer[None] = _Layer()


@contextmanager
def watching() -> Iterator[_Session]:
    """Intercept and check this thread's torch calls during the block, and yield the run's shared state."""
    with (
        _watch.held(_Session) as session,
        session.threads.mode.held(lambda patches: patches.enter_context(mode.switched_on())),
    ):
        yield session


@contextmanager
def simulating(count: int, accelerator: Accelerator = "cuda", limit: int | None = None) -> Iterator[int | None]:
    """Simulate `count` GPUs during the block, and yield the memory limit in force, which may be an enclosing
    simulation's.
    """
    kind = _KINDS[accelerator][0]
    count = min(count, kind.most)
    if gpus.simulated is not None:
        _check_nesting(gpus.simulated, count, kind, limit)
    with (
        watching() as session,
        _simulation.held(lambda patches: session.simulate(patches, Gpus(count, kind, limit))) as simulated,
    ):
        yield simulated.memory.limit


def _check_nesting(outer: Gpus, count: int, kind: GpuKind, limit: int | None) -> None:
    if outer.kind is not kind:
        raise SimulationError(f"cannot simulate {kind.type} inside a simulation of {outer.kind.type}")
    if outer.count != count:
        raise SimulationError(f"cannot simulate {count} GPUs inside a simulation of {outer.count}")
    if limit is not None and limit != outer.memory.limit:
        sizes = format_size(limit), "no limit" if outer.memory.limit is None else format_size(outer.memory.limit)
        raise SimulationError("cannot simulate GPUs of {} inside a simulation with {}".format(*sizes))


@contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    """Send faults to `recorder` during the block. Where blocks are nested, the innermost recorder gets them."""
    with watching() as session, _evidence.held(session.gather_evidence):
        session.recorders.append(recorder)
        try:
            yield
        finally:
            session.recorders.remove(recorder)
