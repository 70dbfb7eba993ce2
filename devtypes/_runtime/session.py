"""Starts and stops the two layers of a run: the watch, and the simulation on top of it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

from devtypes._core import origins
from devtypes._diagnostics import emit
from devtypes._diagnostics.journal import Journal
from devtypes._ops import RuleBook
from devtypes._runtime.backends.common import autograd, compiled, constructors, loaders, optimizers, refusals, threads
from devtypes._runtime.backends.cuda import api, distributed, generators, memory, parallel, storages, streams
from devtypes._runtime.base import environment, internals, mode
from devtypes._runtime.base.errors import SimulationError
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.blame.scene import Evidence
from devtypes._runtime.device import gpus
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.events import policy
from devtypes._runtime.events.recorder import Recorder
from devtypes._runtime.handlers import routing, syncs
from devtypes._runtime.tracking import frames, placement
from devtypes._runtime.tracking.builds import Builds
from devtypes._runtime.tracking.coverage import Coverage
from devtypes._runtime.tracking.scopes import Scopes

_lock = threading.RLock()
_Started = TypeVar("_Started")


class _Layer(Generic[_Started]):
    """Patches that are applied for the first context to enter and undone for the last to leave."""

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
    """Owns the state of a run. Each floor is lent its own part, and gets an idle one back when the run ends."""

    def __init__(self, patches: Patches) -> None:
        internals.check_version()
        facts = environment.inherited()
        coverage = Coverage(Journal(Path(facts["coverage"]))) if "coverage" in facts else None
        self.threads = _Threads()
        self._tracker = placement.Tracker()
        self._lend(patches, frames.use, frames.Owners(facts.get("packages", ())), frames.Owners())
        self._lend(patches, placement.use, self._tracker, placement.Tracker())
        self._lend(patches, mode.watcher.use, routing.Router(RuleBook(facts.get("stubs", ())), coverage), None)
        self._lend(patches, origins.provide, placement.describe, None)
        patches.put(policy, "current", policy.Policy(facts.get("default_gpu", 0)))
        self.recorders: list[Recorder] = []
        patches.set(emit, "listener", lambda event: bool(self.recorders) and self.recorders[-1].hear(event))
        for part in (threads, constructors, autograd, compiled, syncs, loaders):
            part.install(patches)
        if "max_batches" in facts:
            loaders.limit(patches, facts["max_batches"])

    def gather_evidence(self, patches: Patches) -> None:
        evidence = Evidence(Scopes(), Builds(patches))
        patches.set(policy.current, "evidence", evidence)
        patches.set(self._tracker, "survey", evidence.scopes.survey)

    def simulate(self, patches: Patches, count: int) -> None:
        simulated = Gpus(count)
        self._tracker.is_simulating = True
        patches.callback(self._tracker.forget)
        patches.callback(policy.current.careful.difference_update, simulated.reasons)
        patches.put(gpus, "simulated", simulated)
        for part in (api, streams, generators, memory, storages, parallel, distributed):
            part.install(patches, simulated)
        for other in (autograd, optimizers, compiled, constructors):
            other.install_simulated(patches)
        refusals.install(patches)

    @staticmethod
    def _lend(patches: Patches, use: Callable[[Any], None], part: object, idle: object) -> None:
        use(part)
        patches.callback(use, idle)


_watch: _Layer[_Session] = _Layer()
_simulation: _Layer[None] = _Layer()
_evidence: _Layer[None] = _Layer()


@contextmanager
def watching() -> Iterator[_Session]:
    with (
        _watch.held(_Session) as session,
        session.threads.mode.held(lambda patches: patches.enter_context(mode.switched_on())),
    ):
        yield session


@contextmanager
def simulating(count: int) -> Iterator[None]:
    if gpus.simulated is not None and gpus.simulated.count != count:
        raise SimulationError(f"cannot simulate {count} GPUs inside a simulation of {gpus.simulated.count}")
    with watching() as session, _simulation.held(lambda patches: session.simulate(patches, count)):
        yield


@contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    """The innermost recorder hears the faults."""
    with watching() as session, _evidence.held(session.gather_evidence):
        session.recorders.append(recorder)
        try:
            yield
        finally:
            session.recorders.remove(recorder)
