"""Models the methods of lists, dictionaries, strings and device objects."""

from collections.abc import Callable, Hashable

from devtypes._rules import guesses
from devtypes._static.context import guards
from devtypes._static.context.escapes import unfollowed
from devtypes._static.domain.joins import blend, join, samples
from devtypes._static.domain.queries import array_of, string
from devtypes._static.domain.references import OPEN, Dict
from devtypes._static.domain.state import State
from devtypes._static.domain.structures import TEXT, UNKNOWN, Call, Items, Seq, Template, Test, Value, tick
from devtypes._static.domain.values import NONE, TRUE, Array, Const, DeviceValue, Symbolic
from devtypes._static.models import runtime
from devtypes._static.semantics import operators, subscripts
from devtypes._static.semantics.evaluator import Evaluator

_LONGEST = 64


def entries(dictionary: Dict, shape: Callable[[Value, Value], Value]) -> Items:
    """Return the elements that iterating over a dictionary yields, with each key and value combined by `shape`."""
    slots = dictionary.slots
    values = tuple(shape(_key_value(key), UNKNOWN if key == OPEN else value) for key, value in slots.items())
    return Items(values, True) if not any(isinstance(key, tuple) for key in slots) else samples(values)


def _key_value(key: Hashable) -> Value:
    if not isinstance(key, tuple):
        return Const(key)
    return Template(key[1], ()) if len(key) == 2 and key[0] == "key" and key[1] else TEXT if key != OPEN else UNKNOWN


def method(ev: Evaluator, receiver: Value, name: str, call: Call) -> Value:
    if type(receiver) is Seq:
        return _of_sequence(ev, receiver, name, call)
    if type(receiver) is Dict:
        return _of_dictionary(ev, receiver, name, call)
    if type(receiver) is DeviceValue:
        return _of_device(ev.state, receiver, name, call)
    if name == "format" and (pattern := string(receiver)) is not None and len(call.args) == 1:
        return operators.substituted(
            ev.ctx, pattern.replace("{0}", "{}").replace("{:d}", "{}"), call.args[0], call.node
        )
    return TEXT if name in ("format", "join", "replace", "lower", "upper", "strip") else UNKNOWN


def _of_device(state: State, device: DeviceValue, name: str, call: Call) -> Value:
    if device.part == "mover":
        array = array_of(state.present(call.first()))
        return array.at(device.place) if array is not None else UNKNOWN
    if device.part == "generator":
        return device if name in ("manual_seed", "set_state") else UNKNOWN
    if name == "startswith" and string(call.first()) in ("cuda", "cpu"):
        on_cpu = guards.on_cpu(state, device.place)
        return guards.as_value(on_cpu if string(call.first()) == "cpu" else guards.negate(on_cpu))
    return device if name in ("lower", "strip") else runtime.about_device() if name == "startswith" else UNKNOWN


def _of_sequence(ev: Evaluator, sequence: Seq, name: str, call: Call) -> Value:
    items = sequence.items
    if name in ("append", "add", "appendleft", "insert", "extend") and call.args:
        _add_items(ev, sequence, name, call)
        return NONE
    if name in ("pop", "popleft"):
        if items.exact and items.values and not call.args and name == "pop" and not ev.ctx.loops:
            ev.state.write(sequence, "items", Items(items.values[:-1], True))
            return items.values[-1]
        ev.state.write(sequence, "items", Items((blend(items.values),), False))
        return blend(items.values)
    if name == "copy":
        return Seq(items.values, items.exact)
    if name == "clear":
        ev.state.write(sequence, "items", Items((), True))
    elif name in ("sort", "reverse", "remove"):
        ev.state.write(sequence, "items", samples(items.values))
    return UNKNOWN


def _add_items(ev: Evaluator, sequence: Seq, name: str, call: Call) -> None:
    """Add the argument of `append`, `extend` or a similar method to a sequence."""
    items = sequence.items
    more = ev.items_of(call.args[0], call.node) if name == "extend" else Items((call.args[-1],), True)
    for value in more.values:
        if type(value) is Array:
            ev.evidence.collected[value] = ev.ctx.site(call.node)
    values = items.values + (more.values if more.values or more.exact else (UNKNOWN,))
    in_order = items.exact and more.exact and name in ("append", "extend") and not ev.ctx.loops
    ev.state.write(sequence, "items", Items(values, True) if in_order and len(values) <= _LONGEST else samples(values))


def _of_dictionary(ev: Evaluator, dictionary: Dict, name: str, call: Call) -> Value:
    if name in ("items", "keys", "values"):
        pair = {"items": lambda k, v: Seq((k, v), kind="tuple"), "keys": lambda k, v: k, "values": lambda k, v: v}
        items = entries(dictionary, pair[name])
        return Seq(items.values, items.exact, "iterator")
    if name in ("get", "pop", "setdefault"):
        return _looked_up(ev.state, dictionary, name, call)
    if name == "update":
        for key, value in from_arguments(ev, call).slots.items():
            if key == OPEN:
                # Any entry may have been replaced.
                for old in list(dictionary.slots):
                    ev.state.write(dictionary, old, UNKNOWN)
            ev.state.write(dictionary, key, value)
        return NONE
    if name == "clear":
        for key in list(dictionary.slots):
            ev.state.write(dictionary, key, None)
        return NONE
    return Dict(dict(dictionary.slots)) if name == "copy" else unfollowed(ev.ctx, call.with_args([dictionary]))


def _looked_up(state: State, dictionary: Dict, name: str, call: Call) -> Value:
    key, default = call.first(), call.get(1) or NONE
    slot = subscripts.dictionary_key(key)
    found = subscripts.entry(dictionary, key)
    if found is None:
        is_device = guesses.names_device(string(key) or "")
        value = default if OPEN not in dictionary.slots else Symbolic(name=string(key) or "") if is_device else UNKNOWN
    else:
        value = found if slot in dictionary.slots and type(key) is Const else join(Test(tick()), found, default)
    if name == "setdefault":
        state.write(dictionary, slot, value)
    elif name == "pop" and type(key) is Const:
        state.write(dictionary, slot, None)
    return value


def from_arguments(ev: Evaluator, call: Call) -> Dict:
    """Return the abstract dictionary that `dict(...)` builds from a call's arguments."""
    slots: dict[Hashable, Value] = {}
    first = call.args and ev.state.present(call.args[0])
    if type(first) is Dict:
        slots |= first.slots
    elif isinstance(first, Value):
        pairs = ev.items_of(first, call.node)
        for pair in pairs.values or (() if pairs.exact else (UNKNOWN,)):
            if type(pair) is Seq and len(pair.items.values) == 2:
                key, value = subscripts.dictionary_key(pair.items.values[0]), pair.items.values[1]
                slots[key] = blend((slots.get(key, value), value))
            else:
                slots[OPEN] = TRUE
    return Dict(slots | Dict.of(call.kwargs, call.more_kwargs or call.more_args).slots)
