"""Defines `Evaluator`, the interface that operation rules and library models use to reach the interpreter."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import partial

from devtypes._ops import RuleBook
from devtypes._static.checks import annotation
from devtypes._static.checks.checker import Checker
from devtypes._static.context import Context
from devtypes._static.domain.structures import Call, Items, Value
from devtypes._static.resolve.resolver import Resolver
from devtypes._static.source.index import Source
from devtypes._static.source.sources import Sources

MAX_UNROLLED = 8
"""The longest sequence whose members are taken one by one."""


class Evaluator(ABC):
    """Holds the context, checker and resolver, and declares how rules and models can run the program's code."""

    def __init__(self, source: Source, sources: Sources, rules: RuleBook) -> None:
        self.ctx = Context(source)
        self.checker = Checker(self.ctx, rules)
        self.resolver = Resolver(self.ctx, sources, rules, self.evaluate, partial(annotation.report, self.checker))
        self.state, self.evidence, self.rules = self.ctx.state, self.checker.evidence, rules

    @abstractmethod
    def evaluate(self, node: ast.expr) -> Value: ...

    @abstractmethod
    def call(self, callee: Value, arguments: Call) -> Value: ...

    @abstractmethod
    def attribute(self, value: Value, name: str, node: ast.AST) -> Value: ...

    @abstractmethod
    def set_attribute(self, owner: Value, name: Hashable, value: Value, node: ast.AST) -> Value: ...

    @abstractmethod
    def items_of(self, value: Value, node: ast.AST) -> Items:
        """Return the abstract elements that iterating over `value` yields."""

    @abstractmethod
    def iterate(self, items: Items, node: ast.AST, body: Callable[[Value], Value | None]) -> bool: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Value) -> None: ...

    def call_method(self, receiver: Value, name: str, node: ast.AST, *args: Value) -> Value:
        return self.call(self.attribute(receiver, name, node), Call(node, list(args)))
