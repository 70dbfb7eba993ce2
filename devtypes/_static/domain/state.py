"""Holds the program's abstract state along one path, with a log of changes so that a branch can be undone."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from devtypes._static.domain.joins import join
from devtypes._static.domain.queries import is_none
from devtypes._static.domain.structures import Choice, Store, Test, Value, tick
from devtypes._static.domain.values import FALSE, TRUE, Class, Const

Changes = dict[tuple[Store, Hashable], Value | None]
"""The new value of each slot that a path changed; None if it was deleted."""


Mark = tuple[int, int]
"""A checkpoint to which the state can be rolled back: the length of its log of changes, and the barrier before."""


@dataclass(slots=True)
class Exit:
    """Records one path that left a block: the test under which it ran, its changes and its result."""

    test: Test | None
    changes: Changes
    value: Value


def negation(test: Test) -> Test:
    key = test.key
    inverse = key[1] if isinstance(key, tuple) and key[0] == "not" else ("not", key)
    return Test(inverse, test.about_device, None if test.gpu is None else not test.gpu, test.stands_for)


def conjunction(one: Test, other: Test) -> Test:
    sides = {one.gpu, other.gpu} - {None}
    gpu = sides.pop() if len(sides) == 1 else None
    about_device = one.about_device or other.about_device
    return Test(("and", one.key, other.key), about_device, gpu, one.stands_for or other.stands_for)


def _compared(key: Hashable) -> tuple[Value, frozenset[str]] | None:
    """Return the value and the strings in a condition like `mode in ("a", "b")`, or None for any other condition."""
    if not isinstance(key, tuple) or len(key) != 3 or not isinstance(key[1], Value):
        return None
    if key[0] == "equal" and isinstance(key[2], str):
        return key[1], frozenset([key[2]])
    return (key[1], key[2]) if key[0] == "among" else None


def _is_one_class(kinds: tuple[object, ...]) -> bool:
    return len(kinds) == 1 and type(kinds[0]) is Class


class State:
    """Applies changes to abstract values along one path, so that each arm of a branch can be run, undone and merged."""

    def __init__(self) -> None:
        self.facts = Store({})
        """The outcome of each test that this path has passed."""
        self.tests: list[Test] = []
        """The tests of the branches that are open, outermost first."""
        self._trail: list[tuple[Store, Hashable, Value | None]] = []
        self._barrier = 0
        self.on_join: Callable[[Value, Value, Value], None] | None = None
        """Is told of two values that meet, and of what they became, while a contract is being proved."""

    def write(self, store: Store, key: Hashable, value: Value | None) -> None:
        """Set a slot of a scope, object or container, or delete it if `value` is None, in an undoable way."""
        # What was made since the latest mark does not exist on the other paths, so needs no undoing.
        if store.born < self._barrier:
            self._trail.append((store, key, store.slots.get(key)))
        if value is None:
            store.slots.pop(key, None)
        else:
            store.slots[key] = value

    def mark(self) -> Mark:
        mark = (len(self._trail), self._barrier)
        self._barrier = tick()
        return mark

    def changes(self, mark: Mark) -> Changes:
        return {(store, key): store.slots.get(key) for store, key, _ in self._trail[mark[0] :]}

    def earlier(self, mark: Mark) -> Changes:
        """Return the value at `mark` of each slot that has changed since."""
        return {(store, key): old for store, key, old in reversed(self._trail[mark[0] :])}

    def keep(self, mark: Mark) -> None:
        """Close the checkpoint `mark`, and keep the changes made since."""
        length, barrier = mark
        self._barrier = barrier
        if len(self._trail) > length:
            self._trail[length:] = [step for step in self._trail[length:] if step[0].born < barrier]

    def undo(self, mark: Mark) -> None:
        """Close the checkpoint `mark`, and undo the changes made since."""
        length, self._barrier = mark
        undone = self._trail[length:]
        del self._trail[length:]
        for store, key, old in reversed(undone):
            if old is None:
                store.slots.pop(key, None)
            else:
                store.slots[key] = old

    def assume(self, key: Hashable, outcome: bool) -> None:
        """Record that the test `key` had `outcome` on this path, with what follows from that."""
        while type(key) is tuple and key[0] == "not":
            key, outcome = key[1], not outcome
        if outcome and type(key) is tuple:
            if key[0] == "and":
                self.assume(key[1], True)
                self.assume(key[2], True)
            elif key[0] == "isinstance":
                self.write(self.facts, ("class", key[1]), key[2][0] if _is_one_class(key[2]) else None)
                if key[3]:
                    self.write(self.facts, ("tensor", key[1]), FALSE)
            elif (literal := _compared(key)) is not None and len(literal[1]) == 1:
                self.write(self.facts, ("is", literal[0]), Const(min(literal[1])))
        self.write(self.facts, key, TRUE if outcome else FALSE)

    def known(self, key: Hashable) -> bool | None:
        """Return the outcome of the test `key` on this path, or None if it is not known."""
        fact = self.facts.slots.get(key)
        if fact is not None:
            return fact is TRUE
        if isinstance(key, tuple):
            if key[0] == "not":
                inner = self.known(key[1])
                return None if inner is None else not inner
            if key[0] == "and":
                sides = (self.known(key[1]), self.known(key[2]))
                return False if False in sides else None if None in sides else True
            if (literal := _compared(key)) is not None:
                value = self.facts.slots.get(("is", literal[0]))
                return value.value in literal[1] if type(value) is Const else None
        return None

    def resolve(self, value: Value) -> Value:
        """Return the alternative of a branch-dependent value that holds on this path, or `value` itself if unknown."""
        while type(value) is Choice:
            outcome = self.known(value.test.key)
            if outcome is None:
                break
            value = value.then if outcome else value.otherwise
        return value

    def present(self, value: Value) -> Value:
        """Return `value` without its None alternatives: `x if flag else None` gives `x`."""
        if type(value) is not Choice:
            return value
        value = self.resolve(value)
        while type(value) is Choice and (is_none(value.then) or is_none(value.otherwise)):
            value = self.resolve(value.otherwise if is_none(value.then) else value.then)
        return value

    def fork(
        self, test: Test, then: Callable[[], Value | None], otherwise: Callable[[], Value | None], sure: bool = True
    ) -> Value | None:
        """Run both arms of a branch, merge their states, and return their joined result.

        An arm gives None if it does not reach its end. Unless it is `sure` that each arm can happen, only what they
        agree on is kept.
        """
        exits: list[Exit] = []
        for side, arm in ((test, then), (negation(test), otherwise)):
            mark = self.mark()
            self.assume(side.key, True)
            self.tests.append(side)
            value = arm()
            self.tests.pop()
            if value is not None:
                if arm is otherwise and not exits:
                    self.keep(mark)
                    return value
                exits.append(Exit(test if sure else None, self.changes(mark), value))
            self.undo(mark)
        return self.merge(exits) if exits else None

    def branch(self, test: Test, then: Callable[[], Value | None]) -> None:
        """Run the one arm of an `if` that has no `else`. This is `fork` with less work."""
        mark = self.mark()
        self.assume(test.key, True)
        self.tests.append(test)
        ended = then()
        self.tests.pop()
        changes = self.changes(mark) if ended is not None else {}
        self.undo(mark)
        if ended is None:
            self.assume(test.key, False)
        else:
            self._apply({slot: self._joined(test, slot, changes, {}) for slot in changes})

    def exit(self, mark: Mark, depth: int, value: Value) -> Exit:
        """Return the current path as an `Exit` from the block that began at `mark`, when `depth` branches were open."""
        test = None
        for opened in self.tests[depth:][-4:]:
            test = opened if test is None else conjunction(test, opened)
        return Exit(test, self.changes(mark), value)

    def merge(self, exits: Sequence[Exit]) -> Value:
        """Apply the joined changes of `exits`, which were undone, and return their joined result.

        Each is the path taken if no earlier one is.
        """
        merged, result = exits[-1].changes, exits[-1].value
        for leaving in reversed(exits[:-1]):
            test, changes, value = leaving.test, leaving.changes, leaving.value
            other, result = result, join(test, value, result)
            if self.on_join is not None:
                self.on_join(value, other, result)
            merged = {slot: self._joined(test, slot, changes, merged) for slot in changes | merged}
        self._apply(merged)
        return result

    def _apply(self, changes: Changes) -> None:
        for (store, key), new in changes.items():
            if new is not store.slots.get(key):
                self.write(store, key, new)

    def _joined(self, test: Test | None, slot: tuple[Store, Hashable], one: Changes, other: Changes) -> Value | None:
        before = slot[0].slots.get(slot[1])
        first, second = one.get(slot, before), other.get(slot, before)
        if slot[0] is self.facts:
            return first if first is second else None
        if first is None or second is None:
            return first or second
        joined = join(test, first, second, before)
        if self.on_join is not None:
            self.on_join(first, second, joined)
        return joined
