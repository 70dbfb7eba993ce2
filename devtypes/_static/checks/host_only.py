"""`device-host-only`: a tensor that can be on a GPU, where host memory is needed."""

import ast

from devtypes._core import codes
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate, Remark
from devtypes._static.checks.phrases import name_of, origin_remarks
from devtypes._static.context import guards
from devtypes._static.domain.queries import contents, place_of
from devtypes._static.domain.values import TENSOR, Operand, Place, Scope, Symbolic
from devtypes._static.fixes import uses

_NUMPY = ("numpy()", "NumPy")


def _carries(scope: Scope, place: Place) -> bool:
    return any(place_of(part) is place for value in scope.arguments.values() for part in contents(value))


def check(checker: Checker, operand: Operand, node: ast.AST, use: str, advice: str = "call .cpu() on it first") -> None:
    """Report `operand` if it can be on a GPU, since `use` needs host memory."""
    place = operand.array.place
    if place is None or operand.array.framework != "torch" or place.device.kind == "first":
        return
    if place.device.kind == "cpu":
        checker.ctx.needed_on_cpu.add(place.site.node)
        return
    # A plain function that hands its argument to NumPy is more likely meant for the CPU than wrong.
    if place.device.kind == "caller" and place.root is not None and use in _NUMPY and not checker.state.tests:
        checker.evidence.calls.suggest_cpu(place.root)
    if place.device.kind == "caller" or guards.known_to_agree(checker.state, place.device, place.device):
        return
    if use == "NumPy" and checker.ctx.scope.source is not checker.ctx.source and checker.serves_several_frameworks:
        return
    name, here = name_of(checker.ctx, operand, node), checker.ctx.site(node)
    certainly = "is" if place.device.kind == "fixed" else "can be"
    where = place.device if place.device.kind == "fixed" else "a GPU"
    message = f"{use} needs a CPU tensor, but {name} {certainly} on {where}"
    remarks = origin_remarks(name, place)
    if (collected := checker.evidence.collected.get(operand.value)) is not None:
        remarks.append(Remark(collected, "it is collected here, still on its device"))
    calls = [frame.called_at for frame in checker.ctx.frames[-2:] if frame.called_at and _carries(frame.scope, place)]
    remarks += [*(Remark(call, "it is passed in here") for call in calls), Remark(here, advice)]
    doubts = (operand.value,) if type(operand.value) is Symbolic else ()
    candidate = Candidate(codes.HOST_ONLY.name, here, message, remarks, places=(place,), doubts=doubts, proof=TENSOR)
    candidate.repair = uses.to_host(checker.ctx, operand, node, collected)
    checker.propose(candidate, node)
