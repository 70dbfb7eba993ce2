"""The private names of Dynamo that the watcher uses. Nothing here may be called before the program has imported it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from devtypes._runtime.base import internals
from devtypes._runtime.base.patches import Patches

_FRAMES = "torch._dynamo.eval_frame"
COMPILE = f"{_FRAMES}.OptimizeContext.__call__"
_FOR_INSPECTION = ("torch._dynamo.testing", _FRAMES)
"""The backends of `CompileCounter` and `explain`."""


_thread = threading.local()


def is_lifted() -> bool:
    """Whether this thread is in a call that Dynamo has been left to run by itself."""
    return getattr(_thread, "is_lifted", False)


class EagerByDefault:
    """Runs compiled functions eagerly, even those from before the run, unless the program takes a stance itself."""

    def __init__(self, patches: Patches) -> None:
        self._frames = internals.need(_FRAMES)
        self._usual = self._frames._stance
        patches.push(internals.need("torch._dynamo.set_stance")("force_eager"))
        self._eager = self._frames._stance
        self._calls, self._lock = 0, threading.Lock()
        _forget_functions()
        patches.callback(_forget_functions)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        self._count(1)
        before, _thread.is_lifted = is_lifted(), True
        try:
            yield
        finally:
            _thread.is_lifted = before
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            self._calls += change
            if self._frames._stance is self._eager or self._frames._stance is self._usual:
                self._frames._stance = self._usual if self._calls else self._eager


def _forget_functions() -> None:
    """Dynamo knows torch's functions by their identity, and a run replaces some."""
    internals.need("torch._dynamo.trace_rules.clear_lru_cache")()
    with suppress(AttributeError):
        internals.need("torch._dynamo.variables.TorchInGraphFunctionVariable")._get_handlers.cache_clear()


def uncompiled(compiled: Any) -> Any:
    return compiled._torchdynamo_orig_callable


def pass_off(wrapper: Any) -> None:
    """Have Dynamo see through a wrapper of a compiled function as it does through its own."""
    wrapper._torchdynamo_wrapper_id = id(wrapper)


def has_own_backend(context: Any) -> bool:
    """Whether the graphs go to something that the user wrote or means to look at."""
    backend = context.callback
    for name in ("_torchdynamo_orig_backend", "_torchdynamo_orig_callable", "compiler_fn") * 8:
        backend = getattr(backend, name, backend)
    module = str(getattr(backend, "__module__", ""))
    return module in _FOR_INSPECTION or module.partition(".")[0] != "torch"
