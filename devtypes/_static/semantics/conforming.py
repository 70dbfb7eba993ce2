"""Builds abstract values from type annotations, for values of which nothing else is known."""

import ast
from dataclasses import replace

from devtypes._core.spec import DeviceSpec
from devtypes._core.tags import FrameworkTag
from devtypes._static.checks import proofs
from devtypes._static.context import Context
from devtypes._static.domain.devices import ANY_INDEX, CPU, AbstractDevice
from devtypes._static.domain.queries import is_none, place_of
from devtypes._static.domain.references import CONTENTS, Dict, Instance
from devtypes._static.domain.structures import NUMBER, UNKNOWN, Choice, Seq, Test, Value, tick
from devtypes._static.domain.values import NONE, Array, Class, Declared, DeviceValue, Operand, Place, Symbolic
from devtypes._static.resolve import hints
from devtypes._static.resolve.hints import Hint
from devtypes._static.semantics import constraints

Bindings = dict[str, Operand]
"""The first value seen for each variable, under the `repr` of its tag."""


def device_for(spec: DeviceSpec) -> AbstractDevice | None:
    """Return the device that a fixed tag names, or None if it names no type of device."""
    if spec.torch_type is None:
        return None
    if spec.torch_type == "cpu":
        return CPU._replace(ordinal=spec.device_index)
    return AbstractDevice("fixed", spec.torch_type, ANY_INDEX if spec.device_index is None else spec.device_index)


def refined(ctx: Context, hint: Hint, bindings: Bindings, value: Value, node: ast.AST) -> Value:
    """Return `value` updated with the devices and the class that its annotation `hint` declares."""
    if type(value) is Instance or is_none(value):
        return value
    if type(value) is Seq and hint.kind == "tuple" and value.items.exact and len(hint.inner) == len(value.items.values):
        pairs = zip(hint.inner, value.items.values, strict=True)
        return Seq(tuple(refined(ctx, inner, bindings, item, node) for inner, item in pairs), kind=value.kind)
    if not hint.is_contract:
        return with_declared_type(hint, bindings, value)
    if isinstance(value, (Seq, Dict)):
        return value
    stated = conforming(ctx, hint, bindings, node)
    known = ctx.state.present(stated)
    if type(value) is Array and (type(known) is Array or type(known) is Symbolic):
        promised, found = place_of(known), value.place
        is_sure = found is not None and found.assumption is None
        keeps = promised is None or (
            is_sure and found is not None and not constraints.may_conflict(ctx, found, promised)
        )
        return value if keeps else value.at(promised)
    return stated


def with_declared_type(hint: Hint, bindings: Bindings, value: Value) -> Value:
    """Return `value` with the class or the callable that `hint` declares, unless its type is known already."""
    if not hint.declares_type or not (value is UNKNOWN or (type(value) is Symbolic and value.declared is None)):
        return value
    typed = value if type(value) is Symbolic else Symbolic()
    typed.declared = Declared(hint, bindings)
    return typed


def conforming(ctx: Context, hint: Hint, bindings: Bindings, node: ast.AST, rank: int = 0) -> Value:
    """Return an abstract value of which nothing is known except that it meets `hint`."""
    value: Value = UNKNOWN
    proofs.note_elements(ctx, hint, node)
    if hint.has_own_variables:
        hint = hints.localized(hint, "another value")
    if hint.kind == "union" and not hint.tags:
        hint = replace(hint, tags=_tags_of_tensors(hint))
    if hint.tags and not hint.or_scalar:
        place, framework = _stated(ctx, hint, bindings, node)
        array = Array(place, rank, framework=framework)
        value = array if hint.kind == "array" else DeviceValue(place) if hint.kind == "device" else Symbolic(array)
        if type(value) is Symbolic and framework is None and _holds_torch_only(hint):
            value = Symbolic(Array(place, rank))
    elif hint.kind in ("sequence", "tuple"):
        members = tuple(conforming(ctx, inner, bindings, node, rank) for inner in hint.inner)
        value = Seq(members, hint.kind == "tuple", hint.kind)
    elif hint.kind == "mapping":
        value = Dict({("key", ""): conforming(ctx, hint.inner[0], bindings, node, rank)})
    elif hint.kind == "record":
        fields = {name: conforming(ctx, inner, bindings, node, rank) for name, inner in hint.fields.items()}
        value = Dict.of(fields, is_open=True) if hint.cls is None else _record(hint.cls, fields)
    elif hint.kind == "number":
        value = NUMBER
    value = with_declared_type(hint, bindings, value)
    return Choice(Test(tick()), value, NONE) if hint.optional else value


def _holds_torch_only(hint: Hint) -> bool:
    """Return whether the arrays in a value are known to be torch's."""
    frameworks = {part.framework for part in hints.parts(hint) if part.kind == "array"}
    return frameworks == {"torch"} or hint.name.startswith("torch.nn.")


def _tags_of_tensors(union: Hint) -> tuple[hints.Tag, ...]:
    """Return the tags that hold for whatever tensors a union holds, if all the arms that can hold any agree."""
    holding = [arm for arm in union.inner if arm.kind not in ("number", "plain") and arm.framework in (None, "torch")]
    tags = {hints.leaf_tags(arm) for arm in holding}
    return tags.pop() if len(tags) == 1 else ()


def _record(cls: Class, fields: dict[str, Value]) -> Instance:
    record = Instance(cls)
    record.slots.update((name, Symbolic(name=name) if value is UNKNOWN else value) for name, value in fields.items())
    record.slots[CONTENTS] = Seq(tuple(record.slots.values()), kind="tuple")
    return record


def _stated(ctx: Context, hint: Hint, bindings: Bindings, node: ast.AST) -> tuple[Place | None, str | None]:
    place, framework = None, hint.framework
    for tag in hint.tags:
        bound = bindings.get(repr(tag))
        if isinstance(tag, FrameworkTag):
            framework = framework or (bound.array.framework if bound else tag.names[0] if len(tag.names) == 1 else None)
        elif len(tag.specs) == 1 and (device := device_for(tag.specs[0])):
            place = ctx.place(device, node, "contract")
        elif bound is not None and place is None:
            place = bound.array.place
    return place, framework
