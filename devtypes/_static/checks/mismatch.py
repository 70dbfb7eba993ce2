"""Reports operands on two devices: decides which of them is wrong, and has `blame` find the line to change."""

import ast

from devtypes._core import codes
from devtypes._rules.diagnoses import ShufflesOnCpu
from devtypes._rules.findings import code_of
from devtypes._static.checks.blame import Conflict, blame_priority
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate
from devtypes._static.checks.naming import diagnosed_device
from devtypes._static.domain.queries import place_of
from devtypes._static.domain.references import Instance
from devtypes._static.domain.values import Const, Operand, Place


def report(checker: Checker, one: Operand, other: Operand, node: ast.AST, contract: str = "") -> None:
    """Report two operands on different devices. `contract` describes the annotation that this breaks, if any."""
    reference, wrong = one, other
    wanted, found = one.array.place, other.array.place
    if checker.ctx.muted or wanted is None or found is None:
        return
    if blame_priority(wanted) > blame_priority(found):
        reference, wrong, wanted, found = wrong, reference, found, wanted
    if found.leader is not None and found.left_behind is None:
        found = found.leader
    if _is_intended(checker, found, wanted):
        return
    for other_origin in found.others:
        other_origin = other_origin._replace(left_behind=other_origin.left_behind or found.left_behind)
        on_other_path = Operand(wrong.value, wrong.array.at(other_origin), label=wrong.label)
        report(checker, reference, on_other_path, node, contract)

    conflict = Conflict(checker.ctx, wrong, found, reference, wanted, node, contract)
    diagnosis, blamed_place = conflict.cause()
    if diagnosis is None or (contract and code_of(diagnosis) is codes.MISMATCH):
        diagnosis, blamed_place = conflict.meeting(), found
    doubts = () if contract else reference.doubts + wrong.doubts
    operands = (wrong.value, reference.value)
    checker.propose(Candidate(diagnosis, places=(blamed_place, wanted), doubts=doubts, operands=operands), node)


def check_shuffling(checker: Checker, loader: Instance) -> None:
    """Report a loader that shuffles under a default GPU. It draws there, from a generator that it makes on the CPU."""
    default = place_of(checker.ctx.settings.slots.get("default"))
    shuffles, site = loader.slots.get("shuffle"), loader.sites["dataset"]
    if default is None or "generator" in loader.slots:
        return
    is_gpu = default.device.kind in ("fixed", "auto") or (default.device.kind == "chosen" and default.named_at)
    if is_gpu and type(shuffles) is Const and shuffles.value is True:
        diagnosis = ShufflesOnCpu(site=site, device=diagnosed_device(default.device), default_at=default.site)
        checker.propose(Candidate(diagnosis), site.node)


def _is_intended(checker: Checker, found: Place, wanted: Place) -> bool:
    """Return whether two devices differ only in the analysis, and the program means them to be the same."""
    if wanted.how == "parameter" and found.how == "contract" and found.device.kind == "fixed":
        return True
    if found.is_default and found.device.kind != "cpu" and (wanted.device.is_free or wanted.device.kind == "auto"):
        return True  # A program that makes a GPU its default means everything to be there.
    serves_numpy_too = found.scope is not None and found.scope.function in checker.evidence.polymorphic
    # It was taken to the CPU on the path for NumPy arrays.
    return found.how == "move" and bool(checker.ctx.spreads) and serves_numpy_too
