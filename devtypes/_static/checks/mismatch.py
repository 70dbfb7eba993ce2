"""`device-mismatch`: operands on two devices. The line to change may be at fault under a more specific code."""

import ast
from dataclasses import replace

from devtypes._core import codes
from devtypes._static.checks import advice, blame, hardcoded, unregistered
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate, Remark
from devtypes._static.checks.phrases import excerpt, name_of, origin_remarks, subject
from devtypes._static.domain.queries import place_of
from devtypes._static.domain.references import Instance
from devtypes._static.domain.values import Const, Operand, Place
from devtypes._static.fixes import registration, uses
from devtypes._static.fixes.repair import Repair


def _guilt(place: Place) -> int:
    """Of two places that differ, the one with more is the one to change."""
    if place.how == "contract" or place.device.is_free:
        return 0 if place.stuck is None else 4
    if place.stuck is not None:
        return 4
    return {"cpu": 3, "fixed": 2}.get(place.device.kind, 1)


def report(checker: Checker, one: Operand, other: Operand, node: ast.AST, breach: str = "") -> None:
    """Report two operands on different devices. `breach` describes the contract that this breaks, if any."""
    first, second = one.array.place, other.array.place
    if checker.ctx.muted or first is None or second is None:
        return
    if _guilt(first) > _guilt(second):
        one, other, first, second = other, one, second, first
    culprit, fault, victim, home = other, second, one, first
    if fault.leader is not None and fault.stuck is None:
        fault = fault.leader
    if home.how == "parameter" and fault.how == "contract" and fault.device.kind == "fixed":
        return
    if fault.is_default and fault.device.kind != "cpu" and (home.device.is_free or home.device.kind == "auto"):
        return  # a program that makes a GPU its default means everything to be there
    is_polymorphic = fault.scope is not None and fault.scope.function in checker.evidence.polymorphic
    if fault.how == "move" and checker.ctx.spreads and is_polymorphic:
        return  # it was taken to the host on the path for NumPy arrays
    met, here = name_of(checker.ctx, victim, node), checker.ctx.site(node)
    use = Remark(here, breach or f"it meets {met}, on {home.device}, here")
    for further in fault.others:
        further = further._replace(stuck=further.stuck or fault.stuck)
        report(checker, victim, Operand(culprit.value, culprit.array.at(further), label=culprit.label), node, breach)
    candidate = (not breach and blame.elsewhere(fault, home, use)) or _cause(
        checker, culprit, fault, home, victim, node, use
    )
    if candidate is None or (breach and candidate.code == codes.MISMATCH.name):
        guilty = name_of(checker.ctx, culprit, node)
        message = breach or f"{guilty}, on {fault.device}, meets {met}, on {home.device}"
        remarks = origin_remarks(guilty, fault) + origin_remarks(met, home)
        remarks.append(Remark(here, advice.at_meeting(checker, victim, node)))
        repair = Repair(at_use=() if breach else uses.move_operand(checker.ctx, culprit, victim, node))
        candidate = Candidate(codes.MISMATCH.name, here, message, remarks, repair=repair)
    elif home.how != "parameter":
        candidate.remarks[1:1] = origin_remarks(met, home, skip=here)
    candidate.places = candidate.places or (fault, home)
    candidate.operands = (culprit.value, victim.value)
    candidate.doubts = () if breach else one.doubts + other.doubts
    checker.propose(candidate, node)


def _cause(
    checker: Checker, culprit: Operand, fault: Place, home: Place, victim: Operand, node: ast.AST, use: Remark
) -> Candidate | None:
    """The candidate at the line that put `fault` on the wrong device, if one line did."""
    if fault.stuck is not None:
        at_use = uses.move_operand(checker.ctx, culprit, victim, node)
        repair = registration.register(checker.ctx, fault.stuck, fault, at_use)
        return replace(unregistered.left_behind(fault.stuck, fault, use), repair=repair)
    if not _guilt(fault) or (fault.device.kind == "fixed" and not home.device.is_free and home.device.kind != "auto"):
        return None
    name, site = subject(fault.site), fault.site
    words, repair = advice.at_origin(checker, culprit, fault, victim, node)
    remarks = [use, *origin_remarks("it", fault, skip=site), Remark(site, words)]
    if fault.device.kind != "cpu" or (fault.how == "literal" and home.device.is_free):
        return replace(hardcoded.forced(fault, remarks), repair=repair)
    if fault.how == "layer" and (built := unregistered.built_during_use(fault, remarks[:-1])):
        return replace(built, repair=repair)
    state = {
        "batch": f'each batch of "{excerpt(site)}" is on the CPU',
        "state": "the state of the optimizer is made on the CPU",
        "load": f'"{name}" is loaded onto the CPU',
        "layer": f'"{name}" is left on the CPU',
        "move": f'"{name}" is moved to the CPU',
    }.get(fault.how, f'"{name}" is created on the CPU')
    return Candidate(codes.MISMATCH.name, site, f"{state}, but is used on {home.device}", remarks, repair=repair)


def check_shuffling(checker: Checker, loader: Instance) -> None:
    """RandomSampler draws on the default device, from a generator that it makes on the CPU."""
    default = place_of(checker.ctx.settings.slots.get("default"))
    shuffles, site = loader.slots.get("shuffle"), loader.sites["dataset"]
    if default is None or "generator" in loader.slots:
        return
    if default.device.kind not in ("fixed", "auto") and not (default.device.kind == "chosen" and default.named_at):
        return
    if type(shuffles) is Const and shuffles.value is True:
        message = f"the loader shuffles with a generator on the CPU, but the default device is {default.device}"
        remarks = [
            Remark(default.site, "the default device is set here"),
            Remark(site, 'add "generator=torch.Generator(torch.get_default_device())"'),
        ]
        checker.propose(Candidate(codes.MISMATCH.name, site, message, remarks), site.node)
