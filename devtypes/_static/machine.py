"""What every part of the interpreter works on: the state, the call stack, and the way back to the other parts."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from devtypes._ops import RuleBook
from devtypes._static.checks.evidence import Candidate, Evidence
from devtypes._static.domain.devices import CPU, Device
from devtypes._static.domain.state import Exit, Mark, State
from devtypes._static.domain.values import (
    UNKNOWN,
    Call,
    Choice,
    DeviceValue,
    How,
    Items,
    Place,
    Scope,
    Store,
    Test,
    Value,
)
from devtypes._static.source.index import Site, Source
from devtypes._static.source.sources import Sources

MOST_STEPS = 10_000
"""Statements run for one entry point, after which its calls are no longer followed."""
MOST_FRAMES = 14
MOST_UNROLLED = 8
_MOST_SPREADS = 4

_T = TypeVar("_T")


@dataclass(slots=True)
class Block:
    """A function body or a loop body, which paths can leave early."""

    mark: Mark
    depth: int
    exits: list[Exit] = field(default_factory=list)


@dataclass(slots=True)
class Frame:
    """A call in progress."""

    scope: Scope
    called_at: Site | None
    body: Block | None = None
    loops: list[Block] = field(default_factory=list)
    yielded: list[Value] = field(default_factory=list)


class Machine(State, ABC):
    """The analysis of one file."""

    def __init__(self, source: Source, sources: Sources, rules: RuleBook) -> None:
        super().__init__()
        self.source = source
        self.sources = sources
        self.rules = rules
        self.seen = Evidence()
        self.dependencies: set[str] = set()
        self.scope = Scope(source, None)
        self.modules: dict[Path, Scope | None] = {source.path: self.scope}
        self.frames = [Frame(self.scope, None)]
        self.settings = Store({})
        """Process-wide settings: the default device, the current GPU, and what has been saved where."""
        self.memo: dict[Hashable, Any] = {}
        """What is computed once for this file."""
        self.steps = 0
        self.most_steps = MOST_STEPS
        self.foreign_steps = 0
        self.spent: Counter[ast.AST] = Counter()
        """The statements run inside calls of each function."""
        self.reads_devtypes = source.mentions_devtypes
        """Whether this file, or one that was read for it, mentions devtypes. If none does, there are no contracts."""
        self.muted = 0
        """Positive where the program expects an operation to fail."""
        self.loops: list[Site] = []
        """The loops of unknown length that are running."""
        self.constructing = 0
        """How many constructors of modules are running."""
        self.own_is_declared = False
        """Whether the entry point's annotations tell "self" from its other device variables."""
        self.spreads = 0
        """How many choices are being tried one side at a time."""

    @abstractmethod
    def evaluate(self, node: ast.expr) -> Value: ...

    @abstractmethod
    def condition(self, node: ast.expr) -> bool | Test: ...

    @abstractmethod
    def execute(self, body: Sequence[ast.stmt]) -> Value | None:
        """Run statements. The result is None if no path reaches their end."""

    @abstractmethod
    def call(self, callee: Value, arguments: Call) -> Value: ...

    @abstractmethod
    def attribute(self, value: Value, name: str, node: ast.AST) -> Value: ...

    @abstractmethod
    def set_attribute(self, owner: Value, name: Hashable, value: Value, node: ast.AST) -> Value: ...

    @abstractmethod
    def items_of(self, value: Value, node: ast.AST) -> Items:
        """What iterating over `value` yields."""

    @abstractmethod
    def assign(self, target: ast.expr, value: Value) -> None: ...

    @abstractmethod
    def iterate(self, items: Items, node: ast.AST, body: Callable[[Value], Value | None]) -> bool: ...

    @property
    def exhausted(self) -> bool:
        return self.steps > self.most_steps

    @property
    def serves_several_frameworks(self) -> bool:
        """Whether a running function tells NumPy arrays from tensors, by means that the analysis may not follow."""
        return any(frame.scope.function in self.seen.polymorphic for frame in self.frames)

    def site(self, node: ast.AST) -> Site:
        return Site(self.scope.source, node)

    def place(self, device: Device, node: ast.AST, how: How) -> Place:
        return Place(device, Site(self.scope.source, node), how, self.scope)

    def default_place(self, node: ast.AST, how: How = "default") -> Place | None:
        """Where a factory puts a tensor when it is given no device."""
        default = self.settings.slots.get("default")
        if default is None:
            return self.place(CPU, node, how)
        if type(default) is not DeviceValue or default.place is None:
            return None
        return self.place(default.place.device, node, "given")._replace(named_at=default.place.site)

    def propose(self, candidate: Candidate, node: ast.AST) -> None:
        """Record a candidate finding about the failure at `node`."""
        if not self.muted:
            candidate.path = [frame.called_at for frame in self.frames if frame.called_at] + [self.site(node)]
            candidate.assumed = self.seen.made_up_self
            self.seen.candidates.append(candidate)

    def call_method(self, receiver: Value, name: str, node: ast.AST, *args: Value) -> Value:
        return self.call(self.attribute(receiver, name, node), Call(node, list(args)))

    def spread(self, choice: Choice, action: Callable[[Value], Value]) -> Value:
        """Apply `action` to each side of a choice, on a path of its own."""
        if self.spreads >= _MOST_SPREADS:
            return action(UNKNOWN)
        self.spreads += 1
        result = self.fork(
            choice.test, lambda: action(self.resolve(choice.then)), lambda: action(self.resolve(choice.otherwise))
        )
        self.spreads -= 1
        return result or UNKNOWN

    def within(self, scope: Scope, action: Callable[[], _T]) -> _T:
        """Run `action` with the names of `scope`."""
        outer, self.scope = self.scope, scope
        try:
            return action()
        finally:
            self.scope = outer

    def detached(self, scope: Scope, action: Callable[[], _T], muted: bool = True) -> _T:
        """Run code that really ran earlier, so that nothing about the present path applies to it."""
        saved = (self.facts, self.settings, self.tests, self.loops, self.frames)
        self.facts, self.settings, self.tests, self.loops = Store({}), Store({}), [], []
        self.frames = [*self.frames, Frame(scope, None)]
        self.muted += muted
        try:
            return self.within(scope, action)
        finally:
            self.muted -= muted
            self.facts, self.settings, self.tests, self.loops, self.frames = saved

    @contextmanager
    def trial(self, keep: bool = False) -> Iterator[None]:
        """Run something and take it back; or `keep` what it did, unless it fails."""
        stack = (self.scope, self.frames[:], self.tests[:], self.loops[:])
        counters = (self.muted, self.constructing, self.spreads, self.own_is_declared)
        mark = self.mark()
        close = self.undo
        try:
            yield
            close = self.keep if keep else self.undo
        finally:
            close(mark)
            self.scope, self.frames, self.tests, self.loops = stack
            self.muted, self.constructing, self.spreads, self.own_is_declared = counters
