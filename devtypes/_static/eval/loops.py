"""Running loops and comprehensions."""

import ast
from collections.abc import Callable, Hashable

from devtypes._static.domain.joins import blend, samples
from devtypes._static.domain.queries import array_of, is_none, place_of
from devtypes._static.domain.values import NUMBER, UNKNOWN, Const, Dict, Items, Scope, Seq, Value
from devtypes._static.machine import MOST_UNROLLED, Block, Machine
from devtypes._static.semantics import subscripts

BREAK = Const("break")
"""The value of an exit that leaves its loop."""


def _once(m: Machine, body: Callable[[], Value | None]) -> Value | None:
    """Run one iteration. The result is BREAK if every path leaves the loop, and None if none comes out at all."""
    block = Block(m.mark(), len(m.tests))
    frame = m.frames[-1]
    frame.loops.append(block)
    ended = body()
    frame.loops.pop()
    if not block.exits:
        (m.undo if ended is None else m.keep)(block.mark)
        return ended
    if ended is not None:
        block.exits.append(m.exit(block.mark, block.depth, UNKNOWN))
    m.undo(block.mark)
    return m.merge(block.exits)


def repeat(m: Machine, node: ast.AST, body: Callable[[], Value | None]) -> None:
    """Run a loop of unknown length, which is believed to run: once, and again if that changed what it starts from."""
    m.loops.append(m.site(node))
    mark = m.mark()
    ended = _once(m, body)
    again = ended is not None and ended is not BREAK and len(m.loops) < 4 and not m.exhausted
    again = again and any(_differs(old, store.slots.get(key)) for (store, key), old in m.earlier(mark).items())
    m.keep(mark)
    if again:
        _once(m, body)
    m.loops.pop()


def _differs(old: Value | None, new: Value | None) -> bool:
    if old is None or new is None or old is new:
        return False
    if is_none(old) or (type(old) is Const and isinstance(old.value, bool)):
        return True
    before, after = place_of(old), place_of(new)
    if after is not None and (before is None or before.device != after.device):
        return not after.device.is_free or (before is not None and not before.device.is_free)
    return type(old) is Const and type(new) is not Const and array_of(new) is None and new is not NUMBER


def iterate(m: Machine, items: Items, node: ast.AST, body: Callable[[Value], Value | None]) -> bool:
    """Run `body` for each item. Tell whether that was done one by one."""
    if items.exact and len(items.values) <= MOST_UNROLLED and not m.exhausted:
        for value in items.values:
            ended = _once(m, lambda: body(value))  # noqa: B023
            if ended is None or ended is BREAK:
                break
        return True
    element = blend(items.values)
    repeat(m, node, lambda: body(element))
    return False


def comprehension(m: Machine, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Value:
    values: list[Value] = []
    entries: dict[Hashable, Value] = {}
    exact = True

    def emit() -> None:
        if isinstance(node, ast.DictComp):
            key, value = subscripts.dictionary_key(m.evaluate(node.key)), m.evaluate(node.value)
            entries[key] = blend((entries.get(key, value), value))
        else:
            values.append(m.evaluate(node.elt))

    def filtered(level: int, position: int) -> Value:
        nonlocal exact
        tests = node.generators[level].ifs
        if position == len(tests):
            return generate(level + 1)
        outcome = m.condition(tests[position])
        if isinstance(outcome, bool):
            return filtered(level, position + 1) if outcome else UNKNOWN
        exact = False
        return m.fork(outcome, lambda: filtered(level, position + 1), lambda: UNKNOWN) or UNKNOWN

    def generate(level: int) -> Value:
        nonlocal exact
        if level == len(node.generators):
            emit()
            return UNKNOWN
        generator = node.generators[level]

        def step(item: Value) -> Value:
            m.steps += 1
            m.assign(generator.target, item)
            return filtered(level, 0)

        exact = iterate(m, m.items_of(m.evaluate(generator.iter), generator.iter), node, step) and exact
        return UNKNOWN

    scope = Scope(m.scope.source, m.scope, m.scope.function)
    scope.bindings = m.scope.bindings
    m.within(scope, lambda: generate(0))
    if isinstance(node, ast.DictComp):
        return Dict(entries)
    exact = exact and not isinstance(node, ast.SetComp)
    return Seq(tuple(values) if exact else samples(tuple(values)).values, exact)
