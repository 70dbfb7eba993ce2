"""Runs loops and comprehensions on abstract values."""

import ast
from collections.abc import Callable, Hashable

from devtypes._static.checks import proofs
from devtypes._static.context import Block, Context
from devtypes._static.domain.joins import blend, samples
from devtypes._static.domain.queries import array_of, is_none, place_of
from devtypes._static.domain.references import Dict
from devtypes._static.domain.structures import NUMBER, UNKNOWN, Items, Seq, Value
from devtypes._static.domain.values import Const, Scope
from devtypes._static.eval.interpreter import Interpreter
from devtypes._static.semantics import subscripts
from devtypes._static.semantics.evaluator import MAX_UNROLLED

BREAK = Const("break")
"""The value of an exit that leaves its loop."""


def _once(ctx: Context, body: Callable[[], Value | None]) -> Value | None:
    """Run one iteration of a loop.

    Return `BREAK` if every path leaves the loop, and None if no path comes out at all.
    """
    block = Block(ctx.state.mark(), len(ctx.state.tests))
    frame = ctx.frames[-1]
    frame.loops.append(block)
    ended = body()
    frame.loops.pop()
    if not block.exits:
        (ctx.state.undo if ended is None else ctx.state.keep)(block.mark)
        return ended
    if ended is not None:
        block.exits.append(ctx.state.exit(block.mark, block.depth, UNKNOWN))
    ctx.state.undo(block.mark)
    return ctx.state.merge(block.exits)


def repeat(ev: Interpreter, node: ast.AST, body: Callable[[], Value | None]) -> None:
    """Run the body of a loop of unknown length once, and a second time if that changed the values it starts from.

    The loop is believed to run at least once.
    """
    ev.ctx.loops.append(ev.ctx.site(node))
    mark = ev.state.mark()
    ended = _once(ev.ctx, body)
    again = ended is not None and ended is not BREAK and len(ev.ctx.loops) < 4 and not ev.budget.exhausted
    # What only a later pass shows in another file's loop is found when that file is checked.
    again = again and (ev.ctx.scope.source is ev.ctx.source or ev.ctx.attempt is not None)
    again = again and any(_differs(old, store.slots.get(key)) for (store, key), old in ev.state.earlier(mark).items())
    if ev.ctx.attempt is not None:
        changes = ((old, store.slots.get(key)) for (store, key), old in ev.state.earlier(mark).items())
        proofs.note_loop(ev.ctx, changes, node)
    ev.state.keep(mark)
    if again:
        ev.ctx.repeats += 1
        _once(ev.ctx, body)
        ev.ctx.repeats -= 1
    ev.ctx.loops.pop()


def _differs(old: Value | None, new: Value | None) -> bool:
    if old is None or new is None or old is new:
        return False
    if is_none(old) or (type(old) is Const and isinstance(old.value, bool)):
        return True
    before, after = place_of(old), place_of(new)
    if after is not None and (before is None or before.device != after.device):
        return not after.device.is_free or (before is not None and not before.device.is_free)
    return type(old) is Const and type(new) is not Const and array_of(new) is None and new is not NUMBER


def iterate(ev: Interpreter, items: Items, node: ast.AST, body: Callable[[Value], Value | None]) -> bool:
    """Run `body` for each item of a short known sequence, or else as a loop of unknown length.

    Return whether the items were taken one by one.
    """
    if items.exact and len(items.values) <= MAX_UNROLLED and not ev.budget.exhausted:
        for value in items.values:
            ended = _once(ev.ctx, lambda: body(value))  # noqa: B023
            if ended is None or ended is BREAK:
                break
        return True
    element = blend(items.values)
    repeat(ev, node, lambda: body(element))
    return False


def comprehension(ev: Interpreter, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Value:
    values: list[Value] = []
    entries: dict[Hashable, Value] = {}
    exact = True

    def emit() -> None:
        if isinstance(node, ast.DictComp):
            key, value = subscripts.dictionary_key(ev.evaluate(node.key)), ev.evaluate(node.value)
            entries[key] = blend((entries.get(key, value), value))
        else:
            values.append(ev.evaluate(node.elt))

    def filtered(level: int, position: int) -> Value:
        nonlocal exact
        tests = node.generators[level].ifs
        if position == len(tests):
            return generate(level + 1)
        outcome = ev.condition(tests[position])
        if isinstance(outcome, bool):
            return filtered(level, position + 1) if outcome else UNKNOWN
        exact = False
        return ev.state.fork(outcome, lambda: filtered(level, position + 1), lambda: UNKNOWN) or UNKNOWN

    def generate(level: int) -> Value:
        nonlocal exact
        if level == len(node.generators):
            emit()
            return UNKNOWN
        generator = node.generators[level]

        def step(item: Value) -> Value:
            ev.budget.steps += 1
            ev.assign(generator.target, item)
            return filtered(level, 0)

        exact = iterate(ev, ev.items_of(ev.evaluate(generator.iter), generator.iter), node, step) and exact
        return UNKNOWN

    scope = Scope(ev.ctx.scope.source, ev.ctx.scope, ev.ctx.scope.function)
    scope.bindings = ev.ctx.scope.bindings
    ev.ctx.within(scope, lambda: generate(0))
    if isinstance(node, ast.DictComp):
        return Dict(entries)
    exact = exact and not isinstance(node, ast.SetComp)
    return Seq(tuple(values) if exact else samples(tuple(values)).values, exact)
