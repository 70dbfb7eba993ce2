"""Decides the tag of each parameter, result and field, from the code and from the calls that a run saw."""

import enum
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from devtypes._annotate.evidence import Call, Evidence, is_result
from devtypes._diagnostics.observed_calls import CALL, MIXED, OBJECT, STATE
from devtypes._static.inferred import ON_CPU, OWN, RESULT, InferredFunction, Slot

_TAGGABLE = {"tensor", "tensors", "object", "plain", "none"}
"""The kinds of value that a tag on a whole annotation can judge."""
_GROUPS = {"Own": OWN, "CPU": ON_CPU, "Same": "same"}


class NewTypes(enum.Flag):
    """The types that may be given to a parameter or a result that has no annotation."""

    NONE = 0
    TENSOR = enum.auto()
    ANY = enum.auto()
    """`Annotated[Any, tag]`, which tells a type checker no more than it knew."""
    BOTH = TENSOR | ANY


class Limits(NamedTuple):
    """What a function may not get, since a checker has objected or a base allows more."""

    types: NewTypes = NewTypes.BOTH
    withheld: frozenset[str] = frozenset()
    """The results that get no tag. "return" stands for all members of a tuple too."""
    left_free: frozenset[str] = frozenset()
    """The parameters that a method which it overrides takes on any device."""


class Decision(NamedTuple):
    """A parameter, a result or a field, and the name of the device annotation to give it, such as "Same".

    An unannotated one is to be typed as a tensor if its slot `is_tensor`, and otherwise as `Any`. Only such a member of
    a tuple, whose other members get tags, may have "" for its own.
    """

    slot: Slot
    tag: str


def decide(function: InferredFunction, evidence: Evidence, limits: Limits) -> list[Decision]:
    """Return the device annotations for a function that its code proves, or that held in every observed call."""
    if function.kind in ("class", "batch"):
        return _of_fields(function, evidence.calls)
    own_slots = _as_overrides_agree(function.slots, evidence) if function.kind == "abstract" else function.slots
    all_slots = _with_observed_members(own_slots, evidence.calls)
    allowed = [slot for slot in all_slots if limits.withheld.isdisjoint((slot.name, slot.name.partition(".")[0]))]
    slots = [typed for slot in allowed if (typed := _typed(slot, evidence.calls, limits.types))]
    calls = _as_tags_see_them(evidence.calls, slots)
    proved = {slot.name: slot.group for slot in slots if slot.group}
    if not _holds_in(proved, calls):
        proved = {}
    elif function.has_conflict and not any(map(_uses_gpu, calls)):
        return []
    # What a method's own code leaves free, an override may well need beside something else.
    is_complete = function.is_complete and not evidence.overrides
    free = {slot.name for slot in slots if slot.name in limits.left_free} - evidence.tied
    groups = proved
    if not is_complete or len(proved) < len(slots):
        groups = _with_observed_ties(proved, [slot for slot in slots if slot.name not in free], calls)
        groups = {name: proved.get(name, name) for name in free} | groups
    free.update(slot.name for slot in slots if is_complete or _is_seen_or_said_to_be_free(slot.name, calls, evidence))
    tags = _tags(slots, groups, free - evidence.tied)
    decisions = _without_lone_result([found for found in tags if found.slot.kind != "object" or found.tag == "Own"])
    if all(decision.slot.kind in ("device", "batch") for decision in decisions):
        return []
    return _with_whole_tuple(_new(decisions, function.slots), all_slots, limits.types)


def tensor_slots(function: InferredFunction, evidence: Evidence) -> list[Slot]:
    """Return the parameters and results that are known to hold tensors, whether or not they can be tagged."""
    if function.kind in ("class", "batch"):
        return []
    return [
        slot
        for slot in _with_observed_members(function.slots, evidence.calls)
        if slot.kind != "batch"
        and (
            slot.kind == "tensors" or slot.is_tensor or {"tensor", "tensors", "assorted"} & _kinds(slot, evidence.calls)
        )
    ]


def _of_fields(cls: InferredFunction, seen: list[Call]) -> list[Decision]:
    """Return `Own` for each field that was always on its object's device, or `Same` for those of a batch.

    `Same` also ties a batch to the other tensors of a call that it is in, so it must have been with those too.
    """
    if any(slot.tag not in ("", "Own", "Same") for slot in cls.slots):
        return []
    slots = [typed for slot in cls.slots if (typed := _typed(slot, seen, NewTypes.NONE))]
    calls = _as_tags_see_them(seen, slots)
    own = [slot for slot in slots if _were_together([slot.name], [OBJECT], calls)]
    if own or cls.kind != "batch":
        return [Decision(slot, "Own") for slot in own if not slot.tag]
    on_gpu = [slot for slot in slots if _was_on_gpu(slot.name, calls) and _agree([slot.name], calls)]
    is_passed = any(CALL in call for call in calls)
    if not is_passed or not _agree([CALL, *(slot.name for slot in on_gpu)], calls):
        return []
    return [Decision(slot, "Same") for slot in on_gpu if not slot.tag]


def _as_overrides_agree(slots: Sequence[Slot], evidence: Evidence) -> list[Slot]:
    """Return an abstract method's parameters and results, each in the group that every override gives it."""
    agreed = []
    for slot in slots:
        tags = {override.get(slot.name, "") for override in evidence.overrides}
        agreed.append(slot._replace(group=_GROUPS.get(tags.pop(), "")) if len(tags) == 1 else slot)
    return agreed


def _is_seen_or_said_to_be_free(name: str, calls: list[Call], evidence: Evidence) -> bool:
    tags = {override.get(name) for override in evidence.overrides}
    return _was_on_gpu(name, calls) or tags == {"Anywhere"}


def _kinds(slot: Slot, calls: list[Call]) -> set[str]:
    return {call[slot.name].kind for call in calls if slot.name in call}


def _with_observed_members(slots: Sequence[Slot], calls: list[Call]) -> list[Slot]:
    """Return a function's parameters and results, splitting an unannotated result that was always an n-tuple.

    One that the code shows to be a tuple is made whole again if a call, of an override perhaps, gave something else.
    """
    shapes = {tuple(name for name in call if name.startswith(f"{RESULT}.")) for call in calls if RESULT in call}
    results = [slot for slot in slots if is_result(slot.name) and slot.kind == "unannotated"]
    others = [slot for slot in slots if slot not in results]
    if not results or not shapes:
        return list(slots)
    if results[0].name != RESULT:
        is_as_seen = shapes == {tuple(slot.name for slot in results)}
        return list(slots) if is_as_seen else [*others, Slot(RESULT, "unannotated")]
    if results[0].is_tensor or results[0].is_optional or len(shapes) != 1 or not (names := shapes.pop()):
        return list(slots)
    return others + [Slot(name, "unannotated") for name in names]


def _typed(slot: Slot, calls: list[Call], types: NewTypes) -> Slot | None:
    """Return a slot with the place and the type that its tag is to have, or None if it can have none."""
    kinds = _kinds(slot, calls)
    has_tensors = slot.is_tensor or bool(kinds & {"tensor", "tensors"})
    if slot.kind == "device":
        return slot if kinds <= {"device", "none"} else None
    if slot.tag:
        return slot
    if slot.kind == "object" and slot.name == RESULT:  # A module that a method builds for its own object.
        return slot._replace(leaves=(slot.whole,)) if slot.whole and slot.group == OWN else None
    if slot.kind == "unannotated":
        is_tensor = kinds <= {"tensor", "none"} and not slot.has_other_default and NewTypes.TENSOR in types
        if not has_tensors or not kinds <= _TAGGABLE or not (is_tensor or NewTypes.ANY in types):
            return None
        return slot._replace(is_tensor=is_tensor, is_optional=slot.is_optional or "none" in kinds)
    fits_whole = slot.whole is not None and kinds <= _TAGGABLE and (has_tensors or "object" in kinds)
    has_objects = "object" in kinds and _agree([slot.name], calls)
    if slot.whole is not None and fits_whole and (has_objects or not slot.leaves):
        return slot._replace(leaves=(slot.whole,)) if has_tensors or slot.kind != "any" else None
    return slot._replace(whole=None) if slot.leaves else None


def _as_tags_see_them(calls: list[Call], slots: list[Slot]) -> list[Call]:
    """Return the calls without the devices of the objects that stand where only the tensor of a union gets the tag."""
    narrow = {slot.name for slot in slots if slot.kind == "tensors" and slot.whole is None}
    return [
        call | {name: call[name]._replace(device="") for name in narrow & call.keys() if call[name].kind == "object"}
        for call in calls
    ]


def _device(name: str, call: Call) -> str:
    return "cpu" if name == ON_CPU else call[name].device if name in call else ""


def _uses_gpu(call: Call) -> bool:
    return any(value.device not in ("", "cpu") for value in call.values())


def _was_on_gpu(name: str, calls: list[Call]) -> bool:
    return any(_device(name, call) not in ("", "cpu", MIXED) for call in calls)


def _agree(names: Sequence[str], calls: list[Call]) -> bool:
    """Return whether the values of these names were on one device in every call."""
    found = [{_device(name, call) for name in names} - {""} for call in calls]
    return all(len(devices) <= 1 and MIXED not in devices for devices in found)


def _members(group: str, groups: dict[str, str]) -> list[str]:
    """Return the names of the parameters and results that are in one same-device group, as a recorded call has them."""
    return [name for name, own in groups.items() if own == group] + {OWN: [OBJECT], ON_CPU: [ON_CPU]}.get(group, [])


def _holds_in(groups: dict[str, str], calls: list[Call]) -> bool:
    return all(_agree(_members(group, groups), calls) for group in set(groups.values()))


def _were_together(ours: list[str], theirs: list[str], calls: list[Call]) -> bool:
    """Return whether two lists of values shared a device in every call, and were on a GPU together in at least one."""
    met = any(
        any(_was_on_gpu(name, [call]) for name in ours) and any(_was_on_gpu(name, [call]) for name in theirs)
        for call in calls
    )
    return met and _agree(ours + theirs, calls)


def _with_observed_ties(proved: dict[str, str], slots: list[Slot], calls: list[Call]) -> dict[str, str]:
    """Return each value's same-device group, after joining the groups that shared a device in every observed call."""
    groups = {slot.name: proved.get(slot.name, slot.name) for slot in slots if _agree([slot.name], calls)}
    settled = [OWN]
    for group in dict.fromkeys(groups.values()):
        if group in (OWN, ON_CPU):
            continue
        members = _members(group, groups)
        joined = next((other for other in settled if _were_together(members, _members(other, groups), calls)), None)
        if joined is None and all(name.startswith(RESULT) and name not in proved for name in members):
            joined = _group_of_results(members, groups, calls)
        if joined is None:
            settled.append(group)
        else:
            groups |= dict.fromkeys(members, joined)
    return groups


def _group_of_results(names: list[str], groups: dict[str, str], calls: list[Call]) -> str | None:
    """Return the device of results that follow no parameter: the CPU, that of the method's object, or None."""
    if _agree([*names, ON_CPU], calls) and any(_uses_gpu(call) and _device(names[0], call) for call in calls):
        return ON_CPU
    takes_tensors = any(not name.startswith(RESULT) for name in groups)
    has_device = any(_device(OBJECT, call) for call in calls)
    return OWN if not takes_tensors and not has_device and _were_together(names, [STATE], calls) else None


def _new(decisions: list[Decision], slots: Sequence[Slot]) -> list[Decision]:
    """Return the device annotations that a function still lacks, renamed to agree with those that it already has."""
    if any(slot.tag == "?" for slot in slots):
        return []
    together = {decision.slot.name for decision in decisions if decision.tag == "Same"}
    inside = {slot.tag for slot in slots if slot.tag and slot.name in together}
    is_name_taken = any(slot.tag == "Same" and slot.name not in together for slot in slots)
    same = "Same" if not inside and not is_name_taken else inside.pop() if inside in ({"Same"}, {"Own"}) else ""
    renamed = (decision._replace(tag=same) if decision.tag == "Same" else decision for decision in decisions)
    return [decision for decision in renamed if decision.tag and not decision.slot.tag]


def _without_lone_result(decisions: list[Decision]) -> list[Decision]:
    """Drop `Same` from a result if nothing else has it, since it would demand nothing."""
    same = [decision.slot for decision in decisions if decision.tag == "Same"]
    return [decision for decision in decisions if not (same == [decision.slot] and is_result(decision.slot.name))]


def _with_whole_tuple(decisions: list[Decision], slots: list[Slot], types: NewTypes) -> list[Decision]:
    """Add the untagged members of an unannotated tuple, which are typed as `Any`, or drop the others if none may be."""
    members = {slot.name: slot for slot in slots if slot.kind == "unannotated" and slot.name.startswith(f"{RESULT}.")}
    tagged = {decision.slot.name: decision for decision in decisions if decision.slot.name in members}
    others = [decision for decision in decisions if decision.slot.name not in members]
    if not tagged or (len(tagged) < len(members) and NewTypes.ANY not in types):
        return others
    return others + [tagged.get(name, Decision(slot._replace(is_tensor=False), "")) for name, slot in members.items()]


def _tags(slots: list[Slot], groups: dict[str, str], free: set[str]) -> Iterator[Decision]:
    """Yield the annotation (`Same`, `Own`, `CPU` or `Anywhere`) for each parameter and result, by its device group.

    Only these aliases are used, since ruff takes the string in `Device["name"]` for a type.
    """
    sizes = Counter(group for group in groups.values() if group not in (OWN, ON_CPU))
    largest = next((group for group, size in sizes.most_common(1) if size > 1), None)
    for slot in slots:
        group = groups.get(slot.name)
        if group in (OWN, ON_CPU):
            yield Decision(slot, "Own" if group == OWN else "CPU")
        elif group is not None and group == largest:
            yield Decision(slot, "Same")
        elif (
            group is not None
            and sizes[group] == 1
            and slot.kind != "device"
            and not is_result(slot.name)
            and slot.name in free
        ):
            yield Decision(slot, "Anywhere")
