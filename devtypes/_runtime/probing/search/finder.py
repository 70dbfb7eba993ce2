"""A best-first search: each failure suggests changes, and those that follow the furthest attempt go first."""

import ast
import heapq
import itertools
import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

import torch

from devtypes._runtime.probing import limits, values
from devtypes._runtime.probing.meter import Meter
from devtypes._runtime.probing.search import demands, repairs
from devtypes._runtime.probing.search.attempts import Attempts, Failure, describe, tests_before
from devtypes._runtime.probing.search.guesses import Guesses
from devtypes._runtime.probing.search.making import Placing
from devtypes._runtime.probing.values import Path, Plan

_MOST_ATTEMPTS, _MOST_IDLE = 250, 70
"""In all, and since the last that got further."""
_MOST_WORK, _MOST_IDLE_WORK = 6.0, 1.5
"""In the meter's seconds."""
_FALLING_BEHIND = 2.5
"""What a change costs more for each time that another attempt has got further than the one which it changes."""


@dataclass(frozen=True)
class NotFound:
    """The attempt that got furthest."""

    plan: Plan
    is_built: bool
    reason: str
    is_out_of_memory: bool


def find(guesses: Guesses, meter: Meter, gpu: torch.device, given: Plan, fixed: Collection[Path]) -> Plan | NotFound:
    """Arguments that work. `given` has the user's own, and nothing under the paths in `fixed` is changed."""
    attempts, placing, is_training = Attempts(guesses, meter), Placing(), True
    starts: Sequence[Plan] = [
        given,
        *(values.changed(each, given) for each in guesses.examples if not _is_fixed(each, fixed)),
    ]
    order = itertools.count()
    frontier: list[_Entry] = [(1.5 * n - _FALLING_BEHIND, next(order), 0, {}, each) for n, each in enumerate(starts)]
    tried: set[Hashable] = set()
    met: set[Hashable] = set()
    best: NotFound | None = None
    furthest: tuple[int, ...] = ()
    advances, count, last_count, last_work = 0, 0, 0, 0.0
    while frontier and count < _MOST_ATTEMPTS and count - last_count < _MOST_IDLE:
        if attempts.work > _MOST_WORK or attempts.work - last_work > _MOST_IDLE_WORK:
            break
        _, _, spent, parent, changes = heapq.heappop(frontier)
        if (key := frozenset((plan := values.changed(parent, changes)).items())) in tried:
            continue
        count += 1
        plan, failure = attempts.run(plan, placing, is_training)
        if failure is not None and placing.device is not gpu and _wants_gpu(failure):
            attempts.forget()
            plan, failure = attempts.run(plan, placing := Placing(gpu), is_training)
        if failure is None:
            return plan
        tried |= {key, frozenset(plan.items())}
        if best is None or failure.progress > furthest:
            furthest, advances, spent, last_count, last_work = failure.progress, advances + 1, 0.0, count, attempts.work
            best = NotFound(plan, failure.is_built, describe(failure.error), limits.is_out_of_memory(failure.error))
        elif (failure.progress, failure.text) in met and not demands.is_too_small(failure):
            continue
        else:
            spent += 1 if failure.progress == furthest else 2
        met.add((failure.progress, failure.text))
        for cost, changes in repairs.moves(plan, failure, guesses):
            if changes and not _is_fixed(changes, fixed):
                priority = spent + cost - advances * _FALLING_BEHIND
                heapq.heappush(frontier, (priority, next(order), spent + cost / 2, plan, changes))
    assert best is not None
    # Training may need what only evaluation does without, such as targets.
    if best.is_built and (last := attempts.run(best.plan, placing, is_training=False))[1] is None:
        return last[0]
    return best


_Entry = tuple[float, int, float, Plan, Plan]


def _is_fixed(changes: Plan, fixed: Collection[Path]) -> bool:
    return any(path[: len(each)] == each for path in changes for each in fixed)


def _wants_gpu(failure: Failure) -> bool:
    """As `assert x.is_cuda` does."""
    if not isinstance(failure.error, AssertionError | NotImplementedError | ValueError):
        return False
    tests = (ast.unparse(test) for _, site in failure.stack[:1] for test in tests_before(site))
    return bool(re.search(r"(?i)cuda|gpu", " ".join([str(failure.error), *tests])))
