"""Diagnoses a tensor that can be on a GPU, where CPU memory is needed."""

import ast

from devtypes._rules import guesses
from devtypes._rules.diagnoses import NeedsCpu, Step
from devtypes._rules.guesses import Assumption
from devtypes._static.checks import proofs
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate
from devtypes._static.checks.naming import diagnosed_operand, name_of
from devtypes._static.context import guards
from devtypes._static.domain.queries import contents, is_tensor, place_of
from devtypes._static.domain.values import TENSOR, Operand, Place, Scope, Symbolic
from devtypes._static.fixes.operands import expression_for

_NUMPY = ("numpy()", "NumPy")


def check(checker: Checker, operand: Operand, node: ast.AST, consumer: str, advice: str = "") -> None:
    """Report `operand` if it can be on a GPU, since `consumer` reads CPU memory."""
    ctx, place = checker.ctx, operand.array.place
    proofs.note_cpu_needed(ctx, operand, node)
    if place is None or operand.array.framework != "torch" or place.device.kind == "first":
        return
    if place.device.kind == "cpu":
        ctx.needed_on_cpu.add(place.site.node)
        return
    is_tested = checker.state.known(("tensor", operand.value)) is True
    if place.device.kind == "caller" and is_tested:
        place = place._replace(assumption=Assumption(guesses.TENSOR_OR_ARRAY, "the tensor can be on a GPU"))
    elif place.device.kind == "caller":
        # A plain function that hands its argument to NumPy is more likely meant for the CPU than wrong.
        if place.root is not None and consumer in _NUMPY and not checker.state.tests:
            checker.evidence.calls.suggest_cpu(place.root)
        return
    if guards.known_to_agree(checker.state, place.device, place.device):
        return
    if consumer == "NumPy" and ctx.scope.source is not ctx.source and checker.serves_several_frameworks:
        return
    doubts = (operand.value,) if type(operand.value) is Symbolic and not is_tested else ()
    diagnosis = _diagnose(checker, operand, place, node, consumer, advice)
    checker.propose(Candidate(diagnosis, places=(place,), doubts=doubts, proof=TENSOR), node)


def _diagnose(checker: Checker, operand: Operand, place: Place, node: ast.AST, consumer: str, advice: str) -> NeedsCpu:
    ctx, site = checker.ctx, checker.ctx.site(node)
    collected_at = checker.evidence.collected.get(operand.value)
    steps = [Step("collected", collected_at)] if collected_at is not None else []
    for frame in ctx.frames[-2:]:
        if frame.called_at and _has_argument_at(frame.scope, place):
            steps.append(Step("passed in", frame.called_at))
    return NeedsCpu(
        site=site,
        wrong=diagnosed_operand(name_of(ctx, operand, node), place, *steps),
        consumer=consumer,
        operand=expression_for(ctx.scope, site, operand),
        collected_at=collected_at,
        # TensorFlow's tensors have `numpy()` too, so what one caller passes proves nothing.
        is_always_tensor=is_tensor(operand.value) and ctx.frames[-1].called_at is None and not ctx.spreads,
        operator_advice=advice,
    )


def _has_argument_at(scope: Scope, place: Place) -> bool:
    return any(place_of(part) is place for value in scope.arguments.values() for part in contents(value))
