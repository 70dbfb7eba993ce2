"""Defines `Interpreter`, the shared state that the functions for running statements and calls take."""

import ast
from abc import abstractmethod
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from devtypes._ops import RuleBook
from devtypes._static.domain.structures import Test, Value
from devtypes._static.semantics.evaluator import Evaluator
from devtypes._static.source.index import Source
from devtypes._static.source.sources import Sources

MAX_FRAMES = 14


@dataclass(slots=True)
class Budget:
    """Counts the statements that are run for one entry point. Past `most_steps`, its calls are no longer followed."""

    most_steps: int = 10_000
    steps_before_reuse: int = 1000
    """From this many on, the results of repeated calls are reused."""
    steps: int = 0
    foreign_steps: int = 0
    """Those that lie outside the checked file."""
    spent: Counter[ast.AST] = field(default_factory=Counter)
    """Those run inside calls of each function, for all entry points."""
    results: dict[Hashable, Value] = field(default_factory=dict)
    """The results of this entry point's calls that need not be followed again; see `repeats`."""
    followed: Counter[ast.AST] = field(default_factory=Counter)
    """How often this entry point has followed each function since it began to reuse results."""

    idle: set[Hashable] = field(default_factory=set)
    """The calls, for all entry points, that had nothing to do with devices; see `idle_calls`."""

    @property
    def exhausted(self) -> bool:
        return self.steps > self.most_steps


class Interpreter(Evaluator):
    """An evaluator that also runs statements, within a budget. `walker` supplies the methods."""

    def __init__(self, source: Source, sources: Sources, rules: RuleBook) -> None:
        super().__init__(source, sources, rules)
        self.budget = Budget()
        self.defined: dict[ast.AST, Value] = {}
        """The nested functions and classes of this file, with the variables that they close over."""
        self.called: set[ast.AST] = set()
        """The functions of this file that other code in it calls."""
        self.decides: dict[ast.AST, bool] = {}
        """The answers of `inlining.decides_devices`."""

    @abstractmethod
    def condition(self, node: ast.expr) -> bool | Test: ...

    @abstractmethod
    def execute(self, body: Sequence[ast.stmt]) -> Value | None:
        """Run statements, and return None if no path reaches their end."""
