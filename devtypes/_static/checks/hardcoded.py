"""`device-hardcoded`: a device that is written into code whose caller chooses one."""

import ast

from devtypes._core import codes
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate, Remark
from devtypes._static.checks.phrases import excerpt, subject
from devtypes._static.domain.values import Place
from devtypes._static.fixes import edits


def forced(fault: Place, remarks: list[Remark]) -> Candidate:
    message = f'"{subject(fault.site)}" is forced onto {fault.device}, whatever device the caller chose'
    return Candidate(codes.HARDCODED.name, fault.site, message, remarks)


def report_gpu_index(checker: Checker, place: Place, tensor: ast.expr, node: ast.AST) -> None:
    """Report the move `node`, which takes its GPU's index from a `tensor` that can be on the CPU."""
    site, other = checker.ctx.site(node), excerpt(checker.ctx.site(tensor))
    message = f'"{subject(site)}" is forced onto a GPU, which fails when "{other}" is on the CPU'
    advice = Remark(site, f'write ".to({other}.device)"')
    candidate = Candidate(codes.HARDCODED.name, site, message, [advice], places=(place,))
    if site.source is checker.ctx.source and isinstance(node, ast.Call) and len(node.args) + len(node.keywords) == 1:
        candidate.repair = edits.Repair(edits.replace_method(site.source, node, f".to({ast.unparse(tensor)}.device)"))
    checker.propose(candidate, node)
