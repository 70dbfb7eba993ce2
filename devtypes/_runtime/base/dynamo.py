"""Wraps the private names of Dynamo, the tracer behind `torch.compile`, that the simulator uses.

Nothing here may be called before the program has imported it.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from devtypes._runtime.base import internals
from devtypes._runtime.base.patches import Patches

_FRAMES = "torch._dynamo.eval_frame"
COMPILE = f"{_FRAMES}.OptimizeContext.__call__"
_FOR_INSPECTION = ("torch._dynamo.testing", _FRAMES)
"""The modules that define the backends of `CompileCounter` and `explain`."""


_thread = threading.local()


def is_compiling_allowed() -> bool:
    """Return whether this thread is in a call that Dynamo is allowed to compile."""
    return getattr(_thread, "is_compiling_allowed", False)


class EagerByDefault:
    """Makes `torch.compile`d functions, even earlier ones, run eagerly unless the program calls `set_stance` itself."""

    def __init__(self, patches: Patches) -> None:
        self._frames = internals.need(_FRAMES)
        self._usual = self._frames._stance
        patches.push(internals.need("torch._dynamo.set_stance")("force_eager"))
        self._eager = self._frames._stance
        self._calls, self._lock = 0, threading.Lock()
        _clear_function_caches()
        patches.callback(_clear_function_caches)

    @contextmanager
    def allow_compiling(self) -> Iterator[None]:
        """Let Dynamo compile as usual inside this block."""
        self._count(1)
        before, _thread.is_compiling_allowed = is_compiling_allowed(), True
        try:
            yield
        finally:
            _thread.is_compiling_allowed = before
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            self._calls += change
            if self._frames._stance is self._eager or self._frames._stance is self._usual:
                self._frames._stance = self._usual if self._calls else self._eager


def _clear_function_caches() -> None:
    """Clear Dynamo's caches of torch functions. It knows them by their identity, and a run replaces some."""
    internals.need("torch._dynamo.trace_rules.clear_lru_cache")()
    with suppress(AttributeError):
        internals.need("torch._dynamo.variables.TorchInGraphFunctionVariable")._get_handlers.cache_clear()


def uncompiled(compiled: Any) -> Any:
    """Return the original function behind a compiled one."""
    return compiled._torchdynamo_orig_callable


def mark_as_dynamo_wrapper(wrapper: Any) -> None:
    """Mark a wrapper of a compiled function so that Dynamo unwraps it as it does its own wrappers."""
    wrapper._torchdynamo_wrapper_id = id(wrapper)


def has_own_backend(context: Any) -> bool:
    """Return whether a `torch.compile` call uses a backend that the user wrote, or one for inspecting graphs."""
    backend = context.callback
    for name in ("_torchdynamo_orig_backend", "_torchdynamo_orig_callable", "compiler_fn") * 8:
        backend = getattr(backend, name, backend)
    module = str(getattr(backend, "__module__", ""))
    return module in _FOR_INSPECTION or module.partition(".")[0] != "torch"
