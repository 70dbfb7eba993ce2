"""Forgets the devices of values that are passed to code which the analysis does not follow, and which may move them."""

from devtypes._static.context import Context
from devtypes._static.domain.references import OPEN, Bound, Dict, Instance
from devtypes._static.domain.structures import UNKNOWN, Call, Choice, Items, Seq, Value
from devtypes._static.domain.values import TRUE, Array, Param, Symbolic

_CHANGEABLE = (Array, Instance, Seq, Dict, Param, Choice, Bound, Symbolic)


def unfollowed(ctx: Context, call: Call) -> Value:
    """Return an unknown result for a call that is not analysed, and mark as unknown the devices that it may change."""
    if ctx.attempt is not None and any(
        value is UNKNOWN or isinstance(value, _CHANGEABLE) for value in (*call.values(), *call.spread)
    ):
        ctx.note_unknown(call.node, "this call is not followed, and has no contract")
    for value in (*call.values(), *call.spread):
        if isinstance(value, _CHANGEABLE):
            escape(ctx, value)
    return UNKNOWN


def escape(ctx: Context, value: Value, seen: set[Value] | None = None) -> None:
    """Mark as unknown the device of each tensor that unanalysed code could move or replace through `value`."""
    if type(value) is Array:
        if value.place is not None:
            ctx.needed_on_cpu.add(value.place.site.node)
        return
    if not isinstance(value, _CHANGEABLE):
        return
    seen = set() if seen is None else seen
    if value in seen:
        return
    seen.add(value)
    if type(value) is Choice:
        escape(ctx, value.then, seen)
        escape(ctx, value.otherwise, seen)
    elif type(value) is Bound:
        for argument in value.args:
            escape(ctx, argument, seen)
    elif type(value) is Param or (type(value) is Symbolic and not value.certainty):
        if _may_move(value.array):
            ctx.state.write(value, "array", value.array.at(None))
    elif type(value) is Seq:
        _escape_items(ctx, value, seen)
    elif isinstance(value, (Dict, Instance)):
        _escape_slots(ctx, value, seen)


def _escape_items(ctx: Context, sequence: Seq, seen: set[Value]) -> None:
    """Mark as unknown the tensor devices in a sequence that is passed to unanalysed code.

    That code cannot replace the members of a tuple.
    """
    items = sequence.items.values
    if sequence.kind != "tuple":
        items = tuple(_kept(ctx, item, seen) for item in items)
    for item in items:
        escape(ctx, item, seen)
    if sequence.kind != "tuple":
        ctx.state.write(sequence, "items", Items(items, False))


def _escape_slots(ctx: Context, owner: Dict | Instance, seen: set[Value]) -> None:
    """Mark as unknown the tensor devices in a dict or object passed to unanalysed code, which may also add entries."""
    for key, item in list(owner.slots.items()):
        if (left := _kept(ctx, item, seen)) is not item:
            ctx.state.write(owner, key, left)
    if OPEN not in owner.slots:
        ctx.state.write(owner, OPEN, TRUE)


def _may_move(array: Array) -> bool:
    """Return whether unknown code might move an array off its known device.

    Such code moves a model to a GPU, if anywhere, so one on the caller's device is believed to stay. One that is
    declared to be anywhere is not.
    """
    return array.place is not None and (not array.place.device.is_free or array.place.device.is_anywhere)


def _kept(ctx: Context, value: Value, seen: set[Value]) -> Value:
    if type(value) is Array:
        return value.at(None) if _may_move(value) else value
    if type(value) is Choice:
        then, otherwise = _kept(ctx, value.then, seen), _kept(ctx, value.otherwise, seen)
        unchanged = then is value.then and otherwise is value.otherwise
        return value if unchanged else Choice(value.test, then, otherwise, value.size)
    escape(ctx, value, seen)
    return value
