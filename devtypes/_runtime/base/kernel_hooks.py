"""Lets Python code intercept chosen ATen operators, including those that a composite operator calls in C++.

The kernels are registered under the autocast key of a device that is absent. No tensor has that key, so they run
only while a thread asks for it, and they run before autograd, as autocast does.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from devtypes._runtime.base import internals
from devtypes._runtime.base.mode import Args, Kwargs

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_Library: Any = torch.library.Library

Hook = Callable[[str, Any, Args, Kwargs], Any]
"""A function that runs one intercepted call, given the operator's name and the operator. Its own calls run as usual."""


class KernelHooks:
    """Intercepts ATen operators by registering Python kernels under one dispatch key."""

    def __init__(self, key: str) -> None:
        self._key_name, self._key = key, getattr(internals.DispatchKey, key)
        self._names: frozenset[str] = frozenset()
        self._library: Any = None
        self._lock = threading.Lock()
        self._thread = threading.local()

    @contextmanager
    def on(self, names: frozenset[str], hook: Hook) -> Iterator[None]:
        """Send this thread's calls of the operators with these `names` to `hook` during the block."""
        if names is not self._names:
            self._register(names)
        outer, was_off = getattr(self._thread, "hook", None), internals.is_key_excluded(self._key)
        self._thread.hook = hook
        internals.include_key(self._key, True)
        internals.exclude_key(self._key, False)
        try:
            yield
        finally:
            self._thread.hook = outer
            internals.exclude_key(self._key, was_off)
            internals.include_key(self._key, outer is not None)

    def _register(self, names: frozenset[str]) -> None:
        with self._lock:
            if names != self._names:
                if self._library is None:
                    self._let_the_rest_through()
                else:
                    internals.unregister(self._library)
                self._library = _Library("aten", "IMPL", self._key_name)
                for name in names:
                    if (operator := internals.aten_operator(name)) is not None:
                        self._library.impl(name, functools.partial(self._call, name, operator))
            self._names = names

    def _let_the_rest_through(self) -> None:
        if not internals.has_fallback(self._key):
            self._fallback = _Library("_", "IMPL")
            self._fallback.fallback(torch.library.fallthrough_kernel, self._key_name)

    def _call(self, name: str, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A thread of torch's own inherits the key, but not the hook.
        hook: Hook | None = getattr(self._thread, "hook", None)
        internals.exclude_key(self._key, True)
        try:
            with internals.unwatched():
                return operator(*args, **kwargs) if hook is None else hook(name, operator, args, kwargs)
        finally:
            internals.exclude_key(self._key, False)


autocast = KernelHooks("AutocastHPU")
kernels = KernelHooks("AutocastIPU")
"""This key comes after the other, so it sees the dtypes that autocast has chosen."""
