"""Starts and stops the two layers of a run: the watch, and the simulation on top of it."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from devtypes._core import origins as _origins
from devtypes._ops import RuleBook
from devtypes._runtime.backends.common import autograd, compiled, constructors, optimizers, refusals, threads
from devtypes._runtime.backends.cuda import api, distributed, generators, memory, parallel, storages, streams
from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.errors import SimulationError
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.handlers import routing, syncs
from devtypes._runtime.state import run
from devtypes._runtime.tracking import frames, placement

_lock = threading.RLock()
_keys = (f"_devtypes_{number}" for number in itertools.count())


class _Layer:
    """Patches that are applied for the first context to enter and undone for the last to leave."""

    def __init__(self) -> None:
        self._users = 0
        self._patches = Patches()

    @contextmanager
    def held(self, start: Callable[[Patches], None]) -> Iterator[None]:
        with _lock:
            if not self._users:
                self._patches = Patches()
                try:
                    start(self._patches)
                except BaseException:
                    self._patches.close()
                    raise
            self._users += 1
        try:
            yield
        finally:
            with _lock:
                self._users -= 1
                if not self._users:
                    self._patches.close()


_watch, _simulation = _Layer(), _Layer()


@contextmanager
def watching() -> Iterator[None]:
    with _watch.held(_start_watch), mode.switched_on():
        yield


@contextmanager
def simulating(count: int) -> Iterator[None]:
    if run.gpus is not None and run.gpus.count != count:
        raise SimulationError(f"cannot simulate {count} GPUs inside a simulation of {run.gpus.count}")
    with _simulation.held(lambda patches: _start_simulation(patches, count)):
        yield


def _start_watch(patches: Patches) -> None:
    internals.check_version()
    patches.callback(_stop_watch)
    run.active, run.key = True, next(_keys)
    frames.forget_owners()
    mode.watcher.use(routing.Router(RuleBook(run.stubs)))
    _origins.provide(placement.describe)
    for part in (threads, constructors, autograd, compiled, syncs):
        part.install(patches)


def _stop_watch() -> None:
    run.active = False
    run.asked.clear()
    mode.watcher.use(None)
    _origins.provide(None)


def _start_simulation(patches: Patches, count: int) -> None:
    patches.callback(_stop_simulation)
    gpus = run.gpus = Gpus(count)
    for part in (api, streams, generators, memory, storages, parallel, distributed):
        part.install(patches, gpus)
    for other in (autograd, optimizers, compiled, constructors):
        other.install_simulated(patches)
    refusals.install(patches)


def _stop_simulation() -> None:
    if run.gpus is not None:
        run.careful.difference_update(run.gpus.reasons)
    run.gpus = run.ledger = None
    run.asked.clear()
    run.key = next(_keys)
