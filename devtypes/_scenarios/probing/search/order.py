"""Finds the order in which to make calls, such as `fit` before `predict` and `save` before `load`."""

import inspect
from collections.abc import Collection
from types import ModuleType

from devtypes._scenarios.probing.reading import callees, code, tensor_lines
from devtypes._scenarios.probing.reading.callees import Callee
from devtypes._scenarios.probing.search.knowledge import Knowledge

_MOST = 3
_MOVES = ("to", "cuda", "cpu")


def only_loads(callee: Callee, knowledge: Knowledge) -> bool:
    """Return whether a function may call `torch.load` but not `torch.save`, and so needs another to save first."""
    reach = knowledge.reach(callee)
    return reach.calls_torch("load") and not reach.calls_torch("save")


def preparers(callee: Callee, knowledge: Knowledge, suspects: Collection[str] | None = None) -> list[Callee]:
    """Return the functions to call first, such as `fit`, to provide what `callee` needs and its constructor does not.

    The likeliest comes first. With `suspects`, only those attributes count as needed.
    """
    if callee.style == "constructor":
        return []
    if only_loads(callee, knowledge):
        savers = [other for other in _siblings(callee) if knowledge.reach(other).calls_torch("save")]
        return sorted(savers, key=lambda saver: len(knowledge.reach(saver).all))[:_MOST]
    if callee.kind is None:
        return []
    unset = knowledge.reach(callee).reads - knowledge.reach(callee, "__init__").writes
    unset = {name for name in unset if not callable(getattr(callee.kind, name, None))}
    if suspects is not None:  # A property stands for the attributes that it reads.
        behind = (knowledge.reach(callee, name).reads for name in suspects if _is_property(callee.kind, name))
        unset &= set(suspects).union(*behind)
    provided = {other: len(unset & knowledge.reach(other).writes) for other in _siblings(callee)} if unset else {}
    useful = [other for other, count in provided.items() if count and other.style != "property"]
    return sorted(useful, key=lambda other: (-provided[other], len(knowledge.reach(other).all)))[:_MOST]


def _is_property(kind: type, name: str) -> bool:
    return isinstance(inspect.getattr_static(kind, name, None), property)


def follower(callee: Callee, knowledge: Knowledge) -> Callee | None:
    """Return a method that reads what `callee` stores, if `callee` makes a tensor without asking for a device."""
    reach = knowledge.reach(callee)
    calls = (call for body in reach.is_method if body.writes for call in body.placing)
    if callee.style != "method" or not any(map(tensor_lines.chooses_no_device, calls)):
        return None
    readers = [other for other in _siblings(callee) if knowledge.reach(other).reads & reach.writes]
    readers = [other for other in readers if any(body.computes for body in knowledge.reach(other).close)]
    return min(readers, key=lambda other: (other.style != "module", other.style != "method"), default=None)


def _siblings(callee: Callee) -> list[Callee]:
    """Return the other public methods of the same class, or the other public functions of the same file."""
    if isinstance(callee.home, ModuleType):
        functions = {name: code.function_of(value) for name, value in vars(callee.home).items()}
        names = [
            name for name, function in functions.items() if function and function.__module__ == callee.home.__name__
        ]
    else:
        names = callees.method_names(callee.home)
    wanted = (name for name in names if name != callee.attribute and name not in _MOVES)
    return [callee.sibling(name) for name in wanted if not name.startswith("_") or name == "__call__"]
