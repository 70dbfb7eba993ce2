"""Creates abstract objects of the program's classes, and runs their constructors."""

import ast

from devtypes._source.syntax import last_name
from devtypes._static.context import Context, placement
from devtypes._static.context.escapes import unfollowed
from devtypes._static.domain.queries import contents, is_none, place_of
from devtypes._static.domain.references import BUILT, CONTENTS, OPEN, PENDING, Dict, Instance
from devtypes._static.domain.structures import UNKNOWN, Call, Seq, Value
from devtypes._static.domain.values import TRUE, Array, Class, DeviceValue, Function, Param, Place, Symbolic
from devtypes._static.eval import functions, inlining
from devtypes._static.eval.interpreter import Interpreter
from devtypes._static.models import layers
from devtypes._static.resolve.classes import fields, find, is_module, is_record, library_base, lineage
from devtypes._static.resolve.resolver import Resolver
from devtypes._static.semantics import contracts, module_moves
from devtypes._static.source import api_names


def allocate(resolver: Resolver, cls: Class) -> Instance:
    """Return a new abstract object of `cls` whose constructor has not yet run."""
    instance = Instance(cls, library_base(resolver, cls), is_module(resolver, cls))
    if instance.library and not instance.library.startswith(("torch.nn.Module", "typing.", "torch.utils.data.")):
        instance.slots[OPEN] = TRUE
    return instance


def instantiate(ev: Interpreter, cls: Class, call: Call) -> Value:
    """Evaluate a call of one of the program's classes, and return the new object."""
    if library_base(ev.resolver, cls) == "typing.TypedDict":
        return Dict.of(call.kwargs, bool(call.args) or call.more_kwargs)
    if find(ev.resolver, cls, "__new__") is not None or library_base(ev.resolver, cls).startswith(
        ("enum.", "torch.Tensor")
    ):
        return unfollowed(ev.ctx, call)
    instance = allocate(ev.resolver, cls)
    instance.built_with = tuple(call.values())
    is_part = ev.ctx.constructing or ev.ctx.scope.source is not ev.ctx.source
    if instance.is_module and is_part and _can_wait(ev, cls, call):
        instance.postponed = (ev.ctx.scope, call)
        instance.slots[PENDING] = Param(Array(_likely_home(ev.ctx, call), 1))
        return instance
    if inlining.skips_constructor(ev, cls, call):
        return unfollowed(ev.ctx, call)
    ev.called.add(cls.node)
    ev.ctx.constructing += instance.is_module
    initialize(ev, instance, cls, call)
    ev.ctx.constructing -= instance.is_module
    if instance.is_module and not ev.ctx.constructing:
        module_moves.set_origin_to_call(ev.ctx, instance, call.node)
    return instance


def _likely_home(ctx: Context, call: Call) -> Place | None:
    """Return the device on which an `nn.Module` is probably built, judged by its constructor's arguments alone."""
    devices = (part.place for value in call.values() for part in contents(value, 2) if type(part) is DeviceValue)
    given = next(filter(None, devices), None)
    if given is None and not is_none(named := call.kwargs.get("device")):
        return placement.destination(
            ctx, placement.device_of_argument(ctx, named or UNKNOWN, call.node), call.node, "given"
        )
    return ctx.place(given.device, call.node, "given") if given else ctx.default_place(call.node, "layer")


def _can_wait(ev: Interpreter, cls: Class, call: Call) -> bool:
    """Return whether a submodule's constructor can be postponed until the submodule is used.

    Most of a model's submodules are never looked into.
    """
    constructor = find(ev.resolver, cls, "__init__")
    if (
        type(constructor) is not Function
        or "default" in ev.ctx.settings.slots
        or contracts.signature(ev.resolver, constructor)
    ):
        return False
    return not inlining.decides_devices(ev, cls) and all(
        type(part) is not Instance and (type(part) is DeviceValue or place_of(part) is None)
        for value in call.values()
        for part in contents(value, 2)
    )


def complete(ev: Interpreter, instance: Instance) -> None:
    """Run the postponed constructor of a module, and then repeat on it the moves that were made in the meantime."""
    if instance.postponed is None or instance.cls is None or instance.is_built:
        return
    (scope, call), cls = instance.postponed, instance.cls
    ev.state.write(instance, BUILT, TRUE)
    ev.ctx.constructing += 1
    ev.ctx.detached(scope, lambda: initialize(ev, instance, cls, call), muted=False)
    ev.ctx.constructing -= 1
    module_moves.replay_move(ev, instance, place_of(instance.slots[PENDING]))


def initialize(ev: Interpreter, instance: Instance, cls: Class, call: Call) -> None:
    """Run the constructor of `cls` on `instance`: its own, a generated one, or that of its library base."""
    if is_record(ev.resolver, cls):
        _fill_record(ev, instance, cls, call)
    elif type(constructor := find(ev.resolver, cls, "__init__")) is Function:
        functions.invoke(ev, constructor, call.with_args([instance, *call.args]))
    else:
        layers.initialize_base(ev, instance, call)


def _is_class_variable(field: ast.AnnAssign) -> bool:
    head = field.annotation.value if isinstance(field.annotation, ast.Subscript) else field.annotation
    return "ClassVar" in (getattr(head, "id", ""), getattr(head, "attr", ""))


def _fill_record(ev: Interpreter, instance: Instance, cls: Class, call: Call) -> None:
    declared = {name: (base, statement) for base, statement, name in fields(ev.resolver, cls)}
    declared = {name: field for name, field in declared.items() if not _is_class_variable(field[1])}
    given = dict(zip(declared, call.args, strict=False)) | call.kwargs
    for name, (base, statement) in declared.items():
        value = given.get(name)
        if value is None and statement.value is not None and not (call.more_args or call.more_kwargs):
            default = statement.value
            value = ev.ctx.within(base.scope, lambda: ev.evaluate(default))  # noqa: B023
        if _is_converted(ev.resolver, cls, statement):
            value = None
        ev.state.write(instance, name, Symbolic(name=name) if value is None or value is UNKNOWN else value)
        instance.sites[name] = ev.ctx.site(call.node)
    if instance.library == "typing.NamedTuple":
        ev.state.write(instance, CONTENTS, Seq(tuple(instance.slots[name] for name in declared), kind="tuple"))
    for name in api_names.AFTER_CONSTRUCTOR:
        if type(hook := find(ev.resolver, cls, name)) is Function:
            functions.invoke(ev, hook, Call(call.node, [instance], more_args=True))
    contracts.check_fields(ev, instance, call)


def _is_converted(resolver: Resolver, cls: Class, field: ast.AnnAssign) -> bool:
    """Return whether a converter of attrs or a validator of pydantic may replace what a field is given."""
    if any(keyword.arg == "converter" for keyword in getattr(field.value, "keywords", ())):
        return True
    if any(api_names.is_validator(last_name(node)) for node in ast.walk(field.annotation)):
        return True
    bodies = (base.node.body for base in lineage(resolver, cls) if type(base) is Class)
    decorators = (node for body in bodies for part in body for node in getattr(part, "decorator_list", ()))
    for decorator in decorators:
        if type(decorator) is ast.Call and api_names.is_validator(last_name(decorator.func)):
            named = {getattr(argument, "value", "*") for argument in decorator.args}
            if not named or not named.isdisjoint(("*", last_name(field.target))):
                return True
    return False
