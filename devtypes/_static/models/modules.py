"""Models the attributes and methods that an `nn.Module`, or an object of a class with a stub, has from its library."""

import ast
import re
from collections.abc import Callable

from devtypes._core import private_names
from devtypes._ops import Exemption
from devtypes._rules.phrases import excerpt
from devtypes._static.checks.checker import Checker
from devtypes._static.context import Context
from devtypes._static.context.escapes import unfollowed
from devtypes._static.domain import objects
from devtypes._static.domain.devices import CHOSEN
from devtypes._static.domain.joins import blend
from devtypes._static.domain.queries import alternatives, array_of, is_none, place_of
from devtypes._static.domain.references import CONTENTS, HOME, MODE, OPEN, Dict, Instance, Method
from devtypes._static.domain.state import State
from devtypes._static.domain.structures import TEXT, UNKNOWN, Call, Choice, Seq, Test, Value
from devtypes._static.domain.values import FALSE, TRUE, Array, Const, DeviceValue, Operand, Param, Place, Symbolic
from devtypes._static.models import containers, layers, unread
from devtypes._static.semantics import constraints, module_moves, operations, subscripts, symbols, transfers
from devtypes._static.semantics.evaluator import Evaluator

_Handler = Callable[[Evaluator, Instance, Call], Value]
_MOVES = ("to", "cuda", "cpu", "to_empty", "type")
_OTHER_WEIGHTS = re.compile(r"bias|running_(mean|var)|(weight|bias)_[ih]h(_l\d+)?")
_RETURN_SELF = ("train", "eval", "float", "half", "double", "bfloat16", "requires_grad_", "apply", "share_memory")
_TRAINING = Test(("training",))
_CONTAINER_METHODS = ("append", "extend", "insert", "items", "values", "keys", "update", "pop")


def attribute(ev: Evaluator, instance: Instance, name: str, node: ast.AST) -> Value | None:
    """Return the attribute that `instance` has from a library class, or None if it is not known to have one."""
    if not instance.library:
        return None
    modelled = _of_module(ev, instance, name) if instance.is_module else _of_other_object(ev, instance, name, node)
    if modelled is not None:
        return modelled
    rules = ev.rules.lookup(f"{instance.library}.{name}") if "." in instance.library else ()
    if rules and "property" in rules[0].traits:
        return operations.apply(ev.checker, rules, Call(node, [instance]), _own(ev.ctx, instance, node))
    return Method(instance, name) if rules else None


def _of_module(ev: Evaluator, module: Instance, name: str) -> Value | None:
    """Return an attribute that is modelled for every `nn.Module`, or None."""
    is_method = name in _METHODS or name in _MOVES or name in _RETURN_SELF or name == "forward"
    if is_method or (name in _CONTAINER_METHODS and CONTENTS in module.slots):
        return Method(module, name)
    if name == "training":
        return _mode(ev.ctx, module)
    if name == "device" and OPEN in module.slots:
        return DeviceValue(place_of(objects.representative_array(ev.state, module)))
    if _OTHER_WEIGHTS.fullmatch(name) and type(module.slots.get("weight")) is Param:
        return module.slots["weight"]
    children = module.slots.get(CONTENTS)
    return children.slots.get(name) if type(children) is Dict else None


def _of_other_object(ev: Evaluator, instance: Instance, name: str, node: ast.AST) -> Value | None:
    """Return a modelled attribute of an optimizer or a distribution, or None."""
    if not instance.library.startswith(("torch.optim.", "torch.distributions.")):
        return None
    if name in ("state", "param_groups") and "state" in instance.sites:
        ev.state.write(instance, ("state",), None)  # the program looks after the state itself
    if name == "param_groups" and instance.cls is not None and instance.library.startswith("torch.optim."):
        weights = Param(Array(ev.ctx.place(CHOSEN, node, "parameter"), 1, grad="leaf"))
        return Seq((Dict.of({"params": Seq((weights,), False)}, is_open=True),), False)
    if name == "param_groups" and CONTENTS in instance.slots:
        return Seq((Dict.of({"params": instance.slots[CONTENTS]}, is_open=True),), False)
    return Method(instance, name) if instance.cls is None else None


def method(ev: Evaluator, instance: Instance, name: str, call: Call) -> Value:
    if name == "__init__":
        layers.initialize_base(ev, instance, call)
        return UNKNOWN
    if instance.is_module:
        if name in _MOVES:
            changes, place = transfers.target(ev, name, call)
            if changes:
                _note_move(ev, instance, place)
                module_moves.move(ev, instance, place, call.node)
                if place is not None:
                    ev.evidence.note_model_on(place)
            return instance
        if name in ("train", "eval"):
            _set_mode(ev.state, instance, FALSE if name == "eval" else call.get(0, "mode") or TRUE)
        if name in _RETURN_SELF:
            return instance
        if name in _METHODS:
            return _METHODS[name](ev, instance, call)
        if name in _CONTAINER_METHODS and CONTENTS in instance.slots:
            call = call.with_args([objects.kept(instance, value) for value in call.args])
            return containers.method(ev, instance.slots[CONTENTS], name, call)
        if name in ("forward", "__call__"):
            return _forward(ev, instance, call)
    rules = ev.rules.lookup(f"{instance.library}.{name}") if "." in instance.library else ()
    if not rules:
        return symbols.call(ev.checker, UNKNOWN, call)
    return operations.apply(
        ev.checker, rules, call.with_args([instance, *call.args]), _own(ev.ctx, instance, call.node)
    )


def _note_move(ev: Evaluator, module: Instance, place: Place | None) -> None:
    """Record that the program moves a module, and which of its layers have been built by then."""
    if place is not None and place.device.kind == "cpu":
        return
    ev.evidence.calls.moves_module = True
    for weights in objects.parameters(module).members:
        if (origin := weights.array.place) is not None and origin.how == "layer":
            ev.evidence.built_early.add(origin.site.node)


def _set_mode(state: State, module: Instance, mode: Value) -> None:
    for part in (module, *(value for _, _, value in objects.registered(module))):
        if type(part) is Instance and part.cls is not None:
            state.write(part, MODE, mode)


def _mode(ctx: Context, module: Instance) -> Value:
    """Return the abstract value of a module's `training` flag.

    A module begins in training mode. The user of one that the analysis made up chooses a mode for all its parts.
    """
    home = place_of(module.slots.get(HOME))
    if MODE in module.slots and (type(mode := module.slots[MODE]) is not Const or OPEN not in module.slots):
        return mode
    is_open = OPEN in module.slots or ctx.constructing or (home is not None and home.device.kind == "own")
    return _TRAINING if is_open else TRUE


def _own(ctx: Context, instance: Instance, node: ast.AST) -> Operand | None:
    """Return the array that gives a library object its device, such as a layer's weight, or None.

    It is what `Device["self"]` means in the stub of the object's method.
    """
    weight = instance.slots.get("weight")
    array = (
        array_of(weight)
        if instance.library.startswith("torch.nn.")
        else objects.representative_array(ctx.state, instance)
    )
    called = getattr(node, "func", None)
    is_named = isinstance(called, (ast.Name, ast.Attribute))
    label = f'"{excerpt(ctx.site(called))}"' if called and is_named else "a layer"
    return None if array is None else Operand(UNKNOWN, array, label=label)


def _forward(ev: Evaluator, instance: Instance, call: Call) -> Value:
    library = instance.library
    if library == layers.SEQUENTIAL:
        return _in_sequence(ev, instance, call)
    if library == "torch.nn.Identity":
        return call.first("input")
    if library in layers.WRAPPERS:
        return unfollowed(ev.ctx, call)  # these put their inputs on the right GPU themselves
    rules = ev.rules.lookup(f"{library}.forward") if "." in library else ()
    if not rules:
        return (
            unread.forward(ev, instance, call) if unread.is_layer(instance) else symbols.call(ev.checker, UNKNOWN, call)
        )
    for key in ("weight", "pos_weight") if "pos_weight" in instance.buffers else ():
        _check_loss_weight(ev.checker, instance.slots.get(key, UNKNOWN), call)
    own = None if "pos_weight" in instance.buffers else _own(ev.ctx, instance, call.node)
    return operations.apply(ev.checker, rules, call.with_args([instance, *call.args]), own)


def _check_loss_weight(checker: Checker, weight: Value, call: Call) -> Value:
    weight = checker.state.present(weight)
    if type(weight) is Choice:
        return checker.ctx.spread(weight, lambda side: _check_loss_weight(checker, side, call))
    scores, held = (
        constraints.operand(checker.state, checker.state.present(call.first("input"))),
        constraints.operand(checker.state, weight, Exemption.CPU_SCALAR),
    )
    if scores is not None and held is not None and not is_none(weight):
        if type(scores.value) is Symbolic:
            scores.value.note(2)
        held.label = "the weight of the loss"
        constraints.constrain(checker, [scores, held], call.node)
    return UNKNOWN


def _in_sequence(ev: Evaluator, instance: Instance, call: Call) -> Value:
    children = instance.slots.get(CONTENTS)
    steps = list(children.items.values) if type(children) is Seq else [UNKNOWN]
    named = [value for key, value in instance.slots.items() if key in instance.sites]
    steps += [value for value in named if any(type(o) is Instance and o.is_module for o in alternatives(value))]
    value = call.first("input")
    for step in steps:
        value = ev.call(step, Call(call.node, [value]))
    return value


def _register(ev: Evaluator, instance: Instance, call: Call, is_buffer: bool = False) -> Value:
    key = subscripts.dictionary_key(call.first("name"))
    value = call.get(1, "tensor" if is_buffer else "module") or call.kwargs.get("param") or UNKNOWN
    if is_buffer:
        instance.buffers.add(key)
    if isinstance(key, tuple) and key in instance.slots:
        value = blend((instance.slots[key], value))
    return ev.set_attribute(instance, key, value, call.node)


def _load_state(ev: Evaluator, instance: Instance, call: Call) -> Value:
    if "assign" in call.kwargs:
        module_moves.move(ev, instance, None, call.node)
    return UNKNOWN


def _apply(ev: Evaluator, instance: Instance, call: Call) -> Value:
    mover = call.first("fn")
    if not (type(mover) is Method and type(mover.receiver) is DeviceValue):
        module_moves.move(ev, instance, None, call.node)
    return instance


def _buffers(state: State, instance: Instance) -> Value:
    held = [value for owner, key, value in objects.registered(instance) if key in owner.buffers]
    home = instance.slots.get(HOME)
    return blend(held) if held else Array(home.place if type(home) is DeviceValue else None)


def _iterator_of(value: Value, named: bool = False) -> Value:
    return Seq((Seq((TEXT, value), kind="tuple") if named else value,), False, "iterator")


def _children(instance: Instance) -> Value:
    """Return one value that stands for any of a module's direct submodules."""
    found = [value for owner, _, value in objects.registered(instance) if owner is instance and type(value) is Instance]
    return blend(found)


_METHODS: dict[str, _Handler] = {
    "register_buffer": lambda ev, instance, call: _register(ev, instance, call, is_buffer=True),
    "register_parameter": _register,
    "add_module": _register,
    "register_module": _register,
    "parameters": lambda ev, instance, call: _iterator_of(objects.parameters(instance)),
    "named_parameters": lambda ev, instance, call: _iterator_of(objects.parameters(instance), named=True),
    "buffers": lambda ev, instance, call: _iterator_of(_buffers(ev.state, instance)),
    "named_buffers": lambda ev, instance, call: _iterator_of(_buffers(ev.state, instance), named=True),
    "children": lambda ev, instance, call: _iterator_of(_children(instance)),
    "modules": lambda ev, instance, call: _iterator_of(UNKNOWN),
    "named_modules": lambda ev, instance, call: _iterator_of(UNKNOWN, named=True),
    "state_dict": lambda ev, instance, call: Dict({("key", ""): Array(objects.parameters(instance).array.place, 1)}),
    "load_state_dict": _load_state,
    "zero_grad": lambda ev, instance, call: UNKNOWN,
    private_names.MODULE_APPLY: _apply,
}
