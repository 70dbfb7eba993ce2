"""Merges the values that a variable has on two paths, where those paths meet.

`join` keeps both possibilities when the test that chose between them is known, so that a fault on one path is
found. `blend` keeps only what both have in common.
"""

import ast
from collections.abc import Hashable, Iterable

from devtypes._static.domain.devices import CHOSEN, can_differ
from devtypes._static.domain.queries import array_of, is_none, is_number, place_of
from devtypes._static.domain.references import OPEN, Bound, Dict, External, Instance, Method
from devtypes._static.domain.structures import NUMBER, TEXT, UNKNOWN, Choice, Items, Seq, Template, Test, Value, tick
from devtypes._static.domain.values import (
    TRUE,
    Array,
    Class,
    Const,
    DeviceValue,
    Function,
    Param,
    Part,
    Place,
    Symbolic,
)

MAX_ALTERNATIVES = 6
MAX_SAMPLES = 12
_MAX_DEPTH = 3
_IDENTIFIED = (Instance, Function, Class, External, Bound, Method, Param, Choice)


def blend(values: Iterable[Value]) -> Value:
    """Return one value that stands for any of `values`, with only what they have in common."""
    result: Value | None = None
    for value in values:
        result = value if result is None else join(None, result, value)
    return result or UNKNOWN


def join(test: Test | None, one: Value, other: Value, before: Value | None = None, depth: int = 0) -> Value:
    """Return the value that is `one` if `test` holds, and otherwise `other`. `before` is the value before the test."""
    if test is not None and (type(one) is Choice or type(other) is Choice):
        narrowed = _given(one, test.key, True), _given(other, test.key, False)
        if before is one:
            before = narrowed[0]
        elif before is other:
            before = narrowed[1]
        one, other = narrowed
    if one is other or _same_literal(one, other):
        return one
    if test is not None and test.about_device and (kept := _under_device_test(test, one, other, before)) is not None:
        return kept
    if type(one) is type(other) and (container := _containers(test, one, other, depth)) is not None:
        return container
    if type(one) is Symbolic and type(other) is Symbolic and (wider := _wider_class(one, other)) is not None:
        return wider
    return _single_values(test, one, other, before)


def _wider_class(one: Symbolic, other: Symbolic) -> Symbolic | None:
    """Of two values that are known only as a `type[...]`, return the one whose class covers both, or else None."""
    if not (one.declared and one.declared.hint.is_class and other.declared and other.declared.hint.is_class):
        return None
    first, second = one.declared.hint.call[0], other.declared.hint.call[0]
    if first == second or (second.cls is not None and first.cls in (second.cls.lineage or ())):
        return one
    return other if first.cls is not None and second.cls in (first.cls.lineage or ()) else None


def _containers(test: Test | None, one: Value, other: Value, depth: int) -> Value | None:
    """Join two containers of one kind element by element. Return None for other values, and for deep nesting."""
    if type(one) is Items and type(other) is Items:
        return _items(test, one, other, depth)
    if depth >= _MAX_DEPTH:
        return None
    if type(one) is Seq and type(other) is Seq:
        items = _items(test, one.items, other.items, depth + 1)
        return Seq(items.values, items.exact, one.kind if one.kind == other.kind else "sequence")
    if type(one) is Dict and type(other) is Dict:
        return _dicts(test, one, other, depth + 1)
    return None


def _single_values(test: Test | None, one: Value, other: Value, before: Value | None) -> Value:
    """Join two values as wholes, without looking inside them."""
    if is_none(one) or is_none(other) or (test is not None and _is_truth(one) and _is_truth(other)):
        return _choice(test, one, other)
    if _names_device(one) or _names_device(other):
        return _devices(one, other)
    if type(before) is Symbolic and _gets_default_text(before, one, other):
        return before  # it is tested again later
    if isinstance(one, _IDENTIFIED) or isinstance(other, _IDENTIFIED):
        if test is None and (_has_known_device(one) or _has_known_device(other)):
            return UNKNOWN
        return _choice(test, one, other)
    if test is not None and (_is_tuple_beside_tensor(one, other) or _is_tuple_beside_tensor(other, one)):
        return _choice(test, one, other)
    if array_of(one) is not None or array_of(other) is not None:
        return _arrays(test, one, other)
    if is_number(one) and is_number(other):
        return NUMBER
    return TEXT if _is_text(one) and _is_text(other) else UNKNOWN


def _is_tuple_beside_tensor(one: Value, other: Value) -> bool:
    """Return whether one path has a tuple of tensors where the other has a tensor, as for a recurrent state."""
    if type(one) is not Seq or one.kind != "tuple" or type(other) is not Array:
        return False
    return all(type(member) is Array for member in one.items.values)


def _gets_default_text(option: Symbolic, one: Value, other: Value) -> bool:
    """Return whether one path keeps an option as it is, and the other replaces it with a string."""
    return option in (one, other) and (_is_text(one) or _is_text(other))


def _given(value: Value, key: Hashable, outcome: bool) -> Value:
    """Return what `value` is on the path where the test `key` had `outcome`."""
    if type(value) is Choice:
        own = value.test.key
        if own == key:
            return value.then if outcome else value.otherwise
        if own == ("not", key) or key == ("not", own):
            return value.otherwise if outcome else value.then
    return value


def _same_literal(one: Value, other: Value) -> bool:
    if type(one) is Const and type(other) is Const:
        return one.value == other.value
    return type(one) is External and type(other) is External and one.name == other.name


def _is_truth(value: Value) -> bool:
    return type(value) is Test or (type(value) is Const and type(value.value) is bool)


def _is_text(value: Value) -> bool:
    return value is TEXT or type(value) is Template or (type(value) is Const and isinstance(value.value, str))


def _names_device(value: Value) -> bool:
    return type(value) is DeviceValue or (type(value) is Const and value.place is not None)


def _has_known_device(value: Value) -> bool:
    """Return whether `value`, on any of its branches, has a known device and is not an `nn.Parameter`.

    Kept under an unknown condition, such a device would be wrongly paired with those from other branches.
    """
    if type(value) is Choice:
        return _has_known_device(value.then) or _has_known_device(value.otherwise)
    return type(value) is not Param and place_of(value) is not None


def _choice(test: Test | None, one: Value, other: Value) -> Value:
    size = sum(side.size if type(side) is Choice else 1 for side in (one, other))
    return Choice(test or Test(tick()), one, other, size) if size <= MAX_ALTERNATIVES else UNKNOWN


def _under_device_test(test: Test, one: Value, other: Value, before: Value | None) -> Value | None:
    """Merge a variable's two values after a device test like `if x.is_cuda`; None means use the usual merge.

    Code that asks about a device is putting things right, so the path that does something about it is believed.
    """
    if place_of(one) is None and place_of(other) is None:
        return None
    if is_none(one) or is_none(other):
        return None
    if _names_device(one) and any(place and place.device.is_free for place in map(place_of, (one, other))):
        return _devices(one, other)
    if test.gpu is not None:
        winner, loser = (one, other) if test.gpu else (other, one)
    elif before is one or before is other:
        winner, loser = (other, one) if before is one else (one, other)
    else:
        return join(None, one, other)
    place = place_of(winner)
    if place is not None and place.device.kind == "cpu":
        return join(None, winner, loser)
    if place is not None and place.device.kind == "fixed" and test.stands_for and _names_device(winner):
        part = winner.part if type(winner) is DeviceValue else "device"
        return DeviceValue(place._replace(device=test.stands_for, how="given", named_at=place.site), part)
    return winner


def _devices(one: Value, other: Value) -> Value:
    part: Part = next((side.part for side in (one, other) if type(side) is DeviceValue), "device")
    first, second = place_of(one), place_of(other)
    if part == "generator" and type(one) is not type(other):
        return DeviceValue(None, part)  # the other is a seed, or a generator of the caller's, which can be anywhere
    if first is None or second is None:
        return DeviceValue(None, part) if _names_device(one) and _names_device(other) else UNKNOWN
    if first.device == second.device or first.device.is_free:
        return DeviceValue(first, part)
    if second.device.is_free:
        return DeviceValue(second, part)
    gpu = second if first.device.kind == "cpu" else first
    return DeviceValue(gpu._replace(device=CHOSEN, how="given"), part)


def _moved_from(place: Place | None, earlier: Place | None) -> bool:
    if place is None or earlier is None or place.previous is None:
        return False
    return place.previous.site == earlier.site and place.previous.device == earlier.device


def _is_same_tensor_moved_to_gpu(place: Place, on_cpu: Place) -> bool:
    """Return whether two paths make a tensor by the same expression, and one of them moves it on to a fixed GPU."""
    if place.device.kind != "fixed" or place.previous is None or not on_cpu.is_default:
        return False
    return ast.dump(place.previous.site.node) == ast.dump(on_cpu.site.node)


def _arrays(test: Test | None, one: Value, other: Value) -> Value:
    """Join two values of which at least one is, or may be, an array."""
    first, second = place_of(one), place_of(other)
    if first is not None and second is not None:
        return _placed_arrays(test, one, other, first, second)
    known = first or second
    is_foreign = any(type(side) is Array and side.framework != "torch" for side in (one, other))
    if test is None or known is None or is_foreign:
        return _merged(one, other, None)
    return _merged(one, other, known) if known.device.is_free else _choice(test, one, other)


def _placed_arrays(test: Test | None, one: Value, other: Value, first: Place, second: Place) -> Value:
    """Join two arrays whose devices, `first` and `second`, are both known."""
    if not can_differ(first.device, second.device):
        return _merged(one, other, first if first.device.is_free else _either_origin(first, second))
    for moved, stayed in ((first, second), (second, first)):
        if _moved_from(moved, stayed):
            # A move that only some paths make is taken to be made whenever it is needed.
            if moved.device.kind == "cpu":
                return _merged(one, other, None)
            return _merged(one, other, moved._replace(device=CHOSEN) if moved.device.kind == "fixed" else moved)
        if test is not None and _is_same_tensor_moved_to_gpu(moved, stayed):
            return _merged(one, other, moved._replace(device=CHOSEN))  # so the test asks whether a GPU is in use
    return _merged(one, other, None) if test is None else _choice(test, one, other)


def _either_origin(first: Place, second: Place) -> Place:
    """Return the device record `first`, extended with the source lines that chose the same device in `second`.

    If the device is wrong, each of the lines that chose it needs its own change.
    """
    known = {place.site.node for place in (first, *first.others)}
    new = [place for place in (second, *second.others) if place.site.node not in known]
    if not new or len(known) >= MAX_ALTERNATIVES or _moved_from(first, second) or _moved_from(second, first):
        return first
    return first._replace(others=(*first.others, *(place._replace(others=()) for place in new)))


def _merged(one: Value, other: Value, place: Place | None) -> Value:
    first, second = array_of(one), array_of(other)
    if first is None or second is None:
        array, value = (first, one) if first else (second, other)
        if array is None or place is None:
            return UNKNOWN
        merged = Symbolic(Array(place, array.rank), parents=(value,) if type(value) is Symbolic else ())
        merged.evidence = int(type(value) is Array)
        return merged
    if first.framework != second.framework:
        return UNKNOWN
    exact = first.exact and second.exact and first.rank == second.rank
    array = Array(place, min(first.rank, second.rank), exact, first.framework)
    doubtful = tuple(side for side in (one, other) if type(side) is Symbolic)
    if not doubtful:
        return array
    merged = Symbolic(array, doubtful[0].name, doubtful)
    merged.evidence = max(side.certainty if type(side) is Symbolic else 1 for side in (one, other))
    return merged


def _items(test: Test | None, one: Items, other: Items, depth: int) -> Items:
    is_loose = not one.exact and not other.exact
    shared = [
        # Of samples, a tensor and the number that stands in for it on the other path may both be there.
        (a if type(a) is Array else b) if is_loose and _is_tensor_or_number(a, b) else join(test, a, b, None, depth)
        for a, b in zip(one.values, other.values, strict=False)
    ]
    rest = one.values[len(shared) :] + other.values[len(shared) :]
    exact = one.exact and other.exact and not rest
    return Items((*shared, *rest), True) if exact else samples((*shared, *rest))


def _is_tensor_or_number(one: Value, other: Value) -> bool:
    return (type(one) is Array and is_number(other)) or (is_number(one) and type(other) is Array)


def samples(values: tuple[Value, ...]) -> Items:
    """Return the contents of a sequence of unknown length whose elements are each like one of `values`."""
    return Items(values if len(values) <= MAX_SAMPLES else (blend(values),), False)


def _dicts(test: Test | None, one: Dict, other: Dict, depth: int) -> Dict:
    slots = one.slots | other.slots
    for key in one.slots.keys() & other.slots.keys():
        slots[key] = join(test, one.slots[key], other.slots[key], None, depth)
    if one.slots.keys() != other.slots.keys():
        slots[OPEN] = TRUE
    return Dict(slots)
