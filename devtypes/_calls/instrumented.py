"""Provides the decorators and the check of locals that are called by code which the import hook has rewritten."""

import contextlib
import sys
import warnings
from dataclasses import replace
from types import FrameType
from typing import Any, TypeVar

from devtypes._calls.call_check import CallCheck
from devtypes._calls.classes import check_constructor, check_overrides
from devtypes._calls.functions import Options, check_function
from devtypes._core.errors import AnnotationError
from devtypes._core.tags import DeviceTag
from devtypes._frameworks.tracing import is_compiling, not_for_autograph
from devtypes._hints.bindings import Bindings
from devtypes._hints.nodes import ANYTHING, Node
from devtypes._hints.reader import Reader
from devtypes._hints.scope import Scope, UnresolvedAnnotationError
from devtypes._hints.shapes import remember

_T = TypeVar("_T")

_local_checks: dict[tuple[Any, ...], tuple[Node, bool, object]] = {}
"""For each local annotation: its node, whether it says "self", and the objects whose ids are in its key."""


class _Decorators:
    """Provides the decorators that the import hook adds to functions and classes."""

    def __init__(self, devices_only: bool) -> None:
        # Nobody asked for these checks one by one, so an annotation that does not resolve must not stop the program.
        self._options = Options(lenient=True, devices_only=devices_only)

    @not_for_autograph
    def function(self, target: Any) -> Any:
        return target if is_compiling() else check_function(target, self._options)

    @not_for_autograph
    def function_with_locals(self, target: Any) -> Any:
        return target if is_compiling() else check_function(target, replace(self._options, has_locals=True))

    @not_for_autograph
    def whole_class(self, cls: _T) -> _T:
        if isinstance(cls, type) and not is_compiling():
            check_constructor(cls, self._options)
            check_overrides(cls, self._options)
        return cls


EVERYTHING, DEVICES = _Decorators(devices_only=False), _Decorators(devices_only=True)


@not_for_autograph
def local(name: str, text: str, closure: object, value: _T) -> _T:
    """Check the value assigned to an annotated local variable against the running call's devices, and return it."""
    __tracebackhide__ = True
    if is_compiling() or value is None:
        return value
    body = sys._getframe(1)
    node, says_self = _read(text, closure, name, body.f_code.co_qualname, devices_only=False)
    if node is not ANYTHING and (current := _current_call(body)) is not None:
        check, call = current
        if check.contract.devices_only:
            node, _ = _read(text, closure, name, body.f_code.co_qualname, devices_only=True)
        call.forget(name)
        if says_self and check.contract.is_method:
            check.contract.bind_owner(call, device=True)
        check.check_item(node, value, name, call)
    return value


def _current_call(body: FrameType) -> tuple[CallCheck, Bindings] | None:
    """Return the check and the bindings of the running call, from its wrapper's frame a few frames up.

    They are not kept in a local of the body, which would show in its `locals()`.
    """
    frame = body.f_back
    for _ in range(8):
        if frame is None:
            break
        if frame.f_code.co_filename.startswith("<devchecked ") and frame.f_code.co_qualname == body.f_code.co_qualname:
            names = frame.f_locals
            return (names["_dt"][0], names["_dt_call"]) if "_dt_call" in names else None
        frame = frame.f_back
    return None


def _read(text: str, closure: Any, name: str, function_name: str, devices_only: bool) -> tuple[Node, bool]:
    code, names = closure.__code__, {}
    for word, cell in zip(code.co_freevars, closure.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # A local that has no value yet.
            names[word] = cell.cell_contents
    key = (id(code), text, devices_only, *map(id, names.values()))
    if known := _local_checks.get(key):
        return known[0], known[1]

    reader, scope = Reader(devices_only=devices_only), Scope(closure.__globals__, code.co_filename)
    scope.layers.append(names)
    node = ANYTHING
    try:
        if reader.is_tagged(text, scope):
            node = reader.read(text, scope)
    except UnresolvedAnnotationError as error:
        warnings.warn(f'{function_name}(): "{name}" is not checked: {error}', RuntimeWarning, stacklevel=3)
    except AnnotationError as error:
        raise AnnotationError(f'{function_name}(), "{name}": {error}') from None
    says_self = DeviceTag("self") in reader.tags
    remember(_local_checks, key, (node, says_self, (code, names)))
    return node, says_self
