"""Diagnoses arrays of two frameworks in one operation."""

import ast

from devtypes._rules.diagnoses import ForeignArray, MixedFrameworks
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate
from devtypes._static.checks.naming import name_of
from devtypes._static.domain.values import Operand


def report(checker: Checker, one: Operand, other: Operand, node: ast.AST, contract: str = "") -> None:
    """Report two operands of different frameworks. `contract` describes the annotation that this breaks, if any."""
    arrays = []
    for operand in (one, other):
        name, place = name_of(checker.ctx, operand, node).replace("a tensor", "an array"), operand.array.place
        made_at = place.site if place is not None and place.how != "parameter" else None
        arrays.append(ForeignArray(name, operand.array.framework, made_at))
    diagnosis = MixedFrameworks(site=checker.ctx.site(node), arrays=tuple(arrays), contract=contract)
    # torch takes NumPy's arrays beside a CPU tensor, so that mix only fails if the caller passes a GPU tensor.
    works_on_cpu = not contract and {one.array.framework, other.array.framework} == {"torch", "numpy"}
    places = (operand.array.place for operand in (one, other) if works_on_cpu)
    assumed = tuple(place for place in places if place is not None and place.device.kind == "caller")
    checker.propose(Candidate(diagnosis, places=assumed), node)
