"""Defines `simulate` and `strict`, the two public context managers that watch a program's torch operations."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast, get_args

from devtypes._core.hardware import ACCELERATORS, Accelerator, parse_size
from devtypes._diagnostics.journal import Journal
from devtypes._runtime.base import environment
from devtypes._runtime.base.errors import SimulationError, UsageError
from devtypes._runtime.events import policy
from devtypes._runtime.events.levels import Level, StrictKind, Strictness, strictness
from devtypes._runtime.results import Run

if TYPE_CHECKING:
    from devtypes._runtime.events.recorder import Recorder

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Value = TypeVar("_Value")
_MOST_GPUS = 64


class _Context(Generic[_Value]):
    """A context manager that can be entered any number of times, and that decorates functions."""

    def __init__(self, scope: Callable[[], AbstractContextManager[_Value]], refusal: str | None = None) -> None:
        self._scope = scope
        self._refusal = refusal
        """Why it cannot decorate a function."""
        self._entered: dict[int, list[AbstractContextManager[_Value]]] = {}

    def __enter__(self) -> _Value:
        scope = self._scope()
        value = scope.__enter__()
        self._entered.setdefault(threading.get_ident(), []).append(scope)
        return value

    def __exit__(self, *exception: object) -> None:
        self._entered[threading.get_ident()].pop().__exit__(None, None, None)

    def __call__(self, function: _Function) -> _Function:
        if self._refusal is not None:
            raise UsageError(f"cannot decorate {function.__qualname__}: {self._refusal}")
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


def simulate(
    gpus: int = 2, *, keep_going: bool = False, accelerator: Accelerator = "cuda", memory: str | int | None = None
) -> _Context[Run]:
    """Give the program `gpus` CUDA devices that compute on the CPU and fail where real ones would.

    Use it as a context manager or a decorator. Real GPUs are hidden inside it, and tensors that outlive it are
    CPU tensors. Nesting it with the same devices changes nothing; other devices are an error.

    With `accelerator="mps"` it has a Mac's one GPU instead, and no CUDA. With `memory`, in bytes or as in "24GiB",
    each GPU runs out there.

    With `keep_going`, a device fault raises nothing: the program goes on as if the tensor had been moved, and the
    value of the `with` statement has the cause in its `findings`.
    """
    if callable(gpus):
        raise UsageError("write @simulate(), with the parentheses")
    if type(gpus) is not int or not 0 <= gpus <= _MOST_GPUS:
        raise UsageError(f"gpus must be a whole number from 0 to {_MOST_GPUS}, not {gpus!r}")
    if accelerator not in ACCELERATORS:
        raise UsageError(f'accelerator must be "cuda" or "mps", not {accelerator!r}')
    try:
        size = None if memory is None else parse_size(memory)
    except ValueError as error:
        raise UsageError(f"memory {error}") from None

    @contextmanager
    def scope() -> Iterator[Run]:
        require_torch()
        from devtypes._runtime import session

        with session.simulating(gpus, accelerator, size) as limit, ExitStack() as stack:
            stack.enter_context(environment.inheriting(gpus=gpus, accelerator=accelerator, memory=limit))
            run = Run()
            if keep_going:
                stack.enter_context(recording(stack.enter_context(run._open()), keep_going=True))
            yield run

    refusal = "the findings would be lost; write `with simulate(keep_going=True) as run:` inside it"
    return _Context(scope, refusal if keep_going else None)


@contextmanager
def recording(journal: Journal, keep_going: bool) -> Iterator["Recorder"]:
    """Record the faults of this process and its children in `journal` during the block, and yield the recorder."""
    from devtypes._runtime import session
    from devtypes._runtime.events.recorder import Recorder
    from devtypes._runtime.tracking.observing import CallObserver, tracing

    recorder = Recorder(journal, keep_going)
    is_observed = environment.inherited().get("observes_calls")
    with (
        session.recording(recorder),
        environment.inheriting(journal=str(journal.folder), keep_going=keep_going),
        tracing(CallObserver(journal)) if is_observed else nullcontext(),
    ):
        yield recorder


def strict(transfers: Level = "log", syncs: Level = "allow", frameworks: Level = "raise") -> _Context[None]:
    """Watch every torch operation, on real or simulated devices, for what PyTorch allows in silence.

    Each level is "allow", "log" (one `StrictWarning` a source line) or "raise" (a `StrictError`). Only the user's
    own lines are blamed. The innermost context decides. Device errors inside it name each tensor's origin.

    Args:
        transfers: Copies between devices hidden in indexing or assignment.
        syncs: Everything that makes the CPU wait for a GPU.
        frameworks: A NumPy or other foreign array as an operand of a torch operation.
    """
    if callable(transfers):
        raise UsageError("write @strict(), with the parentheses")
    levels: dict[StrictKind, Level] = {"transfers": transfers, "syncs": syncs, "frameworks": frameworks}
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
    """Import torch, or raise `SimulationError` if it is not installed.

    Call this before importing any module that needs torch, since in a child process that import starts the checks.
    """
    try:
        import torch  # noqa: F401
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise SimulationError("watching a run needs PyTorch; install it with `pip install torch`") from None
