"""Models the built-in functions that build or iterate over sequences, such as `list`, `zip` and `enumerate`."""

import ast

from devtypes._static.domain.joins import blend, samples
from devtypes._static.domain.queries import is_number
from devtypes._static.domain.structures import NUMBER, UNKNOWN, Call, Items, Seq, Value
from devtypes._static.domain.values import NOT_TORCH, Const, Symbolic
from devtypes._static.models.registry import models
from devtypes._static.models.tensors import SHAPE
from devtypes._static.semantics import operators
from devtypes._static.semantics.evaluator import MAX_UNROLLED, Evaluator


def _items(ev: Evaluator, call: Call, position: int = 0) -> Items:
    return ev.items_of(call.get(position) or UNKNOWN, call.node)


@models("builtins.range", "tqdm.trange")
def _range(ev: Evaluator, call: Call) -> Value:
    return Seq((NUMBER,), False, "iterator")


@models("builtins.list", "builtins.iter")
def _list(ev: Evaluator, call: Call) -> Value:
    items = _items(ev, call) if call.args else Items((), True)
    return Seq(items.values, items.exact)


@models("builtins.tuple")
def _tuple(ev: Evaluator, call: Call) -> Value:
    items = _items(ev, call) if call.args else Items((), True)
    return Seq(items.values, items.exact, "tuple")


@models("builtins.reversed")
def _reversed(ev: Evaluator, call: Call) -> Value:
    items = _items(ev, call)
    return Seq(items.values[::-1], items.exact)


@models("builtins.sorted", "builtins.set", "collections.deque", "itertools.cycle", "itertools.islice", "random.sample")
def _rearranged(ev: Evaluator, call: Call) -> Value:
    return Seq(samples(_items(ev, call).values).values if call.args else (), False, "sequence")


@models("builtins.filter")
def _filter(ev: Evaluator, call: Call) -> Value:
    return Seq((blend(_items(ev, call, 1).values),), False)


@models("itertools.chain")
def _chain(ev: Evaluator, call: Call) -> Value:
    parts = [_items(ev, call, position).values or (UNKNOWN,) for position in range(len(call.args))]
    return Seq(samples(tuple(value for part in parts for value in part)).values, False)


@models("builtins.next", "random.choice")
def _next(ev: Evaluator, call: Call) -> Value:
    return blend(_items(ev, call).values)


def _zipped(columns: list[Items]) -> Items:
    lengths = [len(column.values) for column in columns if column.exact]
    if len(lengths) < len(columns) or not columns:
        return Items((Seq(tuple(blend(column.values) for column in columns), kind="tuple"),), False)
    rows = zip(*(column.values for column in columns), strict=False)
    return Items(tuple(Seq(row, kind="tuple") for row in rows), True)


@models("builtins.zip")
def _zip(ev: Evaluator, call: Call) -> Value:
    if call.more_args:
        # zip(*rows) turns rows into columns.
        row = ev.items_of(blend(call.spread), call.node)
        return Seq(tuple(Seq((value,), False, "tuple") for value in row.values), row.exact and not call.args)
    columns = [_items(ev, call, position) for position in range(len(call.args))]
    if SHAPE in call.args:
        for size in (value for column in columns for value in column.values if type(value) is Symbolic):
            size.note(NOT_TORCH)  # what is paired with a shape holds sizes
    items = _zipped(columns)
    return Seq(items.values, items.exact, "iterator")


@models("builtins.enumerate")
def _enumerate(ev: Evaluator, call: Call) -> Value:
    items = _items(ev, call)
    counted = items.exact and len(call.values()) == 1
    positions = tuple(Const(n) if counted else NUMBER for n in range(len(items.values)))
    pairs = _zipped([Items(positions or (NUMBER,), items.exact), items])
    return Seq(pairs.values, pairs.exact, "iterator")


@models("builtins.map")
def _map(ev: Evaluator, call: Call) -> Value:
    rows = _zipped([_items(ev, call, position) for position in range(1, len(call.args))])
    results: list[Value] = []

    def apply(row: Value) -> Value:
        results.append(ev.call(call.first(), Call(call.node, list(ev.items_of(row, call.node).values))))
        return UNKNOWN

    exact = ev.iterate(rows, call.node, apply)
    return Seq(tuple(results), exact, "iterator")


@models("builtins.sum")
def _sum(ev: Evaluator, call: Call) -> Value:
    start = call.get(1, "start")
    total, *rest = (*([start] if start else []), *_items(ev, call).values) or (UNKNOWN,)
    for value in rest[:MAX_UNROLLED]:
        total = operators.binary(ev, ast.Add(), total, value, call.node)
    return NUMBER if is_number(total) else total
