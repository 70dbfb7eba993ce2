"""Implements the annotations `Tensor[...]` and `Array[...]` at run time."""

import copyreg
import functools
from typing import Any, NoReturn

from devtypes._core.errors import AnnotationError
from devtypes._core.tags import DeviceTag, FrameworkTag
from devtypes._frameworks import lookup
from devtypes._frameworks.torch_internals import SCRIPT_NAME, declare_tensor_hint
from devtypes._hints.kinds import ArrayKind, Tag, is_bare_tag
from devtypes._hints.tags import CPU, problem_with


class ArrayHint(ArrayKind):
    """The metaclass of `Tensor` and `Array`, which implements their subscripting and their `isinstance` checks."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> "ArrayHint":
        if any(isinstance(base, ArrayHint) for base in bases):
            raise AnnotationError(f"devtypes.{bases[0].__name__} is for annotations only; subclass torch.Tensor")
        return super().__new__(cls, name, bases, namespace)

    def __call__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise AnnotationError(f"devtypes.{cls.__name__} is for annotations only; write torch.tensor(...) to make one")

    def __getitem__(cls, item: Any) -> "ArrayHint":
        if cls.tags or cls.scalar:
            raise AnnotationError(f"{cls.__name__} is complete; for another tag write Annotated[{cls.__name__}, ...]")
        items = item if isinstance(item, tuple) else (item,)
        return _subscripted(cls.torch_only, _tensor_tags(items) if cls.torch_only else _array_tags(items))

    def fits(cls, value: Any) -> bool:
        """Return whether `value` is this kind of array, whatever its device."""
        if cls.torch_only:
            return lookup.is_tensor(value) and not (cls.scalar and value.dim() != 0)
        return lookup.array_framework(value) is not None

    def __instancecheck__(cls, value: object) -> bool:
        return not cls.__instancecheck_str__(value)

    def __instancecheck_str__(cls, value: object) -> str:
        """Return what is wrong with `value`, or an empty string if nothing is. beartype puts this into its message."""
        if not cls.fits(value):
            return f"{type(value).__name__} is not {cls.noun()}"
        return problem_with(value, cls.tags) if cls.tags else ""

    def __subclasscheck__(cls, other: type) -> bool:
        # Dynamo turns `isinstance` into `issubclass`.
        torch = lookup.TORCH.loaded()
        return other is cls or (torch is not None and issubclass(other, torch.Tensor))

    def __repr__(cls) -> str:
        # beartype caches by it, so no two hints may share one, and demands that it be as a union would print it.
        return f"devtypes.{cls.__name__}"


def _make(
    name: str, doc: str | None, torch_only: bool, tags: tuple[DeviceTag | FrameworkTag, ...] = (), scalar: bool = False
) -> ArrayHint:
    namespace = {"__module__": "devtypes", "__doc__": doc, "torch_only": torch_only, "tags": tags, "scalar": scalar}
    torch = lookup.TORCH.loaded()
    if not torch_only or not hasattr(torch, "Tensor"):
        return ArrayHint(name, (), namespace)
    # TorchScript takes a class for a tensor if it derives from torch.Tensor, and first asks for a plain name.
    namespace[SCRIPT_NAME] = "__torch__.devtypes.Tensor"
    hint = _with_torch_metaclass(torch.Tensor.__class__)(name, (torch.Tensor,), namespace)
    declare_tensor_hint(hint)
    return hint


@functools.cache
def _with_torch_metaclass(torch_metaclass: Any) -> type[ArrayHint]:
    metaclass = type("TensorHint", (ArrayHint, torch_metaclass), {})
    copyreg.pickle(metaclass, _reduce)
    return metaclass


@functools.cache
def _subscripted(torch_only: bool, tags: tuple[DeviceTag | FrameworkTag, ...]) -> ArrayHint:
    name = f"Tensor[{tags[0]!r}, ...]" if torch_only else f"Array[{', '.join(map(repr, tags))}]"
    return _make(name, None, torch_only, tags)


def _tensor_tags(items: tuple[Any, ...]) -> tuple[DeviceTag]:
    first, *rest = items or (None,)
    if isinstance(first, Tag) and isinstance(first.meaning, FrameworkTag):
        raise AnnotationError(f"a Tensor is always torch's; write Array[{first!r}] to name a framework")
    if not isinstance(first, Tag) or not isinstance(first.meaning, DeviceTag):
        name = first if isinstance(first, str) and " " not in first else "same"
        raise AnnotationError(f'Tensor[...] takes a device first, not {first!r}; write Tensor[Device["{name}"], ...]')
    if any(isinstance(extra, Tag) for extra in rest):
        extras = ", ".join(repr(extra) for extra in rest if isinstance(extra, Tag))
        raise AnnotationError(f"Tensor[...] takes one tag; write Annotated[Tensor[{first!r}, ...], {extras}]")
    if len(rest) > 1 or (rest and rest[0] is not ...):
        shape = " ".join(map(str, rest))
        raise AnnotationError(
            f'Tensor[...] takes no shape; write Float[Tensor[{first!r}], "{shape}"], with Float from jaxtyping'
        )
    return (first.meaning,)


def _array_tags(items: tuple[Any, ...]) -> tuple[DeviceTag | FrameworkTag, ...]:
    advice = 'write Array[Device["same"], Framework["jax"]], where either tag may be left out'
    tags = []
    for item in items[:-1] if len(items) > 1 and items[-1] is ... else items:
        if not isinstance(item, Tag):
            given = f"a bare {item.__name__}" if is_bare_tag(item) else repr(item)
            raise AnnotationError(f"Array[...] takes tags, not {given}; {advice}")
        tags.append(item.meaning)
    if not tags or len({type(meaning) for meaning in tags}) < len(tags):
        raise AnnotationError(f"Array[...] takes at most one Device and one Framework; {advice}")
    return tuple(sorted(tags, key=lambda meaning: isinstance(meaning, FrameworkTag)))


def _reduce(hint: ArrayHint) -> Any:
    return (_subscripted, (hint.torch_only, hint.tags)) if hint.tags and not hint.scalar else hint.__name__


copyreg.pickle(ArrayHint, _reduce)

Tensor = _make("Tensor", 'A `torch.Tensor` on a device: `Tensor[Device["same"], ...]`.', True)
Array = _make("Array", 'An array of any framework: `Array[Device["same"], Framework["f"]]`.', False)
CpuScalar = _make("CpuScalar", "A 0-dim tensor on the CPU.", True, (CPU.meaning,), scalar=True)
AnyScalar = _make("AnyScalar", "A 0-dim tensor on any device.", True, scalar=True)
