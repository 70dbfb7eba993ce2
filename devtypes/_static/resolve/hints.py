"""Defines `Hint`, a parsed type annotation, and the functions that combine and rewrite such annotations."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from devtypes._core.tags import ANYWHERE, BATCH_VARIABLES, DeviceTag, FrameworkTag
from devtypes._static.domain.values import Class

HintKind = Literal[
    "any", "parameter", "none", "array", "scalar", "device", "number", "plain", "sequence", "tuple", "mapping",
    "record", "union", "recursion",
]  # fmt: skip
Tag = DeviceTag | FrameworkTag


@dataclass(frozen=True)
class Hint:
    """The parsed form of an annotation: the kind of value that it describes, and its device and framework tags.

    A "sequence" or a "mapping" has one inner hint, a "tuple" one for each member, and a "union" one for each arm.
    """

    kind: HintKind = "any"
    framework: str | None = None
    tags: tuple[Tag, ...] = ()
    inner: tuple[Hint, ...] = ()
    fields: dict[str, Hint] = field(default_factory=dict)
    cls: Class | None = None
    """The class of a "record" whose fields are attributes, or the declared class of any other object."""
    name: str = ""
    """The name of a type "parameter", or the dotted name of a declared class of `torch.nn`."""
    call: tuple[Hint, ...] = ()
    """The parameters of a `Callable` that has tags, followed by its result."""
    is_class: bool = False
    """Whether it is `type[...]`. Its `call` then has only what a call of it builds."""
    optional: bool = False
    is_unpacked: bool = False
    """Whether it describes all of `*args` or `**kwargs`, and not each of them."""
    or_scalar: bool = False
    """Whether a 0-dim tensor from elsewhere is accepted too."""
    has_own_variables: bool = False
    """Whether the device variables of its fields are apart from those of the call."""

    @cached_property
    def is_contract(self) -> bool:
        """Whether this annotation, or any part of it, requires a device or a framework."""
        return bool(self.tags) or any(hint.is_contract for hint in (*self.inner, *self.fields.values()))

    @property
    def is_tensor(self) -> bool:
        """Whether this annotation describes a single torch tensor."""
        return self.kind == "array" and self.framework == "torch"

    @cached_property
    def declares_type(self) -> bool:
        """Whether this annotation or its element type names a class or callable, whose own annotations can be used."""
        is_object = self.cls is not None or bool(self.call) or (self.kind == "any" and bool(self.name))
        return is_object or any(hint.declares_type for hint in self.inner)


ANY = Hint()
RECURSION = Hint("recursion")
"""The hint of an alias inside its own definition."""


def parts(hint: Hint) -> Iterator[Hint]:
    """Yield a hint and all the hints inside it, apart from those of a `Callable`."""
    yield hint
    for inner in (*hint.inner, *hint.fields.values()):
        yield from parts(inner)


def count_unbound(hint: Hint) -> int:
    """Return how many parts of a value may each be on a device of its own. Those of a container count twice."""
    devices = [tag for tag in hint.tags if isinstance(tag, DeviceTag)]
    is_unbound = hint.has_own_variables or (bool(devices) and not any(map(_names_one_device, devices)))
    inner = [count_unbound(part) for part in (*hint.inner, *hint.fields.values())]
    count = is_unbound + (max(inner) if hint.kind == "union" else sum(inner))
    is_container = hint.kind in ("sequence", "mapping") or (hint.kind == "tuple" and bool(hint.tags))
    return count * 2 if is_container or (hint.kind == "any" and not hint.declares_type) else count


def _names_one_device(tag: DeviceTag) -> bool:
    if len(tag.specs) == 1:
        return tag.specs[0].device_index is not None or tag.specs[0].torch_type == "cpu"
    return tag.variable is not None


def holds_only_numpy(hint: Hint) -> bool:
    """Return whether a union is of NumPy arrays, numbers and containers of them, and so can hold no tensor."""
    leaves = [part for part in parts(hint) if not part.inner]
    return hint.kind == "union" and all(leaf.framework == "numpy" or leaf.kind == "number" for leaf in leaves)


def rewritten(hint: Hint, change: Callable[[Hint], Hint | None]) -> Hint:
    """Return a copy of `hint` with parts replaced by `change(part)`, from the outside in; None keeps a part."""
    if (changed := change(hint)) is not None:
        return changed
    if not (hint.inner or hint.fields or hint.call):
        return hint
    inner, call = (tuple(rewritten(part, change) for part in group) for group in (hint.inner, hint.call))
    return replace(hint, inner=inner, call=call, fields={k: rewritten(part, change) for k, part in hint.fields.items()})


def filled(hint: Hint, arguments: Mapping[str, Hint]) -> Hint:
    """Return `hint` with its type parameters replaced by the arguments of the same names."""

    def fill(part: Hint) -> Hint | None:
        if part.kind != "parameter" or part.name not in arguments:
            return None
        given = arguments[part.name]
        return replace(tagged(given, part.tags), optional=given.optional or part.optional)

    return rewritten(hint, fill)


def tagged(hint: Hint, tags: tuple[Tag, ...]) -> Hint:
    """Return the parsed annotation for `Annotated[hint, *tags]`.

    On a batch class, a device tag applies to the fields marked `Device["same"]`. Other fields keep their own.
    """
    devices = tuple(tag for tag in tags if isinstance(tag, DeviceTag))
    others = tuple(tag for tag in tags if isinstance(tag, FrameworkTag))
    batches = [part for part in parts(hint) if part.fields and _follows_its_object(part)]
    if not devices or not batches:
        is_name = hint.kind in ("plain", "number") and bool(devices)  # Such as "cuda:0", or a GPU's index.
        return replace(hint, kind="device" if is_name else hint.kind, tags=(*hint.tags, *tags)) if tags else hint
    if devices == (ANYWHERE,):
        return rewritten(hint, lambda part: replace(part, has_own_variables=True) if part.fields else None)

    def place(tag: DeviceTag) -> tuple[Tag, ...]:
        return devices if tag.variable in BATCH_VARIABLES else (DeviceTag(f"{tag.variable} of a field"),)

    return replace(_with_variables(hint, place), tags=(*hint.tags, *others))


def _follows_its_object(hint: Hint) -> bool:
    return any(isinstance(tag, DeviceTag) and tag.variable in BATCH_VARIABLES for p in parts(hint) for tag in p.tags)


def localized(hint: Hint, label: str) -> Hint:
    """Return `hint` with each device variable of its fields renamed to "<variable> of <label>", to make it unique."""
    return _with_variables(
        replace(hint, has_own_variables=False), lambda tag: (DeviceTag(f"{tag.variable} of {label}"),)
    )


def _with_variables(hint: Hint, rename: Callable[[DeviceTag], tuple[Tag, ...]]) -> Hint:
    def change(part: Hint) -> Hint | None:
        if part.has_own_variables:
            return part
        if not part.tags:
            return None
        tags = (rename(tag) if isinstance(tag, DeviceTag) and tag.variable else (tag,) for tag in part.tags)
        return replace(part, tags=tuple(tag for group in tags for tag in group))

    return rewritten(hint, change)


def on_entry(hint: Hint, parameter: str) -> Hint:
    """Return a parameter's annotation with "any device" tags replaced by a device variable unique to `parameter`.

    This is how the function's body sees the parameter.
    """

    def change(part: Hint) -> Hint | None:
        if part.has_own_variables:
            return localized(part, parameter)
        if ANYWHERE not in part.tags:
            return None
        own = DeviceTag(f"of {parameter}")
        return replace(part, tags=tuple(own if tag == ANYWHERE else tag for tag in part.tags))

    return rewritten(hint, change)


def with_tensors_on(hint: Hint, tag: DeviceTag) -> Hint:
    """Return `hint` with `tag` on each of its tensors that has no device tag, apart from those in fields."""

    def change(part: Hint) -> Hint | None:
        if part.fields or any(isinstance(own, DeviceTag) for own in part.tags):
            return part
        if part.kind == "union":
            arms = [with_tensors_on(arm, tag) for arm in part.inner]
            return replace(union(arms), optional=part.optional, or_scalar=part.or_scalar)
        return replace(part, tags=(*part.tags, tag)) if part.is_tensor else None

    return rewritten(hint, change)


def tuple_of(members: list[Hint]) -> Hint:
    """Return the hint for `tuple[...]` with these members, of which some may be unpacked."""
    flat = [part for member in members for part in (member.inner if member.is_unpacked else (member,))]
    if all(member.kind == "tuple" for member in members if member.is_unpacked):
        return Hint("tuple", inner=tuple(flat))
    return Hint("sequence", inner=(flat[0],)) if flat and all(part == flat[0] for part in flat) else ANY


def leaf_tags(hint: Hint) -> tuple[Tag, ...]:
    """Return the device and framework tags that all elements of an annotated value share, or () if they differ."""
    inner = {leaf_tags(member) for member in hint.inner if not _only_recurs(member)}
    return hint.tags or (inner.pop() if len(inner) == 1 else ())


def _only_recurs(hint: Hint) -> bool:
    """Return whether `hint` is only a recursive alias's reference to itself, or a container of such references."""
    return not hint.tags and (hint.kind == "recursion" or (bool(hint.inner) and all(map(_only_recurs, hint.inner))))


def union(options: list[Hint]) -> Hint:
    """Return the hint for a union of `options`. None and the scalar types become flags of the result."""
    optional = any(option.kind == "none" or option.optional for option in options)
    or_scalar = any(option.kind == "scalar" or option.or_scalar for option in options)
    arms = [
        arm for option in options for arm in (option.inner if option.kind == "union" and not option.tags else [option])
    ]
    others = [arm for arm in arms if arm.kind not in ("none", "scalar")]
    return replace(_combined(others) if others else ANY, optional=optional, or_scalar=or_scalar)


def _combined(options: list[Hint]) -> Hint:
    """Return one hint that holds for each of `options`, or `ANY` if they have nothing useful in common."""
    kinds = {option.kind for option in options}
    if "device" in kinds and kinds <= {"device", "plain", "number"}:
        devices = [option for option in options if option.kind == "device"]
        return devices[0] if len(devices) == 1 else ANY
    if (contract := _combined_contract(options)) is not None:
        return contract
    classes = [option for option in options if option.kind != "plain"]
    if len(classes) == 1 and classes[0].is_class:
        return classes[0]  # A class or its name, of which only the class can be called.
    if kinds <= {"number", "plain"}:
        return Hint("number" if kinds == {"number"} else "plain")
    if all(option == options[0] for option in options):
        return options[0]
    has_arrays = any(part.kind == "array" or part.tags for option in options for part in parts(option))
    return Hint("union", inner=tuple(options)) if has_arrays else ANY


def _combined_contract(options: list[Hint]) -> Hint | None:
    """Merge a union's members into one annotation if its device tags hold for all of them; otherwise return None."""
    kinds = {option.kind for option in options}
    placed = [option for option in options if option.is_contract]
    if len(placed) == 1 and kinds <= {placed[0].kind, "number", "plain"} and len(kinds) == len(options) > 1:
        return replace(placed[0], kind="any", inner=(), fields={}) if placed[0].tags else placed[0]
    if len(placed) + sum(map(_only_recurs, options)) == len(options) > 1:
        tags = {leaf_tags(option) for option in placed}
        if len(tags) == 1 and () not in tags:
            return options[0] if all(option == options[0] for option in options) else _any_of(options, tags.pop())
    return None


def _any_of(options: list[Hint], tags: tuple[Tag, ...]) -> Hint:
    """Return the hint for an array or a container of them, with `tags` on all that it holds."""
    frameworks = {part.framework for option in options for part in parts(option) if part.kind == "array"}
    return Hint(framework=frameworks.pop() if len(frameworks) == 1 else None, tags=tags)
