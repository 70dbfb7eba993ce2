"""`framework-mismatch`: arrays of two frameworks in one operation."""

import ast

from devtypes._core import codes
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate, Remark
from devtypes._static.checks.phrases import framework_name, name_of
from devtypes._static.domain.values import Operand


def report(checker: Checker, one: Operand, other: Operand, node: ast.AST, breach: str = "") -> None:
    here = checker.ctx.site(node)
    sides = [(name_of(checker.ctx, each, node).replace("a tensor", "an array"), each.array) for each in (one, other)]
    sides_in_words = [f"{name}, from {framework_name(array.framework)}" for name, array in sides]
    remarks = [
        Remark(array.place.site, f"{name} comes from {framework_name(array.framework)} here")
        for name, array in sides
        if array.place is not None and array.place.how != "parameter"
    ]
    remarks.append(Remark(here, "convert one side explicitly, or build both with one framework"))
    message = breach or ", meets ".join(sides_in_words)
    checker.propose(Candidate(codes.FRAMEWORK_MISMATCH.name, here, message, remarks), node)
