"""Defines `@devchecked`, the decorator that checks a function's arguments and result at each call."""

import inspect
import types
from collections.abc import Callable
from typing import Any, Literal, TypeVar, overload

from devtypes._calls.classes import DESCRIPTORS, check_class, check_descriptor
from devtypes._calls.functions import Options, check_function, wants_devices_only
from devtypes._core.errors import AnnotationError
from devtypes._core.tags import DeviceTag, parse_device
from devtypes._frameworks.tracing import is_compiling
from devtypes._hints.kinds import Tag
from devtypes._hints.reader import TENSORS

_T = TypeVar("_T")


@overload
def devchecked(
    target: _T, /, *, guard: str | None = None, only: Literal["devices"] | None = None, tensors: object = None
) -> _T: ...
@overload
def devchecked(
    *, guard: str | None = None, only: Literal["devices"] | None = None, tensors: object = None
) -> Callable[[_T], _T]: ...
def devchecked(
    target: Any = None, /, *, guard: str | None = None, only: Literal["devices"] | None = None, tensors: object = None
) -> Any:
    """Check the arguments and the result of each call of a function, or of every method of a class.

    Every violation is a TypeError: `DeviceMismatchError`, `FrameworkMismatchError`, or `TypeMismatchError` for a
    wrong type, shape or dtype.

    `guard` names a device variable, or a fixed device, to make current during the call.
    `only="devices"` checks the device tags, and leaves types, shapes, dtypes and frameworks alone.
    `tensors=Own`, on a class, tags every tensor in its own fields and methods that has no tag.
    `DEVTYPES_DISABLE=1` in the environment removes the checks and keeps the guard.
    """
    if target is None:
        return lambda target: devchecked(target, guard=guard, only=only, tensors=tensors)
    if is_compiling():
        return target  # A function that is defined inside compiled code.
    options = Options(_read_guard(guard), devices_only=wants_devices_only(only))
    if tensors is not None:
        _tag_tensors(target, tensors)
    if isinstance(target, type):
        check_class(target, options)
        return target
    if isinstance(target, types.MethodType):
        return types.MethodType(_check_callable(target.__func__, options), target.__self__)
    if isinstance(target, DESCRIPTORS):
        return check_descriptor(target, lambda function: _check_callable(function, options))
    return _check_callable(target, options)


def _tag_tensors(target: object, tag: object) -> None:
    if not isinstance(target, type):
        raise AnnotationError("tensors= is for a class; in a function, write the tag on each tensor")
    if not isinstance(tag, Tag) or not isinstance(tag.meaning, DeviceTag):
        raise AnnotationError(f"tensors takes a device tag, not {tag!r}; write tensors=Own")
    setattr(target, TENSORS, tag.meaning)


def _check_callable(target: Any, options: Options) -> Any:
    if isinstance(target, str):
        raise AnnotationError(f'@devchecked takes its guard by keyword; write @devchecked(guard="{target}")')
    if not callable(target) or not isinstance(inspect.unwrap(target), types.FunctionType):
        raise AnnotationError(
            f"@devchecked takes a function or a class, not {type(target).__name__}; "
            "put it directly above the `def` or `class`, beneath any other decorator"
        )
    return check_function(target, options)


def _read_guard(guard: object) -> DeviceTag | None:
    if guard is None:
        return None
    meaning = guard.meaning if isinstance(guard, Tag) else parse_device(guard) if isinstance(guard, str) else None
    if not isinstance(meaning, DeviceTag) or len(meaning.specs) > 1:
        raise AnnotationError(f'guard takes a device variable or one device, not {guard!r}; write guard="same"')
    return meaning
