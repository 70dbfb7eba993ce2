"""Evaluates the methods that move a tensor: `.to()`, `.cuda()`, `.cpu()`, `.type()`, `.type_as()` and the like."""

import ast

from devtypes._core.spellings import MOVE_METHODS
from devtypes._ops import RuleBook
from devtypes._rules import guesses
from devtypes._source.syntax import last_name
from devtypes._static.checks import hardcoded, sync
from devtypes._static.context import guards, placement
from devtypes._static.context.escapes import escape
from devtypes._static.domain.devices import CPU
from devtypes._static.domain.queries import is_none, is_tensor, place_of, string
from devtypes._static.domain.references import External, Instance
from devtypes._static.domain.structures import DTYPE, UNKNOWN, Call, Value
from devtypes._static.domain.values import FALSE, TENSOR, Array, Const, DeviceValue, Param, Place, Symbolic
from devtypes._static.resolve import annotations
from devtypes._static.semantics import operations
from devtypes._static.semantics.evaluator import Evaluator
from devtypes._static.source import api_names


def is_move(rules: RuleBook, method: str) -> bool:
    overloads = rules.lookup(f"torch.Tensor.{method}")
    return bool(overloads) and ("moves" in overloads[0].traits or method in MOVE_METHODS)


def target(ev: Evaluator, name: str, call: Call) -> tuple[bool, Place | None]:
    """Return whether a call of the move method `name` may change the device, and the new device if it is known."""
    node = call.node
    if name in ("cpu", "cuda"):
        _check_gpu_index(ev, call)
        index = call.get(0, "device")
        named = ev.ctx.place(CPU, node, "literal") if name == "cpu" else placement.indexed(ev.ctx, index, node)
        return True, placement.destination(ev.ctx, named, node, "move")

    given = call.kwargs.get("device") or call.get(0, "other" if name == "type_as" else "dtype")
    if given is None:
        return call.more_args or call.more_kwargs, None
    given = ev.state.present(given)
    if type(given) is DeviceValue and given.part == "index":
        _check_gpu_index(ev, call)
    if name == "type":
        if (text := string(given)) is not None:
            given = placement.legacy_place(ev.ctx, text, node) or UNKNOWN
        if _may_be_tensor_type(given, call):
            return True, None
    if is_none(given) or _is_dtype(given, call):
        return False, None
    return True, placement.destination(ev.ctx, _named_by(ev, name, given, call), node, "move")


def _named_by(ev: Evaluator, name: str, given: Value, call: Call) -> Place | None:
    """Return the device that a move's argument names, or that it is on if it is a tensor. None is unknown."""
    if type(given) is Array and given.framework not in ("torch", None):
        return None  # an error on any device
    is_other_tensor = name == "type_as" or (isinstance(given, (Array, Param, Symbolic)) and not _is_device_name(given))
    if "device" in call.kwargs or not is_other_tensor:
        return placement.device_of_argument(ev.ctx, given, call.node)
    may_be_dtype = name != "type_as" and type(given) is Symbolic and given.certainty <= 0
    return None if may_be_dtype else place_of(given)


def _check_gpu_index(ev: Evaluator, call: Call) -> None:
    """Report `.cuda(x.get_device())` when `x` can be on the CPU. It follows `x` to any GPU, but fails on the CPU."""
    written = call.node.args[0] if isinstance(call.node, ast.Call) and call.node.args else None
    source = written.func if isinstance(written, ast.Call) else written
    place = place_of(ev.state.present(call.first()))
    if not isinstance(source, ast.Attribute) or source.attr not in ("get_device", "device") or place is None:
        return
    is_guarded = any(test.about_device for test in ev.state.tests) or guards.on_cpu(ev.state, place) is False
    if place.device.is_free and not is_guarded and is_tensor(ev.evaluate(source.value)):
        hardcoded.report_gpu_index(ev.checker, place, source.value, call.node)


def _is_device_name(value: Value) -> bool:
    return type(value) is Symbolic and guesses.names_device(value.name)


def _may_be_tensor_type(value: Value, call: Call) -> bool:
    """Return whether the argument of `.type()` may be a legacy tensor type, which would move the tensor.

    Old code keeps `torch.cuda.FloatTensor` in a variable that it calls a dtype.
    """
    is_variable = isinstance(call.node, ast.Call) and any(type(argument) is ast.Name for argument in call.node.args[:1])
    return type(value) is Symbolic or value is UNKNOWN or (value is DTYPE and is_variable)


def _is_dtype(value: Value, call: Call) -> bool:
    if value is DTYPE or (type(value) is External and value.name.startswith("torch.")):
        return True
    if "device" in call.kwargs or isinstance(value, (DeviceValue, Array)):
        return False
    if not call.args:
        return True
    written = call.node.args[0] if isinstance(call.node, ast.Call) and call.node.args else None
    return guesses.names_dtype(last_name(written))


def move(ev: Evaluator, receiver: Value, array: Array, name: str, call: Call) -> Value:
    """Return the result of calling the move method `name` on `receiver`, whose device is that of `array`."""
    if name == "type" and not call.args and not call.kwargs:
        return DeviceValue(array.place, "tensor type")
    if name in MOVE_METHODS:  # No stub can say what these do, as an argument may be a device, a tensor or a dtype.
        changes, place = target(ev, name, call)
    else:
        rules = ev.rules.lookup(f"torch.Tensor.{name}")
        stated = operations.apply(ev.checker, rules, call.with_args([receiver, *call.args]))
        changes, place = True, placement.destination(ev.ctx, place_of(stated), call.node, "move")

    old, is_copy = array.place, False
    if not changes:
        place = old
    elif place is not None:
        _record_move(ev, receiver, old, place, call)
        place = place._replace(previous=old and old._replace(previous=None))
        is_copy = bool(array.grad) and old is not None and old.device.kind == "cpu" and place.device.kind != "cpu"
    moved = Array(place, array.rank, array.exact, array.framework, "copy" if is_copy else "", array.holds)
    if type(receiver) is Symbolic and receiver.certainty != TENSOR:
        return _moved_unknown(ev, receiver, moved, changes)
    return moved


def _record_move(ev: Evaluator, receiver: Value, old: Place | None, place: Place, call: Call) -> None:
    """Record a tensor's move from device `old` to `place` for later checks, and check it for a blocking copy."""
    if old is not None and place.device.kind != "cpu":
        if old.loader is not None:
            old.loader.moved = True
        is_computed = receiver not in ev.ctx.scope.arguments.values()
        if is_computed and old.root and place.root is not old.root and not _is_in_move_method(ev):
            ev.evidence.sent_on.add(old.root)
    non_blocking = call.kwargs.get("non_blocking", FALSE)
    if type(non_blocking) is Const and not non_blocking.value and not call.more_kwargs:
        sync.check_copy(ev.checker, receiver, place, call.node)


def _is_in_move_method(ev: Evaluator) -> bool:
    """Return whether a user-defined move method such as `to()` is on the call stack.

    The tensors that it moves can start on any device.
    """
    running = (frame.scope.function for frame in ev.ctx.frames)
    return any(function and function.owner and api_names.is_move(function.name) for function in running)


def _moved_unknown(ev: Evaluator, receiver: Symbolic, moved: Array, changes: bool) -> Symbolic:
    """Return the result of moving a value that may be a model or a batch, and not a tensor."""
    if changes:
        for key, part in list(receiver.slots.items()):
            if type(part) is Instance:
                escape(ev.ctx, part)
            elif type(part) is Array and key != "array":
                ev.state.write(receiver, key, part.at(None))  # A container takes its fields along.
        receiver.is_sent |= moved.place is not None and moved.place.device.kind != "cpu"
        if moved.place is not None and guesses.names_model(receiver.name):
            ev.evidence.note_model_on(moved.place)
    result = Symbolic(moved, receiver.name, (receiver,))
    result.evidence, result.moved = max(receiver.certainty, 0), changes
    result.role = receiver.role
    if ev.resolver.reads_devtypes and receiver.declared and annotations.is_module(ev.resolver, receiver.declared.hint):
        ev.state.write(receiver, "array", moved)  # A module moves in place.
        result.declared = receiver.declared
    return result
