"""Implements the tags `Device[...]` and `Framework[...]` at run time."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from devtypes._core.errors import AnnotationError
from devtypes._core.spec import DeviceSpec
from devtypes._core.tags import DeviceTag, FrameworkTag, parse_device, parse_framework
from devtypes._frameworks.lookup import as_spec
from devtypes._frameworks.tracing import is_compiling
from devtypes._hints.kinds import BareTag, Tag


class _CheckingTag(Tag):
    """A device or framework tag that beartype can run as a validator."""

    __slots__ = ()

    def __init__(self, meaning: DeviceTag | FrameworkTag) -> None:
        self.meaning = meaning

        def accepts(value: object) -> bool:
            return not problem_with(value, (meaning,))

        name = f"__devtypes_tag_{id(self)}"
        super().__init__(
            is_valid=accepts,
            is_valid_code=name + "({obj})",
            is_valid_code_locals={name: accepts},
            get_repr=repr(meaning),
        )

    def get_diagnosis(self, *, obj: object, **_: Any) -> str:
        return problem_with(obj, (self.meaning,))

    def __or__(self, other: object) -> NoReturn:
        raise AnnotationError(
            f'{self!r} cannot be joined with "|"; write Device["cpu", "mps"] for either device, '
            "or Tensor[Same, ...] | None for an optional tensor"
        )

    __ror__ = __or__

    def __reduce__(self) -> tuple[Any, ...]:
        return tag, (self.meaning,)


def problem_with(value: object, tags: tuple[DeviceTag | FrameworkTag, ...]) -> str:
    """Return why `value` breaks these device or framework tags, or "". beartype and `isinstance` call this."""
    return "" if is_compiling() else _under_beartype()(value, tags)


@functools.cache
def _under_beartype() -> Callable[[object, tuple[DeviceTag | FrameworkTag, ...]], str]:
    from devtypes._hints import under_beartype  # Not at the top: a program that only annotates needs no checks.

    return under_beartype.problem_with


@functools.cache
def tag(meaning: DeviceTag | FrameworkTag) -> Tag:
    """Return the `Annotated` metadata for a parsed device or framework tag, cached so that equal tags are identical."""
    return _CheckingTag(meaning)


class Device(BareTag):
    """Tags a value with its device: `Device["cuda:1"]` is fixed, and `Device["same"]` is bound by each call."""

    __module__ = "devtypes"

    def __new__(cls, *args: object) -> NoReturn:
        raise AnnotationError('Device takes square brackets; write Device["cuda:0"]')

    def __class_getitem__(cls, item: Any) -> Tag:
        return tag(parse_device(*map(_device_text, item if isinstance(item, tuple) else (item,))))


class Framework(BareTag):
    """Tags a value with its framework: `Framework["jax"]` is fixed, and `Framework["f"]` is bound by each call."""

    __module__ = "devtypes"

    def __new__(cls, *args: object) -> NoReturn:
        raise AnnotationError('Framework takes square brackets; write Framework["torch"]')

    def __class_getitem__(cls, item: Any) -> Tag:
        return tag(parse_framework(*(item if isinstance(item, tuple) else (item,))))


def _device_text(item: Any) -> Any:
    if isinstance(item, str):
        return item
    if isinstance(item, Tag):
        raise AnnotationError(f"{item!r} is a tag already; write it without the outer Device[...]")
    spec = item if isinstance(item, DeviceSpec) else as_spec(item)
    return item if spec is None else spec.to_string()


Same = tag(parse_device("same"))
CPU = tag(parse_device("cpu"))
CUDA = tag(parse_device("cuda"))
Own = tag(parse_device("self"))
Anywhere = tag(parse_device("*"))
