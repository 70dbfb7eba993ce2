"""Applies a stub's device rule to a call: checks the operands, and works out the device and rank of the result."""

import ast
from collections.abc import Iterator, Sequence

from devtypes._ops import Exemption, Parameter, Result, Role, Rule
from devtypes._static.checks import host_only, mismatch, proofs, sync
from devtypes._static.checks.checker import Checker
from devtypes._static.context import Context, placement
from devtypes._static.domain import ranks
from devtypes._static.domain.devices import ANY_INDEX, CPU, FIRST, parse_literal
from devtypes._static.domain.queries import array_of, contents, is_none, is_tensor, place_of
from devtypes._static.domain.references import Dict
from devtypes._static.domain.state import State
from devtypes._static.domain.structures import NUMBER, UNKNOWN, Call, Choice, Seq, Value
from devtypes._static.domain.values import (
    NOT_TORCH,
    NOWHERE,
    TENSOR,
    Array,
    Const,
    DeviceValue,
    Holds,
    Operand,
    Param,
    Place,
    Symbolic,
)
from devtypes._static.semantics import constraints, overloads, symbols

_SIZES = frozenset({"size", "shape", "start", "end", "n"})
_HOLDS: dict[str, Holds] = {
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge", "bool", "isnan", "isinf", "isfinite", "isin"), "mask"),
    **dict.fromkeys(("logical_and", "logical_or", "logical_not", "logical_xor"), "mask"),
    **dict.fromkeys(("arange", "randperm", "long", "argsort", "argmax", "argmin", "nonzero"), "positions"),
}
_NUMERIC = frozenset({"item", "numel", "dim", "ndimension", "nelement", "element_size"})
# python_arg_parser.cpp should_allow_numbers_as_tensors: these take a number wherever they take a tensor.
_TAKE_NUMBERS = frozenset(
    f"torch.{name}"
    for name in ("add", "sub", "subtract", "mul", "multiply", "div", "divide", "true_divide", "floor_divide")
)


def apply(checker: Checker, rules: Sequence[Rule], call: Call, own: Operand | None = None) -> Value:
    """Check a call against the first of `rules` that fits it, and return its result.

    `own` is the operand that `Device["self"]` stands for.
    """
    for rule in rules:
        arguments = overloads.bind(rule, rules, call)
        if arguments is not None:
            break
    else:
        if checker.ctx.attempt is not None and _passes_array(call):
            checker.ctx.note_unknown(call.node, "no stub has a rule for this call")
        return UNKNOWN
    groups: dict[str, list[Operand]] = {"self": [own]} if own is not None else {}
    for parameter, value in arguments:
        if parameter.role is not Role.ARRAY or parameter.device is None:
            if type(value) is Symbolic and parameter.name in _SIZES and value.certainty < TENSOR:
                _note_size(value)
            continue
        if parameter.device == "cpu" and rule.name.startswith("torch.") and type(checker.state.present(value)) is Seq:
            continue  # torch reads the members of a list as numbers
        for item in _given_arrays(checker.state, parameter, value):
            if type(item) is Choice:
                return checker.ctx.spread(item, lambda side: apply(checker, rules, _with(call, item, side), own))  # noqa: B023
            if type(item) is Symbolic and _demands_tensor(rule, rules, parameter, call):
                item.note(TENSOR)
            if (operand := constraints.operand(checker.state, item, parameter.exemption)) is not None:
                groups.setdefault(parameter.device, []).append(operand)
    return _outcome(checker, rule, call, arguments, groups)


def _passes_array(call: Call) -> bool:
    return any(array_of(part) for value in call.values() for part in contents(value))


def _given_arrays(state: State, parameter: Parameter, value: Value) -> Iterator[Value]:
    """Yield the values that an argument gives as arrays: itself, or its elements if it is a sequence."""
    if parameter.many and not parameter.variadic and type(sequence := state.present(value)) is Symbolic:
        value = symbols.member(sequence)
    return _flattened(state, value)


def _with(call: Call, choice: Choice, side: Value) -> Call:
    """Return the call with `side` in the place of the argument `choice`."""

    def replaced(value: Value) -> Value:
        if type(value) is Seq:
            return Seq(tuple(map(replaced, value.items.values)), value.items.exact, value.kind)
        while type(value) is Choice and value is not choice and (is_none(value.then) or is_none(value.otherwise)):
            value = value.otherwise if is_none(value.then) else value.then
        return side if value is choice or (side is UNKNOWN and type(value) is Choice) else value

    kwargs = {name: replaced(value) for name, value in call.kwargs.items()}
    return Call(call.node, [replaced(value) for value in call.args], kwargs, call.more_args, call.more_kwargs)


def _flattened(state: State, value: Value, depth: int = 2) -> Iterator[Value]:
    value = state.present(value) if type(value) is Choice else value
    if type(value) is Seq and depth:
        for item in value.items.values or ([] if value.items.exact else [UNKNOWN]):
            yield from _flattened(state, item, depth - 1)
    elif type(value) is not Const and type(value) is not Dict:
        yield value


def _note_size(value: Symbolic) -> None:
    """Record that a value used as a tensor size is not a tensor, and that neither is the container it came from."""
    for holder in (value, *(value.parents if value.is_entry else ())):
        if holder.evidence < TENSOR:
            holder.note(NOT_TORCH)


def _demands_tensor(rule: Rule, rules: Sequence[Rule], parameter: Parameter, call: Call) -> bool:
    if parameter.framework != "torch" or rule.name.endswith("__") or parameter.device == "cpu":
        return False
    if rule.name in _TAKE_NUMBERS:
        return False
    if rule.name.startswith("torch.Tensor.") and not is_tensor(call.first()):
        return False  # it may be the method of the same name of another framework's array
    position = rule.parameters.index(parameter)
    if (
        position
        and not parameter.variadic
        and (parameter.exemption is not Exemption.NONE or "pointwise" in rule.traits)
    ):
        return False
    return all(len(other.parameters) <= position or other.parameters[position].role is Role.ARRAY for other in rules)


def _outcome(
    checker: Checker, rule: Rule, call: Call, arguments: overloads.Arguments, groups: dict[str, list[Operand]]
) -> Value:
    """Check the operands, which are grouped by their device tag, and return the result of the call."""
    name = rule.name.rpartition(".")[2]
    anchors: dict[str, Operand | None] = {}
    for tag, operands in groups.items():
        if tag == "cpu":
            _check_on_cpu(checker, rule, operands, call.node)
        else:
            anchors[tag] = _check_together(checker, rule, tag, operands, call.node)
    _apply_devices_and_generators(checker, rule, call, arguments, anchors)
    if "syncs" in rule.traits or rule.syncs_if:
        sync.check_rule(checker, rule, arguments, call)

    if name in _NUMERIC:
        return NUMBER
    if rule.is_in_place and type(call.first()) is Param:
        return call.first()  # an operation in place gives back the parameter itself
    # What may be a number adds no dimensions.
    arrays = [NOWHERE if part.doubts else part.array for group in groups.values() for part in group if not part.label]
    is_method = bool(rule.parameters) and rule.parameters[0].name == "self"
    rank = ranks.of_result(name, rule.traits, call, arrays, is_method)
    results = tuple(_result(checker.ctx, result, anchors, rank, call, rule) for result in rule.results)
    return results[0] if len(results) == 1 else Seq(results, kind="tuple")


def _check_on_cpu(checker: Checker, rule: Rule, operands: list[Operand], node: ast.AST) -> None:
    """Report the operands that a rule wants on the CPU and that can be on a GPU."""
    for operand in operands:
        # A caller who passes lengths straight through knows to keep them on the CPU.
        is_passed_on = operand.value in checker.ctx.scope.arguments.values() and _is_assumed(operand)
        if not is_passed_on or rule.name.endswith(".pin_memory"):
            host_only.check(checker, operand, node, _short(rule.name))


def _check_together(checker: Checker, rule: Rule, tag: str, operands: list[Operand], node: ast.AST) -> Operand | None:
    """Report the inputs that must share a device, by the stub's `tag`, but do not; return the one that decides it."""
    if any(operand.array.framework != "torch" for operand in operands):
        operands = _foreign(checker, operands, node)
    elif "first_gpu" in rule.traits or "pointwise" in rule.traits:
        _adjust_exemptions(rule, operands)
    if (fixed := fixed_place(checker.ctx, tag, node)) is not None:
        operands = [Operand(UNKNOWN, Array(fixed, 1), label=f"what {_short(rule.name)} demands"), *operands]
    return constraints.constrain(checker, operands, node)


def _apply_devices_and_generators(
    checker: Checker, rule: Rule, call: Call, arguments: overloads.Arguments, anchors: dict[str, Operand | None]
) -> None:
    """Enter in `anchors` the device that each `device` parameter selects, and check the random generators."""
    for parameter in rule.parameters:
        if parameter.role is Role.DEVICE and parameter.device:
            given = next((value for bound, value in arguments if bound is parameter), None)
            anchors[parameter.device] = _created(checker.ctx, rule, parameter, given, call, arguments)
    for parameter, value in arguments:
        if parameter.role is Role.GENERATOR and parameter.device:
            _check_generator(checker, anchors.get(parameter.device), checker.state.present(value), call.node)


def _is_array(operand: Operand | None) -> bool:
    return operand is not None and isinstance(operand.value, (Array, Param, Symbolic))


def _is_assumed(operand: Operand) -> bool:
    place = operand.array.place
    return place is not None and place.how == "parameter"


def _short(name: str) -> str:
    return "NumPy" if name.startswith("numpy.") else f'"{name.rpartition(".")[2]}"'


def _adjust_exemptions(rule: Rule, operands: list[Operand]) -> None:
    if "first_gpu" in rule.traits:
        # Such an operation runs on its first GPU operand, so a GPU scalar is not exempt among CPU tensors.
        if sum(place.device.kind != "cpu" for given in operands if (place := given.array.place)) == 1:
            for operand in operands:
                operand.exemption = Exemption.CPU_SCALAR if operand.exemption is not Exemption.NONE else Exemption.NONE
    elif any(type(operand.value) not in (Array, Param) for operand in operands[1:]):
        # One of them may be a number, which picks an overload that reads scalar tensors as numbers too.
        for operand in operands[1:]:
            operand.exemption |= Exemption.CPU_SCALAR


def _foreign(checker: Checker, operands: list[Operand], node: ast.AST) -> list[Operand]:
    """Check the frameworks of operands that are not all torch's, and return those whose devices must still agree."""
    mixed = not constraints.same_framework(checker, operands, node)
    torch = [operand for operand in operands if is_tensor(operand.value)]
    foreign = [operand for operand in operands if operand.array.framework not in ("torch", None)]
    if torch and (mixed or all(operand.array.framework == "numpy" for operand in foreign)):
        return torch[:1] if mixed else torch
    if not foreign:
        return operands
    unsure = [operand.value for operand in operands if type(operand.value) is Symbolic]
    if any(value.certainty > 0 or _may_be_tensor(value) for value in unsure):
        return [Operand(UNKNOWN, NOWHERE)]  # an array of some other framework, perhaps
    # TensorFlow copies between devices, and JAX moves an array that was not committed to one.
    committed = [
        operand
        for operand in foreign
        if operand.array.framework == "jax" and operand.array.place and operand.array.place.how == "move"
    ]
    return committed or sorted(foreign, key=lambda operand: operand.array.framework == "numpy")[:1]


def fixed_place(ctx: Context, tag: str, node: ast.AST) -> Place | None:
    """Return the concrete device that a stub's tag such as "cpu" or "gpu" names, or None for a tag like "same"."""
    device = None if tag == "same" else parse_literal("cuda" if tag == "gpu" else tag)
    if device is None:
        return None
    return ctx.place(
        device._replace(ordinal=ANY_INDEX) if device.ordinal is None and device != CPU else device, node, "contract"
    )


def _created(
    ctx: Context, rule: Rule, parameter: Parameter, given: Value | None, call: Call, arguments: overloads.Arguments
) -> Operand | None:
    """Return a dummy array on the device that a call's `device` argument selects, or else on its default device."""
    node = call.node
    if given is not None and not is_none(ctx.state.resolve(given)):
        place = placement.destination(ctx, placement.device_of_argument(ctx, given, node), node, "given")
    elif call.more_kwargs or "out" in call.kwargs:
        place = None
    else:
        followed = next((value for bound, value in arguments if bound.name == parameter.default), None)
        if followed is not None:
            followed = ctx.state.present(followed)
            return constraints.operand(ctx.state, followed) if type(followed) is not Choice else None
        place = default_place(ctx, rule.results[0].framework, node)
    return Operand(UNKNOWN, Array(place, 1))


def default_place(ctx: Context, framework: str | None, node: ast.AST) -> Place | None:
    """Return where a framework puts a new array when it is given no device, or None if that is not known."""
    if framework == "torch":
        return ctx.default_place(node)
    if framework == "numpy":
        return ctx.place(CPU, node, "default")
    scoped = ctx.settings.slots.get("foreign")
    if scoped is None:
        return ctx.place(FIRST, node, "default") if framework else None
    return (place := place_of(scoped)) and ctx.place(place.device, node, "default")._replace(named_at=place.site)


def _check_generator(checker: Checker, anchor: Operand | None, generator: Value, node: ast.AST) -> None:
    """Report a random generator on the CPU for an operation on a GPU, or the reverse.

    Only the type of device is compared.
    """
    home = place_of(anchor)
    if anchor is not None and not is_none(generator):
        place = generator.place if type(generator) is DeviceValue else None
        proofs.note_pair(checker.ctx, anchor, Operand(generator, Array(place), label="the generator"), node, False)
    if anchor is None or home is None or type(generator) is not DeviceValue or generator.place is None:
        return
    if "cpu" in (home.device.kind, generator.place.device.kind) and constraints.may_conflict(
        checker.ctx, home, generator.place
    ):
        mismatch.report(checker, anchor, Operand(generator, Array(generator.place, 1), label="the generator"), node)
    checker.ctx.needed_on_cpu.add(generator.place.site.node)


def _result(
    ctx: Context, result: Result, anchors: dict[str, Operand | None], rank: ranks.Rank, call: Call, rule: Rule
) -> Value:
    """Return the abstract value of one of a call's results. `anchors` has the operand that decides each device tag."""
    if result.role is Role.OTHER:
        return UNKNOWN
    anchor = anchors.get(result.device or "")
    framework = result.framework if result.framework in ("torch", "numpy", "jax", "tensorflow") else None
    place = _result_place(ctx, result, anchors, framework, call, rule)
    if result.role is Role.DEVICE:
        return DeviceValue(place)
    if anchor is not None:
        if place is not None and place.device.kind == "cpu" and type(anchor.value) is Param:
            place = place._replace(copied_at=ctx.site(call.node))
        if framework is None or (framework == "torch" and rule.name.endswith("__")):
            array = _new_array(place, rank, anchor.array.framework, call, rule)
            return _as_result(array, anchor, result, call, rule)
        if anchor.array.framework == "numpy" and framework == "torch":
            return UNKNOWN  # it is NumPy's method of the same name, or else an error on any device
    if framework == "numpy" and "pointwise" in rule.traits and any(map(_may_be_tensor, call.args)):
        framework = "torch" if any(map(is_tensor, call.args)) else None  # a ufunc wraps its result as its input was
        if any(given.device.is_free for given in filter(None, map(place_of, call.args))):
            place = None  # it only gets here if the caller chose the CPU
    return _as_result(_new_array(place, rank, framework, call, rule), anchor, result, call, rule)


def _result_place(
    ctx: Context, result: Result, anchors: dict[str, Operand | None], framework: str | None, call: Call, rule: Rule
) -> Place | None:
    anchor = anchors.get(result.device or "")
    if result.device == "cpu":
        return ctx.place(CPU, call.node, "default")
    if framework in ("jax", "tensorflow"):
        is_own = anchor is not None and anchor.array.framework == framework
        inherits = is_own and (framework == "jax" or "foreign" not in ctx.settings.slots)
        if not inherits and not any(parameter.role is Role.DEVICE for parameter in rule.parameters):
            return None if result.device in anchors else default_place(ctx, framework, call.node)
    elif result.device is not None and result.device not in anchors:
        return fixed_place(ctx, result.device, call.node)
    return place_of(anchor)


def _new_array(place: Place | None, rank: ranks.Rank, framework: str | None, call: Call, rule: Rule) -> Array:
    requires_grad = call.kwargs.get("requires_grad")
    is_leaf = type(requires_grad) is Const and requires_grad.value is True
    holds = _HOLDS.get(rule.name.rpartition(".")[2], "")
    return Array(place, rank[0], rank[1], framework, "leaf" if is_leaf else "", holds)


def _as_result(array: Array, anchor: Operand | None, result: Result, call: Call, rule: Rule) -> Value:
    """Wrap `array` as a call's result, marked as possibly no tensor if the input `anchor` may be none either."""
    value: Value = array
    source = None if anchor is None else anchor.value
    if _is_shared(rule) and type(source) is Symbolic and source.certainty < TENSOR:
        value = Symbolic(array, parents=(source,))
        value.evidence = max(source.certainty, 0)
    elif _is_shared(rule) and not _is_array(anchor) and not any(map(is_tensor, call.args)):
        value = UNKNOWN  # numbers and other frameworks' arrays have this operation too
    elif anchor is not None and anchor.doubts and array.framework == "torch":
        value = array.at(None)
    return Seq((value,), False, "tuple") if result.many else value


def _may_be_tensor(value: Value) -> bool:
    return is_tensor(value) or (
        type(value) is Symbolic and value.evidence != NOT_TORCH and value.array.place is not None
    )


def _is_shared(rule: Rule) -> bool:
    """Return whether things other than tensors have this operation too, so that its result may be no tensor."""
    return rule.name.startswith("torch.Tensor.") or rule.results[0].framework is None
