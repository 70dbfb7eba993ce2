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
    """The interface through which the watcher finds the handler for each torch function."""

    def handler_for(self, function: Any) -> Handler: ...

    def offer(self, function: Any, types: tuple[type, ...], args: Args, kwargs: Kwargs) -> Any:
        """Run the call through an argument's own `__torch_function__`, or return NotImplemented if none takes it."""


def run_plainly(function: Any, args: Args, kwargs: Kwargs) -> Any:
    return function(*args, **kwargs)


class _Watcher(TorchFunctionMode):
    """The function mode that passes each torch call to its handler, and caches the handler of each function."""

    def __init__(self) -> None:
        self.use(None)

    def use(self, router: Routing | None) -> None:
        """Send torch calls to the handlers that `router` chooses.

        With None, a thread that still has the mode runs as usual.
        """
        self._choose = router.handler_for if router else lambda function: run_plainly
        self._offer = router.offer if router else lambda *call: NotImplemented
        self.is_in_use = router is not None
        self._wrap: Callable[[Any, Handler], Handler] | None = None
        self.forget()

    def forget(self) -> None:
        """Drop the cached handlers, so that the router chooses each one again."""
        self._unwrapped: dict[Any, Handler] = {}
        self.wrap(self._wrap)

    def wrap(self, wrap: Callable[[Any, Handler], Handler] | None) -> None:
        """Wrap each function's handler with `wrap`, until this is called with None.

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
    """Return whether the watcher sees the torch calls that this thread makes now."""
    return bool(internals.is_mode_enabled()) and is_stacked()


def is_stacked() -> bool:
    """Return whether the watcher is on this thread's stack of function modes."""
    return any(internals.mode_at(position) is watcher for position in range(internals.mode_count()))


@contextmanager
def switched_on() -> Iterator[None]:
    """Make the watcher see this thread's torch calls during the block, even from inside a handler."""
    if is_stacked():
        yield
        return
    internals.push_mode(watcher)
    try:
        yield
    finally:
        _remove()


class _ThreadCleanup:
    """Removes the watcher from its thread's mode stack when Python frees that thread's locals.

    torch would drop it a moment later and need the GIL, which aborts the process if Python is shutting down by then.
    """

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def __del__(self) -> None:
        if not sys.is_finalizing() and threading.get_ident() == self._thread and is_stacked():
            _remove()


_this_thread = threading.local()


def switch_on_for_good() -> None:
    """Make the watcher see this thread's torch calls until the thread ends."""
    if not is_stacked():
        _this_thread.leaving = _ThreadCleanup()
        internals.push_mode(watcher)


def _remove() -> None:
    """Remove the watcher from this thread's mode stack, and keep any other modes in their order."""
    modes = [internals.pop_mode() for _ in range(internals.mode_count())]
    for mode in reversed(modes):
        if mode is not watcher:
            internals.push_mode(mode)


@contextmanager
def switched_off() -> Iterator[None]:
    """Take the watcher off this thread's mode stack during the block, so that torch cannot tell that it is there.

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
    """Return the `args` and `kwargs` of the torch call that a handler is running now.

    They are read from the stack, so that no call pays to record them.
    """
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not _Watcher.__torch_function__.__code__:
        frame = frame.f_back
    return [] if frame is None else [frame.f_locals["args"], frame.f_locals["kwargs"]]


def can_look_inside(function: Any) -> bool:
    """Return whether this is a Python function that dispatches itself to the modes, which hides its inner calls."""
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
    """Run a Python torch function so that the watcher sees the calls in its body.

    It runs through a copy that does not dispatch to the modes again.
    """
    with switched_on():
        return _without_dispatch(function)(*args, **kwargs)
