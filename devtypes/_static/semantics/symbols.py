"""Evaluates attributes, elements and calls of values whose type is not known, such as unannotated parameters."""

import ast
from collections.abc import Hashable

from devtypes._rules import guesses
from devtypes._rules.guesses import Assumption
from devtypes._static.checks.checker import Checker
from devtypes._static.context import Context
from devtypes._static.context.escapes import unfollowed
from devtypes._static.domain import objects
from devtypes._static.domain.devices import CHOSEN, CPU
from devtypes._static.domain.queries import contents, place_of, string
from devtypes._static.domain.references import External, Instance
from devtypes._static.domain.state import State
from devtypes._static.domain.structures import UNKNOWN, Call, Value
from devtypes._static.domain.values import ARRAY_LIKE, NOT_TORCH, Array, Operand, Place, Symbolic
from devtypes._static.semantics import constraints

_FOLLOWS_INPUT = Assumption(
    guesses.MODEL_KEEPS_DEVICE, "a call that is not followed gives its result on the device of its input"
)
_KEEPS_INPUT = Assumption(guesses.MODEL_KEEPS_DEVICE, "the model does not move its input")
_CALLERS_MODELS = {
    "declared model": Assumption(guesses.DECLARED_MODEL, "the caller's model can be on any device, and stays there"),
    "model": Assumption(guesses.USED_AS_MODEL, "this calls a model, which its caller can have put on any device"),
}


def _part(whole: Symbolic, key: tuple[str, Hashable], name: str, rank: int, is_slice: bool) -> Symbolic:
    # What hangs off a tensor, such as its metadata, can be anywhere.
    place = whole.array.place if is_slice or whole.evidence <= 0 or name == "data" or key[0] == "item" else None
    part = whole.children.get(key)
    if type(part) is not Symbolic or part.array.place is not place:
        part = whole.children[key] = Symbolic(place and Array(place, rank), name, (whole,) if is_slice else ())
        part.is_entry = is_slice
        part.depth = whole.depth + (key[0] == "field" and (name != "data" or whole.evidence <= 0))
        if key[0] == "item" and (declared := whole.declared) and declared.hint.kind in ("sequence", "mapping"):
            part.declared = declared._replace(hint=declared.hint.inner[0])
        if whole.evidence == NOT_TORCH and (is_slice or key[0] == "item"):
            part.evidence = NOT_TORCH
    return part


def field(whole: Symbolic, name: str) -> Symbolic:
    """Return the abstract value of the attribute `name` of a value of unknown type."""
    return _part(whole, ("field", name), name, 1, is_slice=False)


def item(whole: Symbolic, key: Hashable, name: str = "") -> Symbolic:
    """Return the abstract value of `whole[key]`: a member of a container, or a row if `whole`
    turns out to be a tensor.
    """
    is_row = not isinstance(key, str)
    name = key if isinstance(key, str) else name
    place = whole.array.place
    is_batch = place is not None and (place.how == "batch" or guesses.names_batch(whole.name)) and not whole.certainty
    rank = max(whole.array.rank - 1, 0) if is_row and not is_batch else 1
    part = _part(whole, ("item", key), name, rank, is_slice=is_row)
    if place is not None and guesses.names_tensor(name) and (is_batch or not is_row):
        part.note(ARRAY_LIKE)
    return part


def member(sequence: Symbolic) -> Symbolic:
    """Return the abstract value of an element of a sequence of tensors, such as the one that `torch.cat` takes."""
    return _part(sequence, ("item", ("member",)), "", sequence.array.rank, is_slice=True)


def is_coerced(state: State, value: Value) -> bool:
    """Return whether `value` is an argument being converted after a failed tensor test.

    An example is `x` in `if not torch.is_tensor(x): x = torch.tensor(x)`. The analysis still models it as the caller's
    tensor there.
    """
    if type(value) is not Symbolic or not value.type_tested or value.array.place is None:
        return False
    return bool(value.parents) or state.known(("tensor", value)) is False


def element(ctx: Context, whole: Symbolic, node: ast.AST) -> Value:
    """Return the element that iterating over a value of unknown type yields. For a data loader, that is a batch."""
    if whole.array.place is not None and guesses.names_loader(whole.name):
        return batch(ctx, node, sure=False)
    return item(whole, None)


def batch(ctx: Context, node: ast.AST, sure: bool) -> Symbolic:
    """Return an abstract DataLoader batch of unknown structure, on the CPU.

    Unless `sure` is set, it is trusted to be on the CPU only once the program moves part of it.
    """
    value = Symbolic()
    value.slots["array"] = Array(ctx.place(CPU, node, "batch")._replace(loader=None if sure else value), 1)
    return value


def _placed(state: State, arguments: Call) -> list[Operand]:
    return [
        operand
        for value in arguments.values()
        for part in contents(state.present(value), 1)
        if (operand := constraints.operand(state, part)) is not None and operand.array.place is not None
    ]


def device_of_input(state: State, arguments: Call) -> Place | None:
    """Return the GPU of the first argument that is on one, as a guess at where an unfollowed call's result is."""
    places = (operand.array.place for operand in _placed(state, arguments))
    return _guessed(next((place for place in places if place and place.device.kind != "cpu"), None), _FOLLOWS_INPUT)


def call(checker: Checker, callee: Value, arguments: Call) -> Value:
    """Check a call of something unknown, and return a guess at its result.

    A model, or a part of one, is taken to give its result on the device of its input.
    """
    home, operands = place_of(callee), _placed(checker.state, arguments)
    name = callee.name if type(callee) is Symbolic else ""
    role = callee.role if type(callee) is Symbolic else ""
    if role == "layer class":
        unfollowed(checker.ctx, arguments)
        layer = Symbolic()
        layer.role = "layer"
        return layer
    if role in ("model", "declared model") and type(given := arguments.get(0)) is Symbolic:
        given.is_model_input = True
    if role in _CALLERS_MODELS and home is not None and home.how == "parameter":
        _check_callers_model(checker, home._replace(device=CHOSEN, assumption=_CALLERS_MODELS[role]), arguments)
    if guesses.names_mover(name):
        _note_sent_on(checker, operands)
    if guesses.names_criterion(name) and len(arguments.args) == 2:
        _check_loss_arguments(checker, name, operands, arguments)
    moved_to = None
    if type(callee) is Symbolic and home is not None and home.how == "move" and home.device.kind != "cpu":
        if callee.moved:
            moved_to = home
            _check_model_input(checker, home, operands, arguments)
            if role == "layer":
                _check_further_inputs(checker, home, operands[1:], arguments.node)
        _check_added_layers(checker, callee, home, arguments.node)
    if "return_tensors" in arguments.kwargs:
        return _encoded(checker.ctx, name, arguments)

    unfollowed(checker.ctx, arguments)
    if home is None and not _inside_module(checker.ctx):
        return UNKNOWN
    place = moved_to or _gpu_of_input(operands, home, name)
    if place is None:
        return UNKNOWN
    if place.device.kind == "caller" and guesses.names_model(name):
        place = place._replace(device=CHOSEN)
    return Symbolic(Array(_guessed(place, _FOLLOWS_INPUT), 0))


def _check_loss_arguments(checker: Checker, name: str, operands: list[Operand], arguments: Call) -> None:
    """Report the two arguments of what looks like a loss function if they are on different devices."""
    pair = [operand for operand in operands if operand.value in arguments.args]
    if len(pair) != 2:
        return
    combines = Assumption(guesses.names_criterion, f'"{name}" combines its arguments')
    for operand in pair:
        operand.array = operand.array.at(_guessed(operand.array.place, combines))
        if type(operand.value) is Symbolic:
            operand.value.note(ARRAY_LIKE)
    constraints.constrain(checker, pair, arguments.node)


def _check_model_input(checker: Checker, home: Place, operands: list[Operand], arguments: Call) -> None:
    """Report the first argument of a model that was moved to `home` if it is on another device."""
    if not operands or not arguments.args or operands[0].value is not arguments.args[0]:
        return
    first, place = operands[0], operands[0].array.place
    # What is left on the CPU beside arguments that were moved is more likely no tensor than forgotten.
    is_alone = not any(type(value) is Symbolic and value.moved for value in arguments.values())
    if type(first.value) is Symbolic and is_alone and place and place.how == "batch":
        first.value.note(ARRAY_LIKE)
    if first.array.holds != "positions":  # an index may stay on the CPU
        model = Operand(UNKNOWN, Array(_guessed(home, _KEEPS_INPUT), 1), label="the model")
        constraints.constrain(checker, [model, first], arguments.node)


def _check_further_inputs(checker: Checker, home: Place, operands: list[Operand], node: ast.AST) -> None:
    """Report a `torch.nn` layer's later arguments, such as a recurrent state, that are not on its device `home`."""
    for operand in operands:
        if type(operand.value) is Array and operand.array.framework == "torch" and operand.array.rank:
            layer = Operand(UNKNOWN, Array(_guessed(home, _KEEPS_INPUT), 1), label="the layer")
            constraints.constrain(checker, [layer, operand], node)


def _check_callers_model(checker: Checker, home: Place, arguments: Call) -> None:
    """Report a tensor that the code puts on a device of its own choosing and passes to the caller's model on `home`."""
    given = checker.state.present(arguments.first())
    if type(given) is not Array or given.framework != "torch" or given.place is None or given.holds == "positions":
        return
    origin = given.place.previous if given.place.how == "move" else given.place
    if origin is not None and origin.how in ("default", "literal", "given"):
        model = Operand(UNKNOWN, Array(home, 1), label="the model")
        constraints.constrain(checker, [model, Operand(given, given)], arguments.node)


def _note_sent_on(checker: Checker, operands: list[Operand]) -> None:
    """Record which of `operands` were computed from a parameter before being passed to code that moves them."""
    for operand in operands:
        is_computed = operand.value not in checker.ctx.scope.arguments.values()
        if is_computed and operand.array.place is not None and operand.array.place.root is not None:
            checker.evidence.sent_on.add(operand.array.place.root)


def _check_added_layers(checker: Checker, model: Symbolic, home: Place, node: ast.AST) -> None:
    """Report a layer that was put into a model after its move to `home`, and is on another device."""
    for part in model.slots.values():
        if type(part) is Instance and part.is_module:
            rest = Operand(UNKNOWN, Array(home, 1), label="the rest of the model")
            constraints.constrain(checker, [rest, Operand(UNKNOWN, objects.parameters(part).array)], node)


def _gpu_of_input(operands: list[Operand], home: Place | None, name: str) -> Place | None:
    """Return the GPU of the first argument that is a tensor, or that a model called `name` may take for one."""
    is_model = home is None or home.device.kind != "caller" or guesses.names_model(name)
    for operand in operands:
        place = operand.array.place
        counts = not operand.doubts or (is_model and place != home)
        if counts and place is not None and place.device.kind != "cpu":
            return place
    return None


def _guessed(place: Place | None, assumption: Assumption) -> Place | None:
    return place if place is None or place.assumption else place._replace(assumption=assumption)


def _encoded(ctx: Context, name: str, arguments: Call) -> Value:
    """Return the result of a call with `return_tensors="pt"`: tensors on the default device if it is a tokenizer's.

    A processor of images may follow its input, so its result is unknown.
    """
    is_torch = string(arguments.kwargs["return_tensors"]) == "pt"
    if not is_torch or not guesses.names_tokenizer(name) or "device" in arguments.kwargs:
        return UNKNOWN
    place = ctx.default_place(arguments.node)
    assumption = Assumption(guesses.names_tokenizer, f'"{name}" is a tokenizer, whose tensors are on the CPU')
    return Symbolic(Array(_guessed(place, assumption), 1))


def _inside_module(ctx: Context) -> bool:
    """Return whether a method of a module is running, or one of an autograd Function, which often calls a kernel."""
    cls = ctx.scope.function.owner if ctx.scope.function else None
    bases = (cls.lineage or []) if cls else []
    if any(type(base) is External and base.name.endswith("autograd.Function") for base in bases):
        return True
    owner = next(iter(ctx.scope.arguments.values()), None)
    return type(owner) is Instance and owner.is_module
