"""Extends the interception of torch calls, and the strict-mode levels, to other threads.

torch keeps its modes, and Python its context variables, separately for each thread.
"""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from devtypes._runtime.base import mode
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.events import policy
from devtypes._runtime.events.levels import strictness


def install(patches: Patches) -> None:
    earlier = set(threading.enumerate()) - {threading.current_thread()}

    def adopt_earlier() -> None:
        if (thread := threading.current_thread()) in earlier:
            earlier.discard(thread)
            _adopt()

    def wake(original: Callable[..., Any], *args: Any) -> Any:
        adopt_earlier()
        return original(*args)

    def run_work(original: Callable[..., Any], item: Any, *args: Any) -> Any:
        adopt_earlier()
        strictness.set(getattr(item, "_devtypes_strictness", None))
        return original(item, *args)

    patches.around("threading.Thread.start", _remember_strictness)
    patches.around("threading.Thread._bootstrap_inner", _begin)
    # A thread that was started earlier joins when a pool hands it work, or when it wakes from a wait on a queue,
    # an event or a condition.
    patches.around("concurrent.futures.thread._WorkItem.__init__", _remember_strictness)
    patches.around("concurrent.futures.thread._WorkItem.run", run_work)
    if earlier:
        patches.on_import("multiprocessing.pool", lambda _: _join_thread_pools(patches, adopt_earlier))
        patches.around("threading.Condition._acquire_restore", wake)


def _join_thread_pools(patches: Patches, adopt: Callable[[], None]) -> None:
    """Patch `ThreadPool` so that its existing workers have their torch calls checked once they start a task.

    They wait in C, so there is no earlier moment.
    """

    def joining(work: Callable[..., Any]) -> Callable[..., Any]:
        levels = strictness.get()

        def run(*args: Any, **kwargs: Any) -> Any:
            if patches.live:
                adopt()
                strictness.set(levels)
            return work(*args, **kwargs)

        return run

    pool = "multiprocessing.pool.ThreadPool"
    patches.around(
        f"{pool}.apply_async",
        lambda original, self, func, *args, **named: original(self, joining(func), *args, **named),
    )
    patches.around(
        f"{pool}._guarded_task_generation",
        lambda original, self, job, work, iterable: original(self, job, joining(work), iterable),
    )


def _adopt() -> None:
    if policy.current.watches_new_threads:
        mode.switch_on_for_good()


def _remember_strictness(original: Callable[..., Any], work: Any, *args: Any, **kwargs: Any) -> Any:
    work._devtypes_strictness = strictness.get()
    return original(work, *args, **kwargs)


def _begin(original: Callable[..., Any], thread: threading.Thread) -> Any:
    strictness.set(getattr(thread, "_devtypes_strictness", None))
    with mode.switched_on() if policy.current.watches_new_threads else nullcontext():
        return original(thread)
