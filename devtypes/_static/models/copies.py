"""Models `copy.copy`, `copy.deepcopy` and `dataclasses.replace` on abstract values."""

from devtypes._static.domain.references import Dict, Instance
from devtypes._static.domain.structures import UNKNOWN, Call, Choice, Items, Seq, Store, Value
from devtypes._static.domain.values import Param, Symbolic
from devtypes._static.models.registry import models
from devtypes._static.semantics.evaluator import Evaluator


@models("copy.deepcopy")
def _deepcopy(ev: Evaluator, call: Call) -> Value:
    return copied(call.first(), {})


@models("copy.copy", "dataclasses.replace")
def _copy(ev: Evaluator, call: Call) -> Value:
    original = ev.state.present(call.first())
    held = {inner: inner for inner in original.slots.values()} if isinstance(original, (Instance, Dict)) else {}
    duplicate = copied(original, held)
    if type(duplicate) is Instance:
        duplicate.slots.update(call.kwargs.items())
    return UNKNOWN if call.more_kwargs else duplicate


def copied(value: Value, copies: dict[Value, Value]) -> Value:
    """Return a deep copy of an abstract value. `copies` maps the parts that have been copied to their copies."""
    if value in copies:
        return copies[value]
    if type(value) is Choice:
        return Choice(value.test, copied(value.then, copies), copied(value.otherwise, copies), value.size)
    if type(value) is Items:
        return Items(tuple(copied(item, copies) for item in value.values), value.exact)
    duplicate: Store
    if type(value) is Instance:
        duplicate = Instance(value.cls, value.library, value.is_module)
        duplicate.postponed, duplicate.built_with = value.postponed, value.built_with
        duplicate.buffers, duplicate.sites = set(value.buffers), dict(value.sites)
    elif type(value) is Param:
        duplicate = Param(value.array)
    elif type(value) is Symbolic:
        return Symbolic(value.array, value.name, (value,))
    elif isinstance(value, (Seq, Dict)):
        duplicate = Seq((), kind=value.kind) if isinstance(value, Seq) else Dict({})
    else:
        return value
    copies[value] = duplicate
    duplicate.slots.update((key, copied(held, copies)) for key, held in value.slots.items())
    return duplicate
