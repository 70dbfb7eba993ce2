"""Searches for arguments that work. Each failure suggests changes, and those of the call that got furthest go first."""

import ast
import heapq
import itertools
import re
import traceback
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from devtypes._scenarios.probing import limits, values
from devtypes._scenarios.probing.operations import OperationCounter
from devtypes._scenarios.probing.reading.callees import is_module
from devtypes._scenarios.probing.reading.guards import Aim, Line
from devtypes._scenarios.probing.search import changes, demands
from devtypes._scenarios.probing.search.attempts import Attempts, Failure, describe, tests_before
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.making import Placing
from devtypes._scenarios.probing.search.variants import Variant, Variants
from devtypes._scenarios.probing.values import CALL, Path, Plan


class _Budget(NamedTuple):
    """A number of calls and an amount of work, which a search for arguments may spend or has spent."""

    attempts: int
    work: float
    """The work, in the operation counter's seconds."""


class _Budgets(NamedTuple):
    """The limits on a whole search for arguments, on a stretch with no progress, and on varying working arguments."""

    whole: _Budget
    idle: _Budget
    variant: _Budget


_FOR_MODULE = _Budgets(_Budget(250, 5.0), _Budget(70, 1.5), _Budget(25, 0.3))
_FOR_OTHERS = _Budgets(_Budget(150, 2.0), _Budget(45, 1.0), _Budget(10, 0.2))
_PER_AIM = _Budget(20, 0.25)
"""What the variants of one plan may spend for each line to reach."""
_PROMISING = _Budget(25, 0.4)
_MOST_EFFORT, _EFFORT_WHEN_ASKED = 8, 2
_FALLING_BEHIND = 2.5
"""The extra cost of a change for each time that a later attempt has got further than the one which it changes."""


@dataclass(frozen=True)
class NotFound:
    """The outcome of a failed search: the arguments that got furthest, and why their call stopped."""

    plan: Plan
    is_built: bool
    reason: str
    is_out_of_memory: bool = False
    was_tried: bool = False
    """Whether any attempt was made. None is for an `--input` that does not fit the parameters."""
    lacks_state: bool = False
    """Whether the called object lacked an attribute."""
    suspects: Collection[str] | None = None
    """The attributes whose values may have caused the failure, or None if any may have."""


def _not_found(plan: Plan, failure: Failure) -> NotFound:
    is_about_state = failure.is_about_owner or "NoneType" in failure.message
    return NotFound(
        plan,
        failure.is_built,
        describe(failure.error),
        limits.is_out_of_memory(failure.error),
        was_tried=True,
        lacks_state=failure.is_about_owner,
        suspects=None if is_about_state else failure.attributes_read,
    )


class _Entry(NamedTuple):
    """A change of arguments in the search's queue. The lowest priority goes first."""

    priority: float
    order: int
    spent: float
    """The cost of the changes since the last that got further."""
    parent: Plan
    change: Plan


class Finder:
    """A best-first search for arguments with which one module or function runs."""

    def __init__(self, candidates: Candidates, counter: OperationCounter, gpu: torch.device) -> None:
        self.makes_up_state = False
        """Whether the attributes that the called object lacks are given values."""
        self._candidates, self._counter, self._gpu = candidates, counter, gpu
        self._attempts = Attempts(candidates, counter)
        self._placing = Placing()
        self._budgets = _FOR_MODULE if candidates.callee.style == "module" else _FOR_OTHERS

    def find(self, given: Plan, fixed: Collection[Path]) -> Plan | NotFound:
        """Return a set of arguments that works and has the given values, or `NotFound`.

        Nothing under `fixed` is changed.
        """
        found = self._search(self._candidates.starts(given, fixed), fixed, self._budgets.whole)
        if isinstance(found, NotFound) and found.is_built and is_module(self._candidates.kind):
            # Training may need what evaluation does without, such as targets.
            plan, failure = self._attempts.run(found.plan, self._placing, is_training=False)
            return found if failure else plan
        return found

    def find_with_tensor_input(self, plans: Sequence[Plan]) -> Plan | None:
        """Return arguments that work with a tensor as the first input, if none of the sets in `plans` has a tensor."""
        slots = self._candidates.slots
        first = next((path for path in slots if path[:-1] == CALL and slots[path].is_required), None)
        if first is None or slots[first].hint is not None or any(map(_has_tensor_input, plans)):
            return None
        found = self._search([values.changed(plans[0], {first: values.Tensor()})], (), self._budgets.variant)
        return found if not isinstance(found, NotFound) and _has_tensor_input(found) else None

    def aim(self, plan: Plan, fixed: Collection[Path], aims: list[Aim], is_asked: bool) -> Iterator[Plan]:
        """Yield variants of working arguments that reach more of the lines in `aims`, and remove those from `aims`.

        It must follow the `find` that gave the plan. With `is_asked`, the aims are targets, and it tries harder.
        """
        attempts = self._attempts
        aims[:] = [aim for aim in aims if not aim.is_in(attempts.lines)]
        if not aims:
            return
        attempts.traced_files = {body.file for body in self._candidates.bodies}
        attempts.forget()
        attempts.run(plan, self._placing, is_training=True)
        seen = set(attempts.lines)
        aims[:] = [aim for aim in aims if not aim.is_in(seen)]
        effort = min(len(aims) + 1, _MOST_EFFORT) * (_EFFORT_WHEN_ASKED if is_asked else 1)
        start, budget = self._spent(), _Budget(_PER_AIM.attempts * effort, _PER_AIM.work * effort)
        variants = Variants(self._candidates, aims, fixed)
        variants.add_from(plan, seen)
        while aims and self._is_within(start, budget) and (variant := variants.take()) is not None:
            other = self._try_variant(variant, variants, seen)
            if other is None:
                continue
            seen |= attempts.lines
            left = [aim for aim in aims if not aim.is_in(attempts.lines)]
            if len(left) < len(aims):
                aims[:] = left
                yield other
            variants.add_from(other, attempts.lines)
        attempts.traced_files = ()

    def _try_variant(self, variant: Variant, variants: Variants, seen: Collection[Line]) -> Plan | None:
        """Return a variant's arguments if they work. One that fails on new lines is corrected at once, others later."""
        if not variant.has_failed:
            is_promising = False
            for start in variant.starts:
                plan, failure = self._attempt(start)
                if failure is None:
                    return plan
                is_promising |= not self._attempts.lines.issubset(seen)
            if not is_promising:
                variants.put_back(variant)
                return None
        budget = self._budgets.variant if variant.has_failed else _PROMISING
        found = self._search(variant.starts, variant.fixed, budget)
        return None if isinstance(found, NotFound) else found

    def _search(self, starts: Sequence[Plan], fixed: Collection[Path], budget: _Budget) -> Plan | NotFound:
        """Search from these arguments, and return a set that works, or the furthest failure within the budget."""
        order = itertools.count()
        frontier = [
            _Entry(position - _FALLING_BEHIND - 0.1, next(order), 0, {}, start) for position, start in enumerate(starts)
        ]
        tried, met = set[Hashable](), set[Hashable]()
        best, furthest, advances = NotFound({}, False, ""), tuple[int, ...](), 0
        start = advanced = self._spent()
        while frontier and self._is_within(start, budget) and self._is_within(advanced, self._budgets.idle):
            _, _, spent, parent, change = heapq.heappop(frontier)
            if (key := frozenset((plan := values.changed(parent, change)).items())) in tried:
                continue
            plan, failure = self._attempt(plan)
            if failure is None:
                return plan
            tried |= {key, frozenset(plan.items())}
            if failure.progress > furthest:
                furthest, advances, spent, advanced = failure.progress, advances + 1, 0, self._spent()
                best = _not_found(plan, failure)
            elif (failure.progress, failure.text) in met and not demands.is_too_small(failure):
                continue
            else:
                spent += 1 if failure.progress == furthest else 2
            met.add((failure.progress, failure.text))
            state = list(changes.missing_state(plan, failure, self._candidates)) if self.makes_up_state else []
            for cost, change in state or changes.after_failure(plan, failure, self._candidates):
                if change and not _is_fixed(change, fixed):
                    priority = spent + cost - advances * _FALLING_BEHIND
                    heapq.heappush(frontier, _Entry(priority, next(order), spent + cost / 2, plan, change))
            traceback.clear_frames(failure.error.__traceback__)  # They hold the attempt's tensors, in a cycle.
        return best

    def _attempt(self, plan: Plan) -> tuple[Plan, Failure | None]:
        """Try one set of arguments, and again with gradients or on a GPU if the failure asks for that."""
        plan, failure = self._attempts.run(plan, self._placing, is_training=True)
        if failure is not None and not self._attempts.needs_gradients and "grad" in failure.text:
            self._attempts.needs_gradients = True
            return self._attempt(plan)
        if failure is not None and self._placing.device is not self._gpu and _wants_gpu(failure):
            self._attempts.forget()
            self._placing = Placing(self._gpu)
            return self._attempt(plan)
        return plan, failure

    def _spent(self) -> _Budget:
        return _Budget(self._attempts.count, self._attempts.work)

    def _is_within(self, since: _Budget, budget: _Budget) -> bool:
        return all(now - then < most for now, then, most in zip(self._spent(), since, budget, strict=True))


def _has_tensor_input(plan: Plan) -> bool:
    return any(path[:1] == CALL and isinstance(value, values.Tensor) for path, value in plan.items())


def _is_fixed(change: Plan, fixed: Collection[Path]) -> bool:
    """Return whether a change touches an argument that must stay as it is."""
    return bool(fixed) and any(values.is_under(path, fixed) for path in change)


def _wants_gpu(failure: Failure) -> bool:
    """Return whether the code refused to run without a GPU, as `assert x.is_cuda` does."""
    if not isinstance(failure.error, AssertionError | NotImplementedError | ValueError):
        return False
    tests = (ast.unparse(test) for _, site in failure.stack[:1] for test in tests_before(site))
    return bool(re.search(r"(?i)cuda|gpu", " ".join([failure.message, *tests])))
