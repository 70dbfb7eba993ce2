"""Models layers from libraries whose code is not read: each is built on the CPU and moves with its owner."""

from devtypes._rules import guesses
from devtypes._rules.guesses import Assumption
from devtypes._static.domain import objects
from devtypes._static.domain.queries import array_of, place_of
from devtypes._static.domain.references import OPEN, Instance
from devtypes._static.domain.structures import UNKNOWN, Call, Value
from devtypes._static.domain.values import ARRAY_LIKE, TRUE, Array, Operand, Param, Symbolic
from devtypes._static.semantics import constraints
from devtypes._static.semantics.evaluator import Evaluator


def construct(ev: Evaluator, name: str, call: Call) -> Value | None:
    """Return the layer that the library function `name` builds, or None if nothing suggests that it builds one."""
    if not guesses.names_library_layer(name) or not ev.ctx.scope.source.mentions("torch"):
        return None
    if any(type(value) is Instance or type(value) is Array for value in call.values()):
        return None  # a wrapper is wherever what it wraps is
    is_placed = call.more_kwargs or any(map(guesses.names_placing_option, call.kwargs))
    place = None if is_placed else ev.ctx.default_place(call.node, "layer")
    layer = Instance(None, name, is_module=True)
    layer.slots[OPEN] = TRUE
    layer.slots["weight"] = Param(Array(place and place._replace(assumption=_assumption(name)), 1, grad="leaf"))
    return layer


def _assumption(name: str) -> Assumption:
    return Assumption(guesses.names_library_layer, f'"{name}" is a layer with weights, which does not move its input')


def is_layer(instance: Instance) -> bool:
    return instance.cls is None and guesses.names_library_layer(instance.library)


def _was_moved(part: Value, depth: int = 4) -> bool:
    if type(part) is not Symbolic or not depth:
        return False
    return part.moved or any(_was_moved(child, depth - 1) for child in (*part.children.values(), *part.slots.values()))


def forward(ev: Evaluator, layer: Instance, call: Call) -> Value:
    """Check a call of a layer from an unanalysed library for a device mismatch, and return a guess at its result.

    Only the first argument must be on the weights' device: later ones may be indices or lengths.
    """
    given = ev.state.present(call.first())
    if any(map(_was_moved, layer.slots.values())):
        return UNKNOWN  # the program places its parts one by one
    home = place_of(layer.slots.get("weight"))
    weights = [value.array for _, _, value in objects.registered(layer) if type(value) is Param]
    operands = [
        Operand(UNKNOWN, weight.at(weight.place._replace(assumption=_assumption(layer.library))), label="the layer")
        for weight in weights
        if weight.place is not None
    ]
    array = array_of(given)
    if array is not None and array.framework == "torch" and array.holds != "positions":
        if type(given) is Symbolic:
            given.note(ARRAY_LIKE)
        operands.append(Operand(given, array))
    anchor = constraints.constrain(ev.checker, operands, call.node) if operands else None
    place = place_of(anchor) if home is not None else place_of(array)
    return UNKNOWN if place is None or place.device.kind == "cpu" else Symbolic(Array(place, 0))
