"""Reuses the result of a call that a long entry point makes again and again with the same devices.

A training script calls its model from many branches and loops, and following each of those would use up the budget.
"""

from collections.abc import Callable, Hashable

from devtypes._static.context.escapes import unfollowed
from devtypes._static.domain.queries import contents, place_of
from devtypes._static.domain.references import HOME, Instance
from devtypes._static.domain.structures import Call, Value
from devtypes._static.domain.values import Const, Function
from devtypes._static.eval.interpreter import Interpreter
from devtypes._static.models import copies

_MOST_RUNS, _LONG_RUN = 4, 100
"""How often a long entry point follows a function that takes more than so many statements, whatever the arguments."""


def follow(ev: Interpreter, function: Function, call: Call, run: Callable[[], Value]) -> Value:
    """Return a call's result: cached from an earlier call with equal devices that moved nothing, or else `run()`."""
    if ev.budget.steps < ev.budget.steps_before_reuse or ev.ctx.attempt is not None or function.name == "__init__":
        return run()
    key = (function.node, call.node, ev.ctx.muted, "default" in ev.ctx.settings.slots, *map(_outline, call.values()))
    if (earlier := ev.budget.results.get(key)) is not None:
        return copies.copied(earlier, {})
    if ev.budget.followed[function.node] >= _MOST_RUNS:
        return unfollowed(ev.ctx, call)
    mark, steps_before = ev.state.mark(), ev.budget.steps
    result = run()
    ev.budget.followed[function.node] += ev.budget.steps - steps_before > _LONG_RUN
    changes = ((old, store.slots.get(slot)) for (store, slot), old in ev.state.earlier(mark).items())
    moves = any(_devices(old) and _devices(old) != _devices(new) for old, new in changes)
    ev.state.keep(mark)
    if not moves and not any(type(part) is Instance for part in contents(result)):
        ev.budget.results[key] = copies.copied(result, {})
    return result


def _outline(argument: Value) -> Hashable:
    """Return a cache key for a call's argument, such that arguments with equal keys have the same effect on devices."""
    if type(argument) is Instance:
        return argument, _devices(argument.slots.get(HOME))
    if type(argument) is Const and (argument.value is None or type(argument.value) is bool):
        return argument.value
    if type(argument) is Function:
        return argument
    parts = list(contents(argument, 2))
    frameworks = frozenset(getattr(part, "framework", None) for part in parts)
    return _devices(argument), frameworks, tuple(part for part in parts if type(part) is Instance)


def _devices(value: Value | None) -> frozenset[Hashable]:
    places = map(place_of, contents(value, 2)) if value is not None else ()
    return frozenset(place.device for place in places if place is not None)
