"""Remembers the calls into other files that had nothing to do with devices, so that they are followed only once.

Most of a package's helpers look up options or convert values of unknown class, and each file calls them many times.
"""

from collections.abc import Callable, Hashable

from devtypes._static.domain.queries import contents, place_of
from devtypes._static.domain.references import Dict, External, Instance
from devtypes._static.domain.structures import Call, Choice, Plain, Seq, Template, Test, Value
from devtypes._static.domain.values import Class, Const, Function, Symbolic
from devtypes._static.eval.interpreter import Interpreter

_SHORT_RUN = 4
"""A call of up to so many statements is followed every time, as it may be a test whose outcome is known."""
_INERT = (Plain, Symbolic, Const, Template, Test)
"""The values that hold no code and no array, unless they have a device."""


def key_of(ev: Interpreter, function: Function, call: Call) -> Hashable | None:
    """Return a key that calls with like arguments share, or None for a call that may involve a device in any case."""
    if function.scope.source is ev.ctx.source or function.scope.parent is not None or ev.ctx.attempt is not None:
        return None
    outlines = []
    for argument in (*call.args, *call.kwargs.values(), *call.spread):
        if (outline := _outline(argument)) is None:
            return None
        outlines.append(outline)
    return function.node, *call.kwargs, *outlines


def follow(ev: Interpreter, key: Hashable | None, run: Callable[[], Value]) -> Value:
    """Return the result of `run()`, and remember `key` if the call found, changed and gave nothing of note."""
    if key is None:
        return run()
    mark, steps, candidates = ev.state.mark(), ev.budget.steps, len(ev.evidence.candidates)
    result = run()
    has_effect = any(store is not ev.state.facts for store, _ in ev.state.earlier(mark))
    ev.state.keep(mark)
    is_long = ev.budget.steps - steps > _SHORT_RUN
    if is_long and not has_effect and len(ev.evidence.candidates) == candidates and _is_inert(result):
        ev.budget.idle.add(key)
    return result


def _is_inert(result: Value) -> bool:
    """Return whether a call's result says nothing of devices, and gives no object or function to follow."""
    return all(isinstance(part, _INERT) and place_of(part) is None for part in contents(result))


def _outline(argument: Value) -> Hashable | None:
    """Return what a callee can branch on in an argument, or None if it has a device or is an object."""
    if type(argument) is Instance or place_of(argument) is not None:
        return None
    if type(argument) is Const:
        return (repr(argument.value),)
    if type(argument) is External:
        return argument.name
    if isinstance(argument, (Function, Class)):
        return argument.node
    if isinstance(argument, (Seq, Dict, Choice)):
        parts = contents(argument)
        outlines = tuple(map(_outline, parts))
        if None in outlines or any(isinstance(part, (Function, Class)) for part in parts):
            return None
        return type(argument).__name__, tuple(argument.slots) if type(argument) is Dict else (), outlines
    return "Plain" if isinstance(argument, _INERT) else type(argument).__name__
