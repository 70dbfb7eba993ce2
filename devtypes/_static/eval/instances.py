"""Building objects of the program's classes."""

import ast

from devtypes._static.context import placement
from devtypes._static.context.escapes import unfollowed
from devtypes._static.domain.queries import contents, is_none, place_of
from devtypes._static.domain.values import (
    BUILT,
    CONTENTS,
    OPEN,
    PENDING,
    TRUE,
    UNKNOWN,
    Alias,
    Array,
    Call,
    Class,
    DeviceValue,
    Dict,
    Function,
    Instance,
    Param,
    Place,
    Seq,
    Symbolic,
    Value,
)
from devtypes._static.eval import functions, inlining
from devtypes._static.machine import Machine
from devtypes._static.models import layers
from devtypes._static.resolve.classes import fields, find, is_module, is_record, library_base
from devtypes._static.semantics import contracts, module_moves


def allocate(m: Machine, cls: Class) -> Instance:
    """An object whose constructor has not yet run."""
    instance = Instance(cls, library_base(m, cls), is_module(m, cls))
    if instance.library and not instance.library.startswith(("torch.nn.Module", "typing.", "torch.utils.data.")):
        instance.slots[OPEN] = TRUE
    return instance


def instantiate(m: Machine, cls: Class, call: Call) -> Value:
    if library_base(m, cls) == "typing.TypedDict":
        return Dict.of(call.kwargs, bool(call.args) or call.more_kwargs)
    if find(m, cls, "__new__") is not None or library_base(m, cls).startswith(("enum.", "torch.Tensor")):
        return unfollowed(m, call)
    instance = allocate(m, cls)
    instance.built_with = tuple(call.values())
    is_part = m.constructing or m.scope.source is not m.source
    if instance.is_module and is_part and _can_wait(m, cls, call):
        instance.postponed = (m.scope, call)
        instance.slots[PENDING] = Param(Array(_likely_home(m, call), 1))
        return instance
    if inlining.skips_constructor(m, cls, call):
        return unfollowed(m, call)
    m.seen.called.add(cls.node)
    m.constructing += instance.is_module
    initialize(m, instance, cls, call)
    m.constructing -= instance.is_module
    if instance.is_module and not m.constructing:
        module_moves.adopt(m, instance, call.node)
    return instance


def _likely_home(m: Machine, call: Call) -> Place | None:
    """Where a constructor that has not been run would put its module."""
    devices = (part.place for value in call.values() for part in contents(value, 2) if type(part) is DeviceValue)
    given = next(filter(None, devices), None)
    if given is None and not is_none(named := call.kwargs.get("device")):
        return placement.destination(
            m, placement.device_of_argument(m, named or UNKNOWN, call.node), call.node, "given"
        )
    return m.place(given.device, call.node, "given") if given else m.default_place(call.node, "layer")


def _can_wait(m: Machine, cls: Class, call: Call) -> bool:
    """Most of a model's submodules are never looked into, so each is built only when it is."""
    constructor = find(m, cls, "__init__")
    if type(constructor) is not Function or "default" in m.settings.slots or contracts.signature(m, constructor):
        return False
    return not inlining.decides_devices(m, cls) and all(
        type(part) is not Instance and (type(part) is DeviceValue or place_of(part) is None)
        for value in call.values()
        for part in contents(value, 2)
    )


def complete(m: Machine, instance: Instance) -> None:
    """Run the constructor of a postponed module, and repeat on it what has been done to its stand-in."""
    if instance.postponed is None or instance.cls is None or instance.is_built:
        return
    (scope, call), cls = instance.postponed, instance.cls
    m.write(instance, BUILT, TRUE)
    m.constructing += 1
    m.detached(scope, lambda: initialize(m, instance, cls, call), muted=False)
    m.constructing -= 1
    module_moves.catch_up(m, instance, place_of(instance.slots[PENDING]))


def initialize(m: Machine, instance: Instance, cls: Class, call: Call) -> None:
    """Run the constructor."""
    if is_record(m, cls):
        _fill_record(m, instance, cls, call)
    elif type(constructor := find(m, cls, "__init__")) is Function:
        functions.invoke(m, constructor, call.with_args([instance, *call.args]))
    else:
        layers.initialize_base(m, instance, call)


def _is_class_variable(field: ast.AnnAssign) -> bool:
    head = field.annotation.value if isinstance(field.annotation, ast.Subscript) else field.annotation
    return "ClassVar" in (getattr(head, "id", ""), getattr(head, "attr", ""))


def _fill_record(m: Machine, instance: Instance, cls: Class, call: Call) -> None:
    declared = {name: (base, statement) for base, statement, name in fields(m, cls)}
    declared = {name: field for name, field in declared.items() if not _is_class_variable(field[1])}
    given = dict(zip(declared, call.args, strict=False)) | call.kwargs
    for name, (base, statement) in declared.items():
        value = given.get(name)
        if value is None and statement.value is not None and not (call.more_args or call.more_kwargs):
            default = statement.value
            value = m.within(base.scope, lambda: m.evaluate(default))  # noqa: B023
        m.write(instance, name, Symbolic(name=name) if value is None or value is UNKNOWN else value)
        instance.sites[name] = m.site(call.node)
    if instance.library == "typing.NamedTuple":
        m.write(instance, CONTENTS, Seq(tuple(instance.slots[name] for name in declared), kind="tuple"))
    annotated = {name: Alias(statement.annotation, base.scope) for name, (base, statement) in declared.items()}
    contracts.check_fields(m, instance, annotated, call)
    if type(hook := find(m, cls, "__post_init__")) is Function:
        functions.invoke(m, hook, Call(call.node, [instance], more_args=True))
