"""Decides the tag of each parameter and result of one function, from its code and from the calls that a run saw."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from devtypes._diagnostics.observed_calls import MIXED, OBJECT, STATE, ObservedCall, ObservedValue
from devtypes._static.inferred import ON_CPU, OWN, RESULT, InferredFunction, Slot

_Call = dict[str, ObservedValue]


class Decision(NamedTuple):
    """A parameter or a result of a function, and the name of the device annotation to give it, such as "Same"."""

    slot: Slot
    tag: str


def decide(function: InferredFunction, observed: Sequence[ObservedCall]) -> list[Decision]:
    """Return the device annotations for a function that its code proves, or that held in every observed call."""
    calls = [{value.name: value for value in call.values} for call in observed]
    names = {slot.name for slot in function.slots if not _is_result(slot)}
    calls = [call for call in calls if names <= call.keys()]  # The others are of a setter, or of an older version.
    all_slots = _with_observed_members(function.slots, calls)
    slots = [typed for slot in all_slots if (typed := _typed(slot, calls))]
    proved = {slot.name: slot.group for slot in slots if slot.group}
    if not _holds_in(proved, calls):
        proved = {}
    elif function.has_conflict and not any(map(_uses_gpu, calls)):
        return []
    groups = proved if function.is_complete and len(proved) == len(slots) else _with_observed_ties(proved, slots, calls)
    is_free = {slot.name: function.is_complete or _was_on_gpu(slot.name, calls) for slot in slots}
    decisions = _writable(list(_tags(slots, groups, is_free)), all_slots)
    return _new(decisions, function.slots) if any(decision.slot.kind != "device" for decision in decisions) else []


def tensor_slots(function: InferredFunction, observed: Sequence[ObservedCall]) -> list[Slot]:
    """Return the parameters and results that are known to hold tensors, whether or not they can be tagged."""
    calls = [{value.name: value for value in call.values} for call in observed]
    slots = _with_observed_members(function.slots, calls)
    return [
        slot
        for slot in slots
        if slot.kind == "tensors" or slot.is_tensor or {"tensor", "tensors"} & _kinds(slot, calls)
    ]


def _is_result(slot: Slot) -> bool:
    return slot.name.partition(".")[0] == RESULT


def _kinds(slot: Slot, calls: list[_Call]) -> set[str]:
    return {call[slot.name].kind for call in calls if slot.name in call}


def _with_observed_members(slots: Sequence[Slot], calls: list[_Call]) -> list[Slot]:
    """Return a function's parameters and results, splitting an unannotated result that was always an n-tuple."""
    whole = next((slot for slot in slots if slot.name == RESULT and slot.kind == "unannotated"), None)
    members = {tuple(name for name in call if name.startswith(f"{RESULT}.")) for call in calls if RESULT in call}
    if whole is None or whole.is_tensor or whole.is_optional or len(members) != 1 or not (names := members.pop()):
        return list(slots)
    return [slot for slot in slots if slot is not whole] + [Slot(name, "unannotated") for name in names]


def _typed(slot: Slot, calls: list[_Call]) -> Slot | None:
    """Return a parameter or result if a device annotation can be written for it, or else None.

    An unannotated one must be known to be one tensor, or None.
    """
    kinds = _kinds(slot, calls)
    if slot.kind != "unannotated":
        is_untrue = bool(kinds) and slot.kind == "device" and not kinds <= {"device", "none"}
        return slot if (slot.leaves or slot.tag) and not is_untrue else None
    if not kinds <= {"tensor", "none"} or not (slot.is_tensor or "tensor" in kinds):
        return None
    return slot._replace(is_optional=slot.is_optional or "none" in kinds)


def _device(name: str, call: _Call) -> str:
    return "cpu" if name == ON_CPU else call[name].device if name in call else ""


def _uses_gpu(call: _Call) -> bool:
    return any(value.device not in ("", "cpu") for value in call.values())


def _was_on_gpu(name: str, calls: list[_Call]) -> bool:
    return any(_device(name, call) not in ("", "cpu", MIXED) for call in calls)


def _agree(names: Sequence[str], calls: list[_Call]) -> bool:
    """Return whether the values of these names were on one device in every call."""
    found = [{_device(name, call) for name in names} - {""} for call in calls]
    return all(len(devices) <= 1 and MIXED not in devices for devices in found)


def _members(group: str, groups: dict[str, str]) -> list[str]:
    """Return the names of the parameters and results that are in one same-device group, as a recorded call has them."""
    return [name for name, own in groups.items() if own == group] + {OWN: [OBJECT], ON_CPU: [ON_CPU]}.get(group, [])


def _holds_in(groups: dict[str, str], calls: list[_Call]) -> bool:
    return all(_agree(_members(group, groups), calls) for group in set(groups.values()))


def _were_together(ours: list[str], theirs: list[str], calls: list[_Call]) -> bool:
    """Return whether two lists of values shared a device in every call, and were on a GPU together in at least one."""
    met = any(
        any(_was_on_gpu(name, [call]) for name in ours) and any(_was_on_gpu(name, [call]) for name in theirs)
        for call in calls
    )
    return met and _agree(ours + theirs, calls)


def _with_observed_ties(proved: dict[str, str], slots: list[Slot], calls: list[_Call]) -> dict[str, str]:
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


def _group_of_results(names: list[str], groups: dict[str, str], calls: list[_Call]) -> str | None:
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


def _writable(decisions: list[Decision], slots: list[Slot]) -> list[Decision]:
    """Drop the tags of an unannotated tuple unless each member has one, since the others' types are not known."""
    members = {slot.name for slot in slots if slot.kind == "unannotated" and slot.name.startswith(f"{RESULT}.")}
    if not members <= {decision.slot.name for decision in decisions}:
        decisions = [decision for decision in decisions if decision.slot.name not in members]
    same = [decision.slot for decision in decisions if decision.tag == "Same"]
    return [decision for decision in decisions if not (same == [decision.slot] and _is_result(decision.slot))]


def _tags(slots: list[Slot], groups: dict[str, str], is_free: dict[str, bool]) -> Iterator[Decision]:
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
            and not _is_result(slot)
            and is_free[slot.name]
        ):
            yield Decision(slot, "Anywhere")
