"""Evaluates reads and writes of attributes, `x.name`, on abstract values."""

import ast
from collections.abc import Hashable
from dataclasses import replace

from devtypes._core.tags import framework_named
from devtypes._rules import guesses
from devtypes._source.syntax import last_name
from devtypes._static.checks import unregistered
from devtypes._static.context import Context, placement
from devtypes._static.context.escapes import escape
from devtypes._static.domain.devices import ANY_INDEX, CUDA, parse_literal
from devtypes._static.domain.queries import alternatives, is_none, place_of, string
from devtypes._static.domain.references import (
    CONTENTS,
    OPEN,
    Alias,
    Bound,
    Dict,
    External,
    Instance,
    Method,
    Namespace,
    Super,
)
from devtypes._static.domain.structures import NUMBER, UNKNOWN, Call, Choice, Seq, Template, Value
from devtypes._static.domain.values import Array, Class, Const, Declared, DeviceValue, Function, Param, Part, Symbolic
from devtypes._static.eval import functions, instances
from devtypes._static.eval.interpreter import Interpreter
from devtypes._static.models import layers, modules, tensors
from devtypes._static.resolve import classes, names
from devtypes._static.semantics import contracts, declared, symbols
from devtypes._static.source import api_names

_CONSTANTS = frozenset({"pi", "e", "inf", "nan"})
_DEVICE_PARTS: dict[str, Part] = {"type": "type", "index": "index", "device": "device"}
_CONTAINER_METHODS = frozenset(
    {"get", "pop", "items", "values", "parameters", "named_parameters", "eval", "train", "update"}
)


def load(ev: Interpreter, value: Value, name: str, node: ast.AST) -> Value:
    """Return the abstract value of the attribute `name` of `value`."""
    if type(value) is External or type(value) is Namespace:
        return _of_module(ev, value, name, node)
    if type(value) is Instance:
        found = value.slots.get(name)
        if found is not None:
            return ev.state.resolve(found) if type(found) is Choice else found
        return _of_instance(ev, value, name, node)
    if type(value) is Array or type(value) is Param:
        return tensors.attribute(ev, value, name, node) or UNKNOWN
    if type(value) is Symbolic:
        return _of_symbolic(ev, value, name, node)
    if type(value) is Choice:
        return _of_choice(ev, value, name, node)
    if type(value) is Super:
        return _of_super(ev, value, name, node)
    if type(value) is Class:
        return _of_class(ev, value, name, node)
    return _of_plain_value(value, name, node)


def _of_module(ev: Interpreter, module: External | Namespace, name: str, node: ast.AST) -> Value:
    if name in _CONSTANTS and type(module) is External and module.name in ("math", "numpy", "torch"):
        return NUMBER
    member = names.member(ev.resolver, module, name)
    if type(member) is External and name.endswith("Tensor"):
        return placement.legacy_place(ev.ctx, member.name, node) or member
    return member


def _of_choice(ev: Interpreter, choice: Choice, name: str, node: ast.AST) -> Value:
    value = ev.state.present(choice)
    if type(value) is not Choice:
        return load(ev, value, name, node)
    if name == "device":
        # Joining the two devices would lose which tensor each goes with.
        return Choice(value.test, load(ev, value.then, name, node), load(ev, value.otherwise, name, node), value.size)
    if name in ("is_cuda", "is_cpu"):
        # Only a side whose device is known can give a finding, so the guard is read for those.
        placed = {place.device: side for side in alternatives(value) if (place := place_of(side))}
        if len(placed) == 1:
            return load(ev, placed.popitem()[1], name, node)
    return ev.ctx.spread(value, lambda side: load(ev, side, name, node))


def _of_plain_value(value: Value, name: str, node: ast.AST) -> Value:
    """Return an attribute of a device, a container, a literal, or a value of which nothing is known."""
    if type(value) is DeviceValue and name in _DEVICE_PARTS:
        return DeviceValue(value.place, _DEVICE_PARTS[name])
    if type(value) is Seq and value.kind == "tuple" and name in ("values", "indices") and value.items.values:
        return value.items.values[0]  # the named results of torch.max and the like share a device
    if name == "value" and string(value) is not None:
        return value  # Only a member of an enum is a string with this attribute.
    if isinstance(value, (Seq, Dict, DeviceValue, Template)) or (type(value) is Const and not is_none(value)):
        return Method(value, name)
    if api_names.is_move(name) and not is_none(value):
        return Method(Symbolic(), name)
    return Symbolic(name=name) if guesses.names_device(name) and _names_settings(node) else UNKNOWN


def _names_settings(node: ast.AST) -> bool:
    """Return whether an attribute is read from a settings object, such as `args`, and not from an unknown tensor."""
    owner = getattr(node, "value", None)
    return guesses.names_settings(last_name(owner))


def _of_symbolic(ev: Interpreter, value: Symbolic, name: str, node: ast.AST) -> Value:
    if ("field", name) in value.slots:
        return value.slots["field", name]
    if value.declared is not None and (found := _of_declared(ev, value, value.declared, name, node)) is not None:
        return found
    if value.type_tested and type(cls := ev.state.facts.slots.get(("class", value))) is Class:
        method = classes.find(ev.resolver, cls, name)
        if type(method) is Function and functions.kind_of(method) == "plain" and not api_names.is_move(name):
            return Bound(method, (value,))
    if value.role == "plugin" and (only := _only_method(ev, name)) is not None:
        ev.ctx.note_guess(node, f'this is taken to be the only method "{name}" of the file')
        return Bound(only, (Symbolic(),))
    if guesses.names_settings(value.name) or _names_settings(node):
        return symbols.field(value, name)
    if name in _CONTAINER_METHODS and value.certainty <= 0:
        return Method(value, name)
    return tensors.attribute(ev, value, name, node) or symbols.field(value, name)


def _only_method(ev: Interpreter, name: str) -> Function | None:
    """Return the method `name` if just one class of the checked file defines it, and no tensor has one."""
    source = ev.ctx.source
    if ev.ctx.scope.source is not source or not guesses.ONLY_IMPLEMENTATION.is_on:
        return None
    owners = [
        node for node in source.nodes[ast.ClassDef] if any(getattr(part, "name", "") == name for part in node.body)
    ]
    if len(owners) != 1 or ev.rules.lookup(f"torch.Tensor.{name}"):
        return None
    cls = names.lookup(ev.resolver, owners[0].name)
    method = classes.find(ev.resolver, cls, name) if type(cls) is Class else None
    return method if type(method) is Function and functions.kind_of(method) == "plain" else None


def _of_declared(ev: Interpreter, value: Symbolic, known: Declared, name: str, node: ast.AST) -> Value | None:
    """Return an attribute of an object known only by its annotated class, or None if the class does not describe it."""
    narrowed = ev.state.facts.slots.get(("class", value)) if value.type_tested else None
    if type(narrowed) is Class:
        known = known._replace(hint=replace(known.hint, cls=narrowed))
    if (method := declared.method(ev.resolver, known, name)) is not None:
        return _bound(ev, method, value, node)
    declared.forget_what_it_moves(ev, value, known, name)
    return declared.field(ev, value, known, name, node)


def _bound(ev: Interpreter, member: Value, receiver: Instance | Class | Symbolic, node: ast.AST | None) -> Value:
    if type(member) is not Function:
        return member
    kind = functions.kind_of(member)
    if kind == "class":
        owner = receiver.cls if isinstance(receiver, Instance) else receiver
        return Bound(member, (owner or UNKNOWN,))
    if kind == "static" or isinstance(receiver, Class):
        return member
    if kind == "property" and node is not None:
        return functions.invoke(ev, member, Call(node, [receiver]))
    return Bound(member, (receiver,))


def _of_instance(ev: Interpreter, instance: Instance, name: str, node: ast.AST) -> Value:
    cls = instance.cls
    if not instance.is_built:
        instances.complete(ev, instance)
        return load(ev, instance, name, node)
    if name == "__class__":
        return cls or UNKNOWN
    if cls is not None and (member := classes.find(ev.resolver, cls, name)) is not None:
        is_default = not isinstance(member, (Function, Class)) and _may_be_overridden(ev.ctx, instance, name)
        if not is_default:
            return _bound(ev, member, instance, node)
    elif (modelled := modules.attribute(ev, instance, name, node)) is not None:
        return modelled
    if name == "__dict__":
        escape(ev.ctx, instance)
    value = (cls and contracts.declared_attribute(ev, instance, cls, name)) or Symbolic(name=name)
    ev.state.write(instance, name, value)
    return value


def _may_be_overridden(ctx: Context, instance: Instance, name: str) -> bool:
    """Return whether a class attribute may be only the default for an instance attribute that unseen code has set."""
    return (
        OPEN in instance.slots or bool(ctx.scope.source.stores(name)) or (ctx.made_up_self and not instance.built_with)
    )


def _of_super(ev: Interpreter, value: Super, name: str, node: ast.AST) -> Value:
    receiver = value.receiver
    cls = receiver.cls if type(receiver) is Instance else receiver
    if type(cls) is not Class or not isinstance(receiver, (Instance, Class)):
        return UNKNOWN
    member = classes.find(ev.resolver, cls, name, after=value.after)
    if member is not None:
        return _bound(ev, member, receiver, node)
    return Method(receiver, name) if type(receiver) is Instance else UNKNOWN


def _of_class(ev: Interpreter, cls: Class, name: str, node: ast.AST) -> Value:
    member, base = classes.find(ev.resolver, cls, name), classes.library_base(ev.resolver, cls)
    if member is None:
        return Method(cls, name) if name == "apply" and base.endswith(".Function") else UNKNOWN
    is_rebound = type(member) is not Function and cls.scope.source.stores(name)
    if base.startswith("enum."):
        return UNKNOWN if type(member) is Function else _enum_member(ev.ctx, name, member, node)
    return UNKNOWN if is_rebound else _bound(ev, member, cls, None)


def _enum_member(ctx: Context, name: str, value: Value, node: ast.AST) -> Value:
    """Return a member of an enum as the string that it stands for, if its value or name is a device or a framework."""
    for text in filter(None, (string(value), name.lower())):
        if text.lower() == "gpu":
            return Const(text, ctx.place(CUDA._replace(ordinal=ANY_INDEX), node, "given"))
        if (device := parse_literal(text.lower())) is not None:
            return Const(
                text, ctx.place(device._replace(ordinal=ANY_INDEX) if device == CUDA else device, node, "given")
            )
        if framework_named(text) is not None:
            return Const(text)
    return UNKNOWN


def store(ev: Interpreter, owner: Value, name: Hashable, value: Value, node: ast.AST) -> Value:
    """Assign `value` to the attribute `name` of `owner`."""
    owner = ev.state.present(owner)
    if type(owner) is Choice:
        ev.ctx.spread(owner, lambda side: store(ev, side, name, value, node))
    elif type(owner) is Instance:
        _store_on_instance(ev, owner, name, value, node)
    elif isinstance(owner, (Array, Param)) or (type(owner) is Symbolic and name in ("data", "grad")):
        tensors.store(ev, owner, name, ev.state.present(value), node)
    elif type(owner) is Symbolic:
        if not owner.moved:
            escape(ev.ctx, value)  # it goes wherever its new owner is moved, out of sight
        ev.state.write(owner, ("field", name), Symbolic(name=str(name)) if value is UNKNOWN else value)
    elif not isinstance(owner, (Alias, Function)):
        escape(ev.ctx, value)
    return UNKNOWN


def _store_on_instance(ev: Interpreter, instance: Instance, name: Hashable, value: Value, node: ast.AST) -> None:
    cls = instance.cls
    instances.complete(ev, instance)
    if cls is not None and isinstance(name, str):
        if type(setter := classes.find(ev.resolver, cls, f"{name}.setter")) is Function:
            functions.invoke(ev, setter, Call(node, [instance, value]))
            return
        value = contracts.check_attribute(ev, instance, cls, name, value, node)
    if type(value) is Instance and value.library == layers.BUFFER:
        instance.buffers.add(name)
        value = value.slots[CONTENTS]
    if instance.is_module and type(value) is Array and value.grad == "copy":
        unregistered.check_moved_parameter(ev.checker, value, node)
    if value is UNKNOWN or (type(value) is Symbolic and not (value.name or value.slots or value.declared)):
        value = Symbolic(name=name if isinstance(name, str) else "")
    instance.sites[name] = ev.ctx.site(node)
    ev.state.write(instance, name, value)
