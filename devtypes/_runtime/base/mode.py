"""Defines the watcher: the `TorchFunctionMode` that intercepts every torch call and passes it to a handler."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType, FunctionType
from typing import Any, Protocol

from torch import Tensor
from torch.overrides import TorchFunctionMode

from devtypes._runtime.base import internals

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Handler = Callable[[Any, Args, Kwargs], Any]
"""A function that runs one call of a torch function, with the mode off."""
HANDLER_DEPTH = 2
"""The number of frames between a handler and the code that called torch: the handler and `__torch_function__`."""

_PLAIN = (Tensor,)
_DISPATCH_TESTS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")


class Routing(Protocol):
    """The interface for finding the handler of a torch function: the callable that runs and checks its calls."""

    def handler_for(self, function: Any) -> Handler: ...

    def note_constructor(self) -> None:
        """Count the user's running line as having made a CPU tensor, in a way that passes no function mode."""

    def offer(self, function: Any, types: tuple[type, ...], args: Args, kwargs: Kwargs) -> Any:
        """Run the call through an argument's own `__torch_function__`, or return NotImplemented if none takes it."""


def run_plainly(function: Any, args: Args, kwargs: Kwargs) -> Any:
    return function(*args, **kwargs)


class _Watcher(TorchFunctionMode):
    """The function mode that passes each torch call to its handler, and caches the handler of each function."""

    def __init__(self) -> None:
        self.use(None)

    def use(self, router: Routing | None) -> None:
        """Send each intercepted torch call to the handler function that `router` chooses for it.

        With None, calls run unchanged, even in a thread that still has this mode.
        """
        self._choose = router.handler_for if router else lambda function: run_plainly
        self._offer = router.offer if router else lambda *call: NotImplemented
        self.note_constructor = router.note_constructor if router else lambda: None
        self.is_in_use = router is not None
        self._wrap: Callable[[Any, Handler], Handler] | None = None
        self.forget()

    def forget(self) -> None:
        """Clear the cache of which handler runs each torch function, so that each is chosen again at its next call."""
        self._unwrapped: dict[Any, Handler] = {}
        self.wrap(self._wrap)

    def wrap(self, wrap: Callable[[Any, Handler], Handler] | None) -> None:
        """Run each torch function through `wrap(function, handler)` in place of its handler, until this is given None.

        At other times no call pays for that.
        """
        self._wrap, self._handlers = wrap, self._unwrapped if wrap is None else {}

    def _cache_handler(self, function: Any) -> Handler:
        handlers, wrap = self._handlers, self._wrap
        handler = self._unwrapped.get(function) or self._unwrapped.setdefault(function, self._choose(function))
        if wrap is not None and handlers is not self._unwrapped:
            handler = handlers[function] = wrap(function, handler)
        return handler

    def __torch_function__(self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        if types and types != _PLAIN and (result := self._offer(func, types, args, kwargs or {})) is not NotImplemented:
            return result
        try:
            handler = self._handlers[func]
        except KeyError:
            handler = self._cache_handler(func)
        return handler(func, args, kwargs or {})


watcher = _Watcher()


def is_on() -> bool:
    """Return whether devtypes is intercepting this thread's torch calls right now."""
    return bool(internals.is_mode_enabled()) and is_stacked()


def is_stacked() -> bool:
    """Return whether devtypes' `TorchFunctionMode` is on this thread's mode stack, even if modes are disabled."""
    return any(internals.mode_at(position) is watcher for position in range(internals.mode_count()))


@contextmanager
def switched_on() -> Iterator[None]:
    """Intercept this thread's torch calls during the block, even from inside a call that is itself intercepted."""
    if is_stacked():
        yield
        return
    internals.push_mode(watcher)
    try:
        yield
    finally:
        _remove()


class _ThreadCleanup:
    """Removes devtypes' `TorchFunctionMode` from a thread's mode stack when Python frees that thread's locals.

    torch would drop it a moment later and need the GIL, which aborts the process if Python is shutting down by then.
    """

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def __del__(self) -> None:
        if not sys.is_finalizing() and threading.get_ident() == self._thread and is_stacked():
            _remove()


_this_thread = threading.local()


def switch_on_for_good() -> None:
    """Intercept this thread's torch calls from now until the thread ends."""
    if not is_stacked():
        _this_thread.leaving = _ThreadCleanup()
        internals.push_mode(watcher)


def _remove() -> None:
    """Remove devtypes' `TorchFunctionMode` from this thread's mode stack, and keep any other modes in their order."""
    modes = [internals.pop_mode() for _ in range(internals.mode_count())]
    for mode in reversed(modes):
        if mode is not watcher:
            internals.push_mode(mode)


@contextmanager
def switched_off() -> Iterator[None]:
    """Take devtypes' `TorchFunctionMode` off this thread's mode stack during the block, so torch cannot detect it.

    Other modes stay.
    """
    modes = [internals.pop_mode() for _ in range(internals.mode_count())][::-1]
    for mode in modes:
        if mode is not watcher:
            internals.push_mode(mode)
    try:
        yield
    finally:
        if watcher in modes:
            above = [internals.pop_mode() for _ in range(internals.mode_count() - modes.index(watcher))]
            for mode in (watcher, *reversed(above)):
                internals.push_mode(mode)


def running_arguments() -> list[Any]:
    """Return the `args` and `kwargs` of the intercepted torch call that is running now, or [] if there is none.

    They are read from the stack, so that no call pays to record them.
    """
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not _Watcher.__torch_function__.__code__:
        frame = frame.f_back
    return [] if frame is None else [frame.f_locals["args"], frame.f_locals["kwargs"]]


def can_look_inside(function: Any) -> bool:
    """Return whether `function` is written in Python and checks `has_torch_function`, as `F.dropout` does.

    Such a function hands itself to the function modes as a whole, which hides the torch calls in its body.
    """
    return isinstance(function, FunctionType) and any(
        name in function.__code__.co_names and name in function.__globals__ for name in _DISPATCH_TESTS
    )


@functools.cache
def _without_dispatch(function: FunctionType) -> FunctionType:
    scope = function.__globals__ | dict.fromkeys(_DISPATCH_TESTS, lambda *values: False)
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def look_inside(function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Run a torch function that is written in Python so that the torch calls in its body are intercepted too.

    It runs through a copy that does not dispatch to the modes again.
    """
    with switched_on():
        return _without_dispatch(function)(*args, **kwargs)
