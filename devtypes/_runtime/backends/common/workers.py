"""Makes a DataLoader's spawned workers fail as the forked workers of a Linux GPU machine would.

macOS and Windows spawn processes, so a dataset that uses CUDA works there, and fails once the program is on Linux.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from devtypes._runtime.base import internals
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import gpus

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


def install(patches: Patches) -> None:
    if sys.version_info < (3, 14):  # From then on, Linux does not fork by default either.
        internals.unchosen_start_method()
        patches.around("torch.utils.data.dataloader._MultiProcessingDataLoaderIter.__init__", _start_workers)


def _start_workers(original: Callable[..., None], iterator: Any, loader: Any) -> None:
    simulated = gpus.simulated
    would_fork = loader.multiprocessing_context is None and internals.unchosen_start_method() == "spawn"
    if not would_fork or simulated is None or not simulated.would_break_in_fork:
        return original(iterator, loader)
    own = loader.worker_init_fn
    loader.worker_init_fn = partial(_start_as_if_forked, own)
    try:
        return original(iterator, loader)
    finally:
        loader.worker_init_fn = own


def _start_as_if_forked(own: Callable[[int], object] | None, worker: int) -> None:
    if gpus.simulated is not None:
        gpus.simulated.break_by_fork()
    if own is not None:
        own(worker)
