"""Searches for arguments that work. Each failure suggests changes, and those of the furthest attempt go first."""

import ast
import heapq
import inspect
import itertools
import re
import traceback
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from devtypes._scenarios.probing import limits, values
from devtypes._scenarios.probing.operations import OperationCounter
from devtypes._scenarios.probing.search import changes, demands, variants
from devtypes._scenarios.probing.search.attempts import Attempts, Failure, describe, tests_before
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.making import Placing
from devtypes._scenarios.probing.values import CALL, INIT, Path, Plan


class _Budget(NamedTuple):
    """An amount of searching."""

    attempts: int
    work: float
    """The work, in the operation counter's seconds."""


_WHOLE, _IDLE = _Budget(250, 5.0), _Budget(70, 1.5)
"""The budgets of a whole search, and of a stretch in which no attempt gets further."""
_VARIANT, _VARIANTS = _Budget(25, 0.3), 1.0
_FALLING_BEHIND = 2.5
"""The extra cost of a change for each time that a later attempt has got further than the one which it changes."""


@dataclass(frozen=True)
class NotFound:
    """The outcome of a search that failed: the attempt that got furthest, and why it stopped."""

    plan: Plan
    is_built: bool
    reason: str
    is_out_of_memory: bool = False


class _Entry(NamedTuple):
    """A change that waits to be tried. The lowest priority goes first."""

    priority: float
    order: int
    spent: float
    """The cost of the changes since the last that got further."""
    parent: Plan
    change: Plan


class Finder:
    """A best-first search for the arguments of one module class."""

    def __init__(self, candidates: Candidates, counter: OperationCounter, gpu: torch.device) -> None:
        self._candidates, self._counter, self._gpu = candidates, counter, gpu
        self._attempts = Attempts(candidates, counter)
        self._placing = Placing()

    def find(self, given: Plan, fixed: Collection[Path]) -> list[Plan] | NotFound:
        """Return a plan that works, and then others that reach more code. Nothing under `fixed` is changed."""
        examples = (values.changed(example, given) for example in self._candidates.examples)
        found = self._search([given, *examples], fixed, _WHOLE)
        if not isinstance(found, NotFound):
            return [found, *self._variants(found, fixed)]
        if found.is_built:  # Training may need what evaluation does without, such as targets.
            plan, failure = self._attempts.run(found.plan, self._placing, is_training=False)
            return found if failure else [plan]
        return found

    def find_with_tensor_input(self, plans: Sequence[Plan]) -> Plan | None:
        """Return arguments that work with a tensor as the first input, if none of these plans passes any tensor."""
        slots = self._candidates.slots
        first = next((path for path in slots if path[:-1] == CALL and slots[path].is_required), None)
        if first is None or slots[first].hint is not None or any(map(_has_tensor_input, plans)):
            return None
        found = self._search([values.changed(plans[0], {first: values.Tensor()})], (), _VARIANT)
        return found if not isinstance(found, NotFound) and _has_tensor_input(found) else None

    def _variants(self, plan: Plan, fixed: Collection[Path]) -> Iterator[Plan]:
        """Yield variants of a working plan that reach lines which make or move tensors, and which it did not reach."""
        kind, limit = self._candidates.kind, self._attempts.work + _VARIANTS
        file = getattr(inspect.getmodule(kind), "__file__", None)

        def reached() -> set[int]:
            return {line for where, line in self._attempts.lines if where == file}

        wanted = variants.unreached(kind, seen := reached())
        built = {path: value for path, value in plan.items() if path[:1] == INIT or _is_fixed({path: value}, fixed)}
        for change in variants.changes(self._candidates, plan) if wanted else ():
            if not wanted or self._attempts.work > limit or _is_fixed(change, fixed):
                continue
            held = [path for path, value in change.items() if not isinstance(value, values.Tensor)]
            other = self._search([values.changed(base, change) for base in (plan, built)], (*fixed, *held), _VARIANT)
            if not isinstance(other, NotFound) and wanted & reached():
                wanted = variants.unreached(kind, seen := seen | reached())
                yield other

    def _search(self, starts: Sequence[Plan], fixed: Collection[Path], budget: _Budget) -> Plan | NotFound:
        """Return the first plan that works, starting from these, or the furthest failure once the budget is spent."""
        order = itertools.count()
        frontier = [
            _Entry(position - _FALLING_BEHIND - 0.1, next(order), 0, {}, start) for position, start in enumerate(starts)
        ]
        tried, met = set[Hashable](), set[Hashable]()
        best, furthest, advances = NotFound({}, False, ""), tuple[int, ...](), 0
        start = advanced = self._spent()
        while frontier and self._is_within(start, budget) and self._is_within(advanced, _IDLE):
            _, _, spent, parent, change = heapq.heappop(frontier)
            if (key := frozenset((plan := values.changed(parent, change)).items())) in tried:
                continue
            plan, failure = self._attempt(plan)
            if failure is None:
                return plan
            tried |= {key, frozenset(plan.items())}
            if failure.progress > furthest:
                furthest, advances, spent, advanced = failure.progress, advances + 1, 0, self._spent()
                best = NotFound(plan, failure.is_built, describe(failure.error), limits.is_out_of_memory(failure.error))
            elif (failure.progress, failure.text) in met and not demands.is_too_small(failure):
                continue
            else:
                spent += 1 if failure.progress == furthest else 2
            met.add((failure.progress, failure.text))
            for cost, change in changes.after_failure(plan, failure, self._candidates):
                if change and not _is_fixed(change, fixed):
                    priority = spent + cost - advances * _FALLING_BEHIND
                    heapq.heappush(frontier, _Entry(priority, next(order), spent + cost / 2, plan, change))
            traceback.clear_frames(failure.error.__traceback__)  # They hold the attempt's tensors, in a cycle.
        return best

    def _attempt(self, plan: Plan) -> tuple[Plan, Failure | None]:
        """Try a plan, and try it again with gradients or on a GPU if its failure asks for that."""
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
    return any(path[: len(prefix)] == prefix for path in change for prefix in fixed)


def _wants_gpu(failure: Failure) -> bool:
    """Return whether the code refused to run without a GPU, as `assert x.is_cuda` does."""
    if not isinstance(failure.error, AssertionError | NotImplementedError | ValueError):
        return False
    tests = (ast.unparse(test) for _, site in failure.stack[:1] for test in tests_before(site))
    return bool(re.search(r"(?i)cuda|gpu", " ".join([str(failure.error), *tests])))
