"""Records whether each step of a function with device annotations is proved, rests on a guess, or is not known.

The checks pass over whatever they are unsure of. This is the opposite, and passes only what is certain.
"""

import ast
from collections.abc import Iterable, Sequence

from devtypes._ops import Exemption
from devtypes._source.syntax import last_name
from devtypes._static.checks.naming import name_of
from devtypes._static.context import Context
from devtypes._static.domain.devices import ANY_INDEX, AbstractDevice, can_differ
from devtypes._static.domain.queries import alternatives, array_of, contents, is_number, place_of
from devtypes._static.domain.references import Dict
from devtypes._static.domain.state import Changes
from devtypes._static.domain.structures import UNKNOWN, Items, Value
from devtypes._static.domain.values import NONE, NOT_TORCH, NOWHERE, Cell, Function, Operand, Place, Symbolic
from devtypes._static.resolve import hints
from devtypes._static.resolve.hints import Hint
from devtypes._static.source import api_names

_SCALARS = Exemption.CPU_SCALAR | Exemption.ANY_SCALAR


def note_operands(ctx: Context, operands: Sequence[Operand], node: ast.AST) -> None:
    """Record whether an operation's operands are proved to share a device, or that is guessed or unknown."""
    binding = [operand for operand in operands if not _is_no_array(operand.value) and not _is_surely_exempt(operand)]
    if len(binding) > 1:
        for other in binding[1:]:
            note_pair(ctx, binding[0], other, node)
    for operand in operands:
        # An exempt operand must not be the only one on a GPU: the operation would run there, or refuse.
        place = operand.array.place
        if (
            operand not in binding
            and place is not None
            and place.device.kind != "cpu"
            and not _is_no_array(operand.value)
        ):
            for other in binding[:1] or [other for other in operands if other is not operand and not _is_on_cpu(other)]:
                note_pair(ctx, other, operand, node, is_needed=False)


def note_pair(ctx: Context, one: Operand, other: Operand, node: ast.AST, is_needed: bool = True) -> None:
    """Record whether two values are proved to be on one device. Without `is_needed`, the code may work if not."""
    attempt = ctx.attempt
    if attempt is None or not all([is_known(ctx, one, node), is_known(ctx, other, node)]):
        return
    first, second = one.array.place, other.array.place
    if first is None or second is None or _are_one(first, second, (one.value, other.value)):
        return
    if not isinstance(node, ast.Return):
        attempt.combined.update(place.root for place in (first, second) if place.root is not None)
    kinds = {first.device.kind, second.device.kind}
    is_sure = is_needed and not (first.assumption or second.assumption) and not _may_be_exempt(one, other)
    if attempt.ties is not None and is_sure and kinds <= {"variable", "own"} and not _is_guarded(ctx):
        attempt.ties.append((first.device, second.device))
        return
    attempt.has_conflict |= is_sure and can_differ(first.device, second.device) and not _is_guarded(ctx)
    ctx.note_guess(node, f"{name_of(ctx, other, node)} is taken to be with {name_of(ctx, one, node)}")


def is_known(ctx: Context, operand: Operand, node: ast.AST) -> bool:
    """Return whether an operand has a device, and record it if it has none or only a guessed one."""
    place = operand.array.place
    if place is None:
        ctx.note_unknown(node, f"the device of {name_of(ctx, operand, node)} is not known")
    elif place.assumption is not None:
        ctx.note_guess(node, f"this assumes that {place.assumption.text}")
    return place is not None


def note_cpu_needed(ctx: Context, operand: Operand, node: ast.AST) -> None:
    """Record whether a tensor that must be on the CPU is proved to be there, or that is guessed or unknown."""
    if ctx.attempt is None or operand.array.framework != "torch" or _is_no_array(operand.value):
        return
    if is_known(ctx, operand, node) and not _is_on_cpu(operand):
        ctx.attempt.has_conflict |= not _is_guarded(ctx)
        ctx.note_guess(node, f"{name_of(ctx, operand, node)} is taken to be on the CPU")


def note_indexing(
    ctx: Context, base: Value, index: Sequence[Value], node: ast.AST, stored: Value | None = None
) -> None:
    """Record whether the devices in `base[index]`, or in assigning `stored` to it, are proved to be compatible."""
    target = Operand(base, array_of(base) or NOWHERE)
    tensors = [part for item in index for part in contents(item) if _may_be_array(part)]
    for part in tensors:
        operand = Operand(part, array_of(part) or NOWHERE)
        if not _is_on_cpu(operand):
            note_pair(ctx, target, operand, node, is_needed=False)
    for side in alternatives(stored) if stored is not None else ():
        is_copied = not tensors and target.array.framework == "torch" and target.array.place is not None
        if _may_be_array(side) and not is_copied:
            note_pair(ctx, target, Operand(side, array_of(side) or NOWHERE), node, is_needed=False)


def note_join(ctx: Context, one: Value, other: Value, joined: Value) -> None:
    """Record a guess if two paths meet with different devices, and the analysis goes on with only one of them."""
    if (
        ctx.attempt is not None
        and None not in (kept := _devices(joined))
        and (_devices(one) | _devices(other)) - kept
        and kept
    ):
        ctx.attempt.has_merged = True
        ctx.note_guess(None, "a device that differs between two paths is taken from one of them")


def note_loop(ctx: Context, changes: Iterable[tuple[Value | None, Value | None]], node: ast.AST) -> None:
    """Record a guess if a loop of unknown length changes a device. It is followed for one or two passes only."""
    if any(
        old is not None and new is not None and _devices(old) and _devices(old) != _devices(new) for old, new in changes
    ):
        if ctx.attempt is not None:
            ctx.attempt.has_merged = True
        ctx.note_guess(node, "a device depends on how often this loop runs")


def note_decorators(ctx: Context, function: Function, call: ast.AST | None) -> None:
    """Record a guess if a function has a decorator that may change the device of its arguments or of its result."""
    for decorator in getattr(function.node, "decorator_list", ()):
        if not api_names.is_transparent_decorator(last_name(getattr(decorator, "func", decorator))):
            ctx.note_guess(call or decorator, f'a decorator of "{function.name}" is taken to change no device')


def note_elements(ctx: Context, hint: Hint, node: ast.AST) -> None:
    """Record a guess if an annotation lets its value's tensors be on several devices. One stands for them all."""
    if ctx.attempt is not None and hints.count_unbound(hint) > 1:
        ctx.note_guess(node, "tensors that may be on several devices are taken to be on one")


def note_kept(ctx: Context, earlier: Changes, node: ast.AST) -> None:
    """Record a guess if a call has left a tensor on a new device in a container, an attribute or a global.

    `earlier` has what those held before. The analysis does not follow the later calls that find the tensor there.
    """
    for (store, key), old in earlier.items():
        is_filled_in = old is None and type(store) is not Dict  # The analysis makes up attributes as they are read.
        beside = [value for slot, value in store.slots.items() if type(store) is Dict and (store, slot) not in earlier]
        added = _devices(store.slots.get(key, NONE)).difference([None], *map(_devices, [old or NONE, *beside]))
        if added and not isinstance(store, Cell) and not is_filled_in:
            ctx.note_guess(node, "what it stores for later is taken to be on the right device then")


def _devices(value: Value) -> set[AbstractDevice | None]:
    """Return the devices of all that a value holds or may be. None stands for one that is not known."""
    held = [part for item in (value.values if type(value) is Items else (value,)) for part in contents(item)]
    places = (place_of(part) for part in held if _may_be_array(part) or place_of(part))
    return {place.device if place else None for place in places}


def _may_be_array(value: Value) -> bool:
    return value is UNKNOWN or (array_of(value) is not None and not _is_no_array(value))


def _is_no_array(value: Value) -> bool:
    return is_number(value) or (type(value) is Symbolic and value.evidence == NOT_TORCH)


def _is_on_cpu(operand: Operand) -> bool:
    place = place_of(operand)
    return place is not None and place.device.kind == "cpu" and place.assumption is None


def _is_surely_exempt(operand: Operand) -> bool:
    is_scalar = operand.array.exact and operand.array.rank == 0
    if _is_on_cpu(operand):
        return Exemption.CPU in operand.exemption or (is_scalar and bool(operand.exemption & _SCALARS))
    return is_scalar and Exemption.ANY_SCALAR in operand.exemption and operand.array.place is not None


def _may_be_exempt(*operands: Operand) -> bool:
    """Return whether the operation may allow one of the operands on another device, as an index or as a scalar."""
    return any(
        Exemption.CPU in operand.exemption
        or (operand.array.rank == 0 and _is_on_cpu(operand) and bool(operand.exemption))
        for operand in operands
    )


def _is_guarded(ctx: Context) -> bool:
    """Return whether the code being analysed is under a test of a device, such as `if x.is_cuda`."""
    return any(test.about_device for test in ctx.state.tests)


def _are_one(first: Place, second: Place, values: tuple[Value, Value]) -> bool:
    """Return whether two values share a device in every call, without assuming that the caller's arguments do."""
    device = first.device
    if device != second.device:
        return False
    if device.kind in ("cpu", "own", "variable", "auto") or (device.kind == "fixed" and device.ordinal != ANY_INDEX):
        return True
    if first.how == second.how == "parameter" and values[0] is not values[1] and Symbolic in map(type, values):
        return False  # Two parts of one argument, such as the entries of a batch.
    return first.site == second.site or (first.root is not None and first.root is second.root)
