"""Forgetting what code that the analysis does not follow could have changed."""

from devtypes._static.domain.values import (
    OPEN,
    TRUE,
    UNKNOWN,
    Array,
    Bound,
    Call,
    Choice,
    Dict,
    Instance,
    Items,
    Param,
    Seq,
    Symbolic,
    Value,
)
from devtypes._static.machine import Machine

_CHANGEABLE = (Array, Instance, Seq, Dict, Param, Choice, Bound, Symbolic)


def unfollowed(m: Machine, call: Call) -> Value:
    """The effect and the result of a call that is not followed."""
    for value in (*call.values(), *call.spread):
        if isinstance(value, _CHANGEABLE):
            escape(m, value)
    return UNKNOWN


def escape(m: Machine, value: Value, seen: set[Value] | None = None) -> None:
    """Forget the devices of whatever can be moved or replaced through `value`."""
    if type(value) is Array:
        if value.place is not None:
            m.seen.needed_on_cpu.add(value.place.site.node)
        return
    if not isinstance(value, _CHANGEABLE):
        return
    seen = set() if seen is None else seen
    if value in seen:
        return
    seen.add(value)
    if type(value) is Choice:
        escape(m, value.then, seen)
        escape(m, value.otherwise, seen)
    elif type(value) is Bound:
        for argument in value.args:
            escape(m, argument, seen)
    elif type(value) is Param or (type(value) is Symbolic and not value.certainty):
        if _may_move(value.array):
            m.write(value, "array", value.array.at(None))
    elif type(value) is Seq:
        kept = tuple(_kept(m, item, seen) if value.kind != "tuple" else item for item in value.items.values)
        for item in kept:
            escape(m, item, seen)
        if value.kind != "tuple":
            m.write(value, "items", Items(kept, False))
    elif isinstance(value, Dict | Instance):
        for key, item in list(value.slots.items()):
            if (left := _kept(m, item, seen)) is not item:
                m.write(value, key, left)
        if OPEN not in value.slots:
            m.write(value, OPEN, TRUE)


def _may_move(array: Array) -> bool:
    """Code that is handed a model moves it to a GPU, if anywhere; so one that is there is believed to stay."""
    return array.place is not None and not array.place.device.is_free


def _kept(m: Machine, value: Value, seen: set[Value]) -> Value:
    if type(value) is Array:
        return value.at(None) if _may_move(value) else value
    if type(value) is Choice:
        then, otherwise = _kept(m, value.then, seen), _kept(m, value.otherwise, seen)
        unchanged = then is value.then and otherwise is value.otherwise
        return value if unchanged else Choice(value.test, then, otherwise, value.size)
    escape(m, value, seen)
    return value
