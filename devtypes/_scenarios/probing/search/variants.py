"""Queues the variants of working arguments that may reach lines which have not run yet."""

import heapq
import itertools
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace

from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.reading import guards
from devtypes._scenarios.probing.reading.guards import Aim, Line
from devtypes._scenarios.probing.search.aiming import Aiming, Change
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.values import CALL, INIT, Instance, Path, Plan, Value

_MOST_FOR_AIM = 20
_UNAIMED, _AFTER_FAILING = 6, 5
"""How far back in the queue a change goes that no condition has suggested, and one that needs correcting."""


@dataclass(frozen=True, order=True)
class Variant:
    """Working arguments with one change. The lowest priority goes first."""

    priority: float
    order: int
    starts: Sequence[Plan] = field(compare=False)
    """The changed arguments, and the same with the change made to all that were alike."""
    fixed: Collection[Path] = field(compare=False)
    """The paths that a correction must leave as they are."""
    aims: Sequence[Aim] = field(compare=False)
    has_failed: bool = field(default=False, compare=False)


class Variants:
    """The variants still to try for some aims. Each aim gets its first before any gets its second."""

    def __init__(self, candidates: Candidates, aims: Sequence[Aim], fixed: Collection[Path]) -> None:
        """Start an empty queue. The caller removes each aim from `aims` once it is reached."""
        self._candidates, self._aims, self._fixed = candidates, aims, fixed
        self._aiming = Aiming(candidates)
        self._queue: list[Variant] = []
        self._order = itertools.count()
        self._met: set[Hashable] = set()
        self._open = len(aims)

    def add_from(self, plan: Plan, reached: Collection[Line]) -> None:
        """Queue the variants of arguments that have run these lines, for the aims that other conditions now block."""
        blocked: dict[tuple[guards.Guard, ...], list[Aim]] = {}
        is_first = not self._met
        if len(self._aims) < self._open:  # What has led to one line may be half of the way to the next.
            self._met.clear()
        self._open = len(self._aims)
        for aim in self._aims:
            blocking = tuple(guards.blocking(aim, self._candidates.bodies, reached))
            if (aim, blocking) not in self._met:
                blocked.setdefault(blocking, []).append(aim)
        ranks: dict[Change, tuple[float, list[Aim]]] = {}
        for blocking, aims in blocked.items():
            for rank, change in enumerate(self._aiming.changes(plan, blocking)[:_MOST_FOR_AIM]):
                best, others = ranks.get(change, (rank, []))
                ranks[change] = min(best, rank), [*others, *aims]
        for rank, change in enumerate(self._aiming.other_modes(plan) if is_first else []):
            ranks.setdefault(change, (_UNAIMED + rank / 2, list(self._aims)))
        self._met.update((aim, blocking) for blocking, aims in blocked.items() for aim in aims)
        for change, (priority, aims) in ranks.items():
            if starts := self._starts(plan, change):
                kept = [path for path, value in change if not _may_be_corrected(plan, path, value)]
                heapq.heappush(self._queue, Variant(priority, next(self._order), starts, (*self._fixed, *kept), aims))

    def take(self) -> Variant | None:
        """Return the next variant that is meant for an aim which is still open, or None if there is none."""
        while self._queue:
            variant = heapq.heappop(self._queue)
            if any(aim in self._aims for aim in variant.aims):
                return variant
        return None

    def put_back(self, variant: Variant) -> None:
        """Queue a variant that has failed, to be corrected if nothing else reaches its aims."""
        heapq.heappush(self._queue, replace(variant, priority=variant.priority + _AFTER_FAILING, has_failed=True))

    def _starts(self, plan: Plan, change: Change) -> list[Plan]:
        changes = [dict(change)]
        (path, value), *_ = change
        if alike := _alike(plan, path, value, self._candidates.kind):
            changes.append(dict.fromkeys([path, *alike], value))
        return [self._changed(plan, each) for each in changes if not any(map(self._is_fixed, each))]

    def _is_fixed(self, path: Path) -> bool:
        return values.is_under(path, self._fixed) or any(values.is_under(fixed, [path]) for fixed in self._fixed)

    def _changed(self, plan: Plan, change: dict[Path, Value]) -> Plan:
        if not isinstance(owner := change.get(INIT), Instance):
            return values.changed(plan, change)
        parts = {(*INIT, name): part for name, part in owner.parts if self._candidates.accepts((*INIT, name), part)}
        others = {path: value for path, value in change.items() if path != INIT}
        return values.changed(plan, parts | others, without=[INIT])


def _alike(plan: Plan, path: Path, value: Value, kind: type | None) -> list[Path]:
    """Return the other arguments that may have to change with one: equal tensors, and objects of the same class."""
    if isinstance(value, Instance):
        same = [other for other, held in plan.items() if isinstance(held, Instance) and held.kind is value.kind]
        found = [*(other for other in same if other[:1] == CALL), *([INIT] if value.kind is kind else [])]
    else:
        found = [other for other in plan if isinstance(value, values.Tensor) and plan[other] == plan.get(path)]
    return [other for other in found if not values.is_under(other, [path]) and not values.is_under(path, [other])]


def _may_be_corrected(plan: Plan, path: Path, value: Value) -> bool:
    """Return whether a new value is a first guess, whose shape and parts are still to be found."""
    is_guess = isinstance(value, values.Tensor | values.Items | values.Record | values.Layer | Instance)
    return is_guess and path != INIT and type(plan.get(path)) is not type(value)
