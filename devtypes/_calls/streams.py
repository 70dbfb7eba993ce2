"""Checks the values that pass through generators and coroutines, and applies the device guard only while they run."""

import types
from collections.abc import AsyncGenerator, Awaitable, Generator
from contextlib import AbstractContextManager
from typing import Any, Protocol

from devtypes._core.tags import DeviceTag
from devtypes._hints.bindings import Bindings
from devtypes._hints.contract import Contract
from devtypes._hints.nodes import ANYTHING, Node
from devtypes._hints.violations import RESULT, SENT, YIELDED

_UNCHECKED = (ANYTHING, ANYTHING, ANYTHING)


class _Check(Protocol):
    """The part of `CallCheck` that generators and coroutines need."""

    contract: Contract
    guard: DeviceTag | None

    def current(self, call: Bindings | None) -> AbstractContextManager[Any]: ...
    def check_item(self, node: Node, value: object, path: str, call: Bindings) -> None: ...
    def leave(self, call: Bindings | None, result: Any) -> Any: ...


def watch_generator(check: _Check, call: Bindings | None, inner: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    if call is None:
        return (yield from check.leave(None, inner))
    return (yield from _drive(check, call, inner, check.contract.stream or _UNCHECKED))


async def watch_coroutine(check: _Check, call: Bindings | None, inner: Awaitable[Any]) -> Any:
    return check.leave(call, await guarded(check, call, inner))


def guarded(check: _Check, call: Bindings | None, inner: Awaitable[Any]) -> Awaitable[Any]:
    """Return an awaitable that runs each step of `inner` with the device of `@devchecked(guard=...)` current.

    Other tasks run between the steps, and must not inherit it.
    """
    return inner if check.guard is None or call is None else _steps(check, call, inner)


@types.coroutine
def _steps(check: _Check, call: Bindings, inner: Awaitable[Any]) -> Generator[Any, Any, Any]:
    return (yield from _drive(check, call, inner.__await__(), _UNCHECKED))


def _drive(
    check: _Check, call: Bindings, inner: Generator[Any, Any, Any], stream: tuple[Node, Node, Node]
) -> Generator[Any, Any, Any]:
    """Run a generator as `yield from inner` does, and check each value that it yields, is sent or returns."""
    __tracebackhide__ = True
    yielded, sent, returned = stream
    message, error = None, None
    try:
        while True:
            try:
                with check.current(call):
                    item = inner.send(message) if error is None else inner.throw(error)
            except StopIteration as stop:
                result = stop.value
                break
            check.check_item(yielded, item, YIELDED, call)
            try:
                message, error = (yield item), None
            except GeneratorExit:
                raise
            except BaseException as thrown:
                message, error = None, thrown
            if message is not None:  # `next()` sends None.
                check.check_item(sent, message, SENT, call)
    finally:
        with check.current(call):
            inner.close()
    check.check_item(returned, result, RESULT, call)
    return result


class AsyncSteps:
    """Advances an asynchronous generator one step at a time, and checks the values that it yields and is sent.

    There is no `yield from` for one, so its wrapper holds the loop.
    """

    def __init__(self, check: _Check, call: Bindings | None, inner: AsyncGenerator[Any, Any]) -> None:
        self._check, self._call, self._inner = check, call, inner if call else check.leave(None, inner)
        self._yielded, self._sent, _ = check.contract.stream or _UNCHECKED

    async def send(self, message: object) -> Any:
        if message is not None and self._call is not None:
            self._check.check_item(self._sent, message, SENT, self._call)
        return await self._step(self._inner.asend(message))

    async def throw(self, error: BaseException) -> Any:
        return await self._step(self._inner.athrow(error))

    async def close(self) -> None:
        await guarded(self._check, self._call, self._inner.aclose())

    async def _step(self, step: Awaitable[Any]) -> Any:
        call = self._call
        item = await guarded(self._check, call, step)
        if call is not None:
            self._check.check_item(self._yielded, item, YIELDED, call)
        return item
