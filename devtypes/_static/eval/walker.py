"""Assembles the concrete interpreter from the functions that evaluate expressions, statements, calls and loops."""

import ast
from collections.abc import Sequence

from devtypes._static.domain.structures import UNKNOWN, Choice, Value
from devtypes._static.eval import assignments, attributes, calls, expressions, iteration, loops
from devtypes._static.eval.expressions import EVALUATORS
from devtypes._static.eval.interpreter import Interpreter
from devtypes._static.eval.statements import EXECUTORS


class Walker(Interpreter):
    def evaluate(self, node: ast.expr) -> Value:
        if type(node) is ast.Name and (value := self.ctx.scope.slots.get(node.id)) and type(value) is not Choice:
            return value  # Nearly half of all expressions are local variables.
        evaluator = EVALUATORS.get(type(node))
        return UNKNOWN if evaluator is None else evaluator(self, node)

    condition = expressions.condition

    def execute(self, body: Sequence[ast.stmt]) -> Value | None:
        self.budget.steps += len(body)
        if self.ctx.scope.source is not self.ctx.source:
            self.budget.foreign_steps += len(body)
        for statement in body:
            executor = EXECUTORS.get(type(statement))
            if executor is not None and executor(self, statement) is None:
                return None
        return UNKNOWN

    call = calls.call
    attribute = attributes.load
    set_attribute = attributes.store
    items_of = iteration.items_of
    assign = assignments.assign
    iterate = loops.iterate
