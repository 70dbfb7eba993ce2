"""Defines an interpreter that also records the device of each expression, for an editor to show."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from devtypes._ops import RuleBook
from devtypes._static.domain import objects
from devtypes._static.domain.queries import alternatives, array_of, place_of
from devtypes._static.domain.references import Instance, Method
from devtypes._static.domain.structures import Call, Value
from devtypes._static.domain.values import DeviceValue, Place, Symbolic
from devtypes._static.eval import assignments, calls
from devtypes._static.eval.walker import Walker
from devtypes._static.source.index import Source
from devtypes._static.source.sources import Sources


class Seen(NamedTuple):
    """A tensor, module or device that an expression evaluated to, with the device that it had at that moment."""

    value: Value
    place: Place | None


class Tracer(Walker):
    """An interpreter that records the device of each expression that it evaluates in the checked file."""

    def __init__(self, source: Source, sources: Sources, rules: RuleBook) -> None:
        self._seen: dict[ast.expr, list[Seen]] = {}
        super().__init__(source, sources, rules)

    def evaluate(self, node: ast.expr) -> Value:
        value = super().evaluate(node)
        self._note(node, value)
        return value

    def assign(self, target: ast.expr, value: Value) -> None:
        assignments.assign(self, target, value)
        self._note(target, value)

    def call(self, callee: Value, arguments: Call) -> Value:
        """Evaluate a call, and record the result of a move in place.

        A move that stands as a statement does not pass through `evaluate`.
        """
        result = calls.call(self, callee, arguments)
        if type(callee) is Method and result is callee.receiver and type(arguments.node) is ast.Call:
            self._note(arguments.node, result)
        return result

    def sightings(self) -> Iterator[tuple[ast.expr, list[Seen]]]:
        """Yield each expression with the tensors, modules and devices that it evaluated to.

        Call this after the run, when it is known which of the unknown values are tensors.
        """
        for node, seen in self._seen.items():
            if tensors := [visit for visit in seen if type(visit.value) is not Symbolic or visit.value.certainty > 0]:
                yield node, tensors

    def _note(self, node: ast.expr, value: Value) -> None:
        if self.ctx.scope.source is not self.ctx.source:
            return
        for option in alternatives(self.state.resolve(value)):
            if type(option) is Instance:
                # Finding a module's device walks all of it, and `self` is everywhere.
                if option.is_module and node not in self._seen and getattr(node, "id", "") != "self":
                    self._seen[node] = [Seen(option, place_of(objects.representative_array(self.state, option)))]
            elif type(option) is DeviceValue or array_of(option) is not None:
                self._seen.setdefault(node, []).append(Seen(option, place_of(option)))
