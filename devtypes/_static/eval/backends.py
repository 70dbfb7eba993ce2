"""Follows code that supports several array libraries through a backend object, chosen by its arguments' type."""

from devtypes._static.domain.queries import array_of, contents
from devtypes._static.domain.references import OPEN, Instance
from devtypes._static.domain.structures import Call, Value
from devtypes._static.domain.values import ARRAY_LIKE, TRUE, Class, Function, Symbolic
from devtypes._static.eval.interpreter import Interpreter
from devtypes._static.resolve import names


def chosen(ev: Interpreter, function: Function, call: Call) -> Value | None:
    """Return the torch backend object if `function` picks a backend and is given what can be tensors, and otherwise
    None.
    """
    if function.owner is not None or not (name := function.scope.source.backend_of(function.name)):
        return None
    given = [part for value in (*call.args, *call.spread) for part in contents(value, 1)]
    arrays = [array for part in given if (array := array_of(part)) is not None]
    if not any(array.place for array in arrays) or any(array.framework != "torch" for array in arrays):
        return None
    cls = ev.ctx.within(function.scope, lambda: names.lookup(ev.resolver, name))
    if type(cls) is not Class:
        return None
    for part in given:
        if type(part) is Symbolic:
            part.note(ARRAY_LIKE)
    backend = Instance(cls)
    backend.slots[OPEN] = TRUE  # it is shared, so anything may have been done to it since it was built
    return backend
