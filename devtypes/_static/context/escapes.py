"""Forgetting what code that the analysis does not follow could have changed."""

from devtypes._static.context import Context
from devtypes._static.domain.references import OPEN, Bound, Dict, Instance
from devtypes._static.domain.structures import UNKNOWN, Call, Choice, Items, Seq, Value
from devtypes._static.domain.values import TRUE, Array, Param, Symbolic

_CHANGEABLE = (Array, Instance, Seq, Dict, Param, Choice, Bound, Symbolic)


def unfollowed(ctx: Context, call: Call) -> Value:
    """The effect and the result of a call that is not followed."""
    for value in (*call.values(), *call.spread):
        if isinstance(value, _CHANGEABLE):
            escape(ctx, value)
    return UNKNOWN


def escape(ctx: Context, value: Value, seen: set[Value] | None = None) -> None:
    """Forget the devices of whatever can be moved or replaced through `value`."""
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
        kept = tuple(_kept(ctx, item, seen) if value.kind != "tuple" else item for item in value.items.values)
        for item in kept:
            escape(ctx, item, seen)
        if value.kind != "tuple":
            ctx.state.write(value, "items", Items(kept, False))
    elif isinstance(value, (Dict, Instance)):
        for key, item in list(value.slots.items()):
            if (left := _kept(ctx, item, seen)) is not item:
                ctx.state.write(value, key, left)
        if OPEN not in value.slots:
            ctx.state.write(value, OPEN, TRUE)


def _may_move(array: Array) -> bool:
    """Code that is handed a model moves it to a GPU, if anywhere; so one that is there is believed to stay."""
    return array.place is not None and not array.place.device.is_free


def _kept(ctx: Context, value: Value, seen: set[Value]) -> Value:
    if type(value) is Array:
        return value.at(None) if _may_move(value) else value
    if type(value) is Choice:
        then, otherwise = _kept(ctx, value.then, seen), _kept(ctx, value.otherwise, seen)
        unchanged = then is value.then and otherwise is value.otherwise
        return value if unchanged else Choice(value.test, then, otherwise, value.size)
    escape(ctx, value, seen)
    return value
