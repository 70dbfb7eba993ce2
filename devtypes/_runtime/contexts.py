"""`simulate` and `strict`, the two ways into a watched run."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar, cast, get_args

from devtypes._runtime.base import environment
from devtypes._runtime.base.errors import SimulationError, UsageError
from devtypes._runtime.events import policy
from devtypes._runtime.events.levels import Kind, Level, Strictness, strictness

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MOST_GPUS = 64


class _Context:
    """A context manager that can be entered any number of times, and that decorates functions."""

    def __init__(self, scope: Callable[[], AbstractContextManager[None]]) -> None:
        self._scope = scope
        self._entered: dict[int, list[AbstractContextManager[None]]] = {}

    def __enter__(self) -> None:
        scope = self._scope()
        scope.__enter__()
        self._entered.setdefault(threading.get_ident(), []).append(scope)

    def __exit__(self, *exception: object) -> None:
        self._entered[threading.get_ident()].pop().__exit__(None, None, None)

    def __call__(self, function: _Function) -> _Function:
        if inspect.isclass(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"cannot decorate {function.__qualname__}; use a `with` block inside it")

        def plain(*args: Any, **kwargs: Any) -> Any:
            with self._scope():
                return function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Any:
            with self._scope():
                return (yield from function(*args, **kwargs))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with self._scope():
                return await function(*args, **kwargs)

        wrapper: Callable[..., Any] = generator if inspect.isgeneratorfunction(function) else plain
        wrapper = coroutine if inspect.iscoroutinefunction(function) else wrapper
        return cast(_Function, functools.wraps(function)(wrapper))


def simulate(gpus: int = 2) -> _Context:
    """Give the program `gpus` CUDA devices that compute on the CPU and fail where real ones would.

    Use it as a context manager or a decorator. Real GPUs are hidden inside it, and tensors that outlive it are
    CPU tensors. Nesting it with the same count changes nothing; another count is an error.
    """
    if callable(gpus):
        raise UsageError("write @simulate(), with the parentheses")
    if type(gpus) is not int or not 0 <= gpus <= _MOST_GPUS:
        raise UsageError(f"gpus must be a whole number from 0 to {_MOST_GPUS}, not {gpus!r}")

    @contextmanager
    def scope() -> Iterator[None]:
        require_torch()
        from devtypes._runtime import session

        with session.simulating(gpus), environment.inheriting(gpus=gpus):
            yield

    return _Context(scope)


def strict(transfers: Level = "log", syncs: Level = "allow", frameworks: Level = "raise") -> _Context:
    """Watch every torch operation, on real or simulated devices, for what PyTorch allows in silence.

    Each level is "allow", "log" (one `StrictWarning` a source line) or "raise" (a `StrictError`). Only the user's
    own lines are blamed. The innermost context decides. Device errors inside it name each tensor's origin.

    Args:
        transfers: Copies between devices hidden in indexing or assignment.
        syncs: Everything that makes the host wait for a GPU.
        frameworks: A NumPy or other foreign array as an operand of a torch operation.
    """
    if callable(transfers):
        raise UsageError("write @strict(), with the parentheses")
    levels: dict[Kind, Level] = {"transfers": transfers, "syncs": syncs, "frameworks": frameworks}
    for kind, level in levels.items():
        if level not in get_args(Level):
            raise UsageError(f'{kind} must be "allow", "log" or "raise", not {level!r}')

    @contextmanager
    def scope() -> Iterator[None]:
        require_torch()
        from devtypes._runtime import session

        with session.watching(), environment.inheriting(levels=levels):
            outer, reason = strictness.get(), object()
            strictness.set(Strictness(levels, outer.logged if outer else set()))
            if syncs != "allow":
                policy.current.careful.add(reason)
            try:
                yield
            finally:
                policy.current.careful.discard(reason)
                strictness.set(outer)

    return _Context(scope)


def require_torch() -> None:
    """Import torch before any module that needs it, since in a child process that import starts the watch."""
    try:
        import torch  # noqa: F401
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise SimulationError("watching a run needs PyTorch; install it with `pip install torch`") from None
