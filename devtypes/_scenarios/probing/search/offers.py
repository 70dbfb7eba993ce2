"""Turns calls known from tests, the source and earlier searches into first arguments to try for one function."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.examples.store import Arguments, Example
from devtypes._scenarios.probing.reading.callees import Callee
from devtypes._scenarios.probing.reading.signatures import Slot
from devtypes._scenarios.probing.search import hints, names
from devtypes._scenarios.probing.search.knowledge import Knowledge
from devtypes._scenarios.probing.values import CALL, INIT, Path, Plan, Value

_MOST = 4


@dataclass
class Offers:
    """The sets of arguments, taken from known calls, from which a search can start."""

    tried: list[Plan] = field(default_factory=list)
    """Those whose values have worked in a run, for this callee or for another method of its class."""
    written: list[Plan] = field(default_factory=list)
    """Those that were read from calls in the source."""
    own: dict[Path, list[Value]] = field(default_factory=dict)
    """The values that people, in tests or in the source, pass to this very callee and its constructor."""


def for_callee(callee: Callee, knowledge: Knowledge, slots: Mapping[Path, Slot]) -> Offers:
    """Return the sets of arguments that known calls suggest for a function and its object's constructor."""
    of_call = [slot for path, slot in slots.items() if path[:-1] == CALL]
    of_constructor = [slot for path, slot in slots.items() if path[:-1] == INIT]
    function, kind, offers = callee.function, callee.kind, Offers()
    own = knowledge.examples.of_function(function, kind) if function else []
    others = knowledge.examples.of_class(kind) if kind else []
    offers.tried += [_plan(example.built_with, example.arguments) for example in own[:_MOST]]
    offers.tried += [_plan(example.built_with, dict(_borrowed(example, of_call))) for example in others[:_MOST]]

    read = knowledge.call_sites.arguments
    built_with = list(read(kind, of_constructor, knowledge.classes))[: 2 * _MOST] if kind else []
    is_called_by_name = function is not None and callee.style in ("method", "function")
    calls = list(read(function, of_call, knowledge.classes))[:_MOST] if is_called_by_name else []
    working = others[0].built_with if others else {}
    offers.written += [_plan(working, arguments) for arguments in calls]
    offers.written += [_plan(arguments, calls[0] if calls else {}) for arguments in built_with]

    real = [_plan(example.built_with, example.arguments) for example in own if example.is_from_test]
    real += [_plan(example.built_with, {}) for example in others if example.is_from_test]
    real += [*(_plan({}, arguments) for arguments in calls), *(_plan(arguments, {}) for arguments in built_with)]
    for path, value in (pair for plan in real for pair in plan.items()):
        offers.own.setdefault(path, []).append(value)
    return offers


def _plan(built_with: Arguments, arguments: Arguments) -> Plan:
    plan = {(*INIT, name): value for name, value in built_with.items()}
    return plan | {(*CALL, name): value for name, value in arguments.items()}


def borrowed_from(plan: Plan, root: Path, callee: Callee) -> Plan:
    """Return arguments for a method, taken from those of an earlier call on its object."""
    earlier = Example({}, values.folded(plan, root), is_from_test=False)
    return _plan({}, dict(_borrowed(earlier, callee.slots())))


def _borrowed(example: Example, slots: list[Slot]) -> Iterator[tuple[str, Value]]:
    """Yield values for required parameters from another method's call: by name, or its first tensor as first input."""
    first = next(iter(example.arguments.values()), None)
    for position, slot in enumerate(slots):
        if slot.is_required and slot.name in example.arguments:
            yield slot.name, example.arguments[slot.name]
        elif slot.is_required and not position and isinstance(first, values.Tensor) and _may_be_data(slot):
            yield slot.name, first


def _may_be_data(slot: Slot) -> bool:
    usual = names.values_for(slot.name, is_input=True, is_forward=False) + hints.allowed(slot.hint, True)
    return not slot.name.startswith("*") and all(isinstance(value, values.Tensor) for value in usual)
