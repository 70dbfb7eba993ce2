"""Works out the elements that iterating over an abstract value yields."""

import ast

from devtypes._static.domain.joins import join
from devtypes._static.domain.queries import array_of
from devtypes._static.domain.references import CONTENTS, Dict, Instance
from devtypes._static.domain.structures import NUMBER, TEXT, Choice, Items, Seq, Template, Value
from devtypes._static.domain.values import Symbolic
from devtypes._static.eval import instances
from devtypes._static.eval.interpreter import Interpreter
from devtypes._static.models import containers, data
from devtypes._static.semantics import subscripts, symbols

_ANYTHING = Items((), False)


def items_of(ev: Interpreter, value: Value, node: ast.AST) -> Items:
    """Return the abstract elements that iterating over `value` yields."""
    value = ev.state.present(value)
    if type(value) is Seq:
        return value.items
    if type(value) is Dict:
        return containers.entries(value, lambda key, _: key)
    if type(value) is Choice:
        joined = join(value.test, items_of(ev, value.then, node), items_of(ev, value.otherwise, node))
        return joined if type(joined) is Items else _ANYTHING
    if type(value) is Symbolic:
        return Items((symbols.element(ev.ctx, value, node),), False)
    if (array := array_of(value)) is not None:
        return Items((subscripts.row(array),), False)
    if type(value) is Instance:
        return _instance_items(ev, value, node)
    return Items((TEXT,), False) if value is TEXT or type(value) is Template else _ANYTHING


def _instance_items(ev: Interpreter, instance: Instance, node: ast.AST) -> Items:
    instances.complete(ev, instance)
    if instance.cls is not None and instance.cls.defines("__iter__"):
        iterator = ev.call_method(instance, "__iter__", node)
        if iterator is instance:
            return Items((ev.call_method(instance, "__next__", node),), False)
        return _ANYTHING if type(iterator) is Instance else items_of(ev, iterator, node)
    if instance.library == data.LOADER and instance.cls is None:
        return Items((data.batch(ev, instance, node),), False)
    if CONTENTS in instance.slots:
        return items_of(ev, instance.slots[CONTENTS], node)
    if instance.cls is not None and instance.cls.defines("__getitem__"):
        return Items((ev.call_method(instance, "__getitem__", node, NUMBER),), False)
    return _ANYTHING
