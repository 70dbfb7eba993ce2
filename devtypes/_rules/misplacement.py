"""The advice and the fixes for a line that put a tensor on the wrong device, whichever code it is reported under."""

import ast
from itertools import islice

from devtypes._rules import phrases
from devtypes._rules.diagnoses import Basis, Misplaced, Target
from devtypes._rules.fixes import origins, proofs, targets, uses
from devtypes._rules.rulings import Remark, Repair, Ruling
from devtypes._source import syntax
from devtypes._source.sites import Site

_LONGEST_QUOTE = 40
_MOST_TARGETS = 2
_ADVICE = {
    "batch": "move each tensor of a batch {move}",
    "state": "move the model before the optimizer is built, stepped or loaded",
    "load": 'pass "map_location", or move what is loaded {move}',
    "layer": "move it {move}",
    "layer in call": "build it in __init__, as an attribute of the module",
}


def ruling(diagnosis: Misplaced, message: str) -> Ruling:
    """Return `message` with the notes, advice and fixes for a line that put a tensor on the wrong device."""
    options = _targets(diagnosis)
    target = next(iter(options), None)
    is_needless = diagnosis.was_right_before or _moves_from_target(diagnosis, target)
    repairs = _repairs(diagnosis, options, is_needless)
    # A literal repeats the program's own choice, which serves an edit but is no advice.
    device = target.expression if target and target.basis is not Basis.LITERAL else None
    advice = _advice(diagnosis, device, is_needless)
    if diagnosis.operator_advice and diagnosis.wrong.device.kind == "cpu" and not any(way.edits for way in repairs):
        advice = diagnosis.operator_advice
    remarks = phrases.what_it_meets(diagnosis) + phrases.history(diagnosis.wrong, skip=diagnosis.site, name="it")
    if diagnosis.origin == "batch" and diagnosis.route and not diagnosis.route[0].shares_line(diagnosis.use):
        remarks.append(Remark(diagnosis.route[0], "it is passed on here, without a move"))
    return Ruling(message, remarks, advice, repairs)


def _targets(diagnosis: Misplaced) -> list[Target]:
    """Return the best few expressions, such as `x.device`, for a fix to write at the line that misplaced the tensor."""
    options = diagnosis.targets
    if (moved := _moved_expression(diagnosis)) is not None:
        # Code that moves its own input expects it on any device, so that input's device says nothing.
        options = tuple(t for t in options if t.basis is Basis.REFERENCE or not targets.reads_source_of(t, moved))
    preferred = Basis.DEVICE_VARIABLE if diagnosis.origin == "layer" else None
    return list(islice(targets.ranked(options, diagnosis.site, diagnosis.route, preferred), _MOST_TARGETS))


def _moved_expression(diagnosis: Misplaced) -> ast.expr | None:
    return syntax.receiver(diagnosis.site.node) if diagnosis.origin == "move" else None


def _moves_from_target(diagnosis: Misplaced, target: Target | None) -> bool:
    """Return whether the moved tensor was already on the right device, so that the fix would be `x.to(x.device)`."""
    moved = _moved_expression(diagnosis)
    return moved is not None and target is not None and targets.reads_source_of(target, moved)


def _repairs(diagnosis: Misplaced, options: list[Target], is_needless: bool) -> list[Repair]:
    site, is_on_cpu = diagnosis.site, diagnosis.wrong.device.kind == "cpu"
    at_use = uses.move_operand(diagnosis) if is_on_cpu else []
    if is_on_cpu and (diagnosis.is_needed_on_cpu or proofs.is_given_to_numpy(site)):
        return at_use
    edits = origins.follow_guard(diagnosis) or (origins.remove_needless_move(diagnosis) if is_needless else ())
    if edits or not options:
        return [Repair(site.source, edits), *at_use]
    edits = origins.place_on(diagnosis, options[0].expression)
    at_origin = Repair(site.source, edits, bool(edits) and proofs.is_safe_to_place(diagnosis, options[0]))
    others = [Repair(site.source, origins.place_on(diagnosis, target.expression)) for target in options[1:]]
    # A checkpoint may hold things that must stay on the CPU, such as the state of a generator.
    return [*at_use, at_origin] if diagnosis.origin == "load" else [at_origin, *others, *at_use]


def _advice(diagnosis: Misplaced, device: str | None, is_needless: bool) -> str:
    site, call = diagnosis.site, diagnosis.site.call
    move = f"with .to({device})" if device else "to the device on which it is used"
    if diagnosis.origin in _ADVICE:
        return _ADVICE[diagnosis.origin].format(move=move) + _batch_example(diagnosis, device)
    is_named_here = diagnosis.named_at is None or diagnosis.named_at.shares_line(site)
    if diagnosis.origin == "move" and is_named_here and call and isinstance(call.func, ast.Attribute):
        return _in_place_of_move(site, call.func, device, is_needless)
    if diagnosis.origin != "default":
        if device is None or f"={device}" in site.text():
            return "name the device on which it is used"
        return f"use {device} in place of the fixed one"
    if call is None or not origins.takes_device(call):
        return f"move it {move}"
    if site.keyword("generator"):
        return f"move it {move}, or give it and its generator that device"
    if origins.is_tied_to_cpu(call) and not site.keyword(None):
        return f"move it {move}"
    return f'add "device={device}"' if device else 'pass "device=", with the device on which it is used'


def _batch_example(diagnosis: Misplaced, device: str | None) -> str:
    """Return the assignment that moves the batch's tensor, if its variable and the device are both known."""
    operand = diagnosis.move_at_use.operand if diagnosis.move_at_use else None
    if diagnosis.origin != "batch" or device is None or not isinstance(operand, ast.Name):
        return ""
    return f', as in "{operand.id} = {operand.id}.to({device})"'


def _in_place_of_move(site: Site, method: ast.Attribute, device: str | None, is_needless: bool) -> str:
    """Return the advice on what to write in place of a move such as `x.cuda()`."""
    move = f".{method.attr}({site.text().rpartition(f'.{method.attr}(')[2]}"
    if method.attr == "type":
        return f'"{move}" also moves the tensor; convert it with .to(dtype), .long() or .float()'
    if not is_needless and device is None:
        return f'in place of "{move}", move it to the device on which it is used'
    if is_needless and method.attr == "cpu":
        return f'drop "{move}", or move the result back where it is used'
    if len(site.text()) > _LONGEST_QUOTE:
        return f'remove "{move}"' if is_needless else f'write ".to({device})" in place of "{move}"'
    receiver = phrases.excerpt(site.on(method.value))
    better = receiver if is_needless else f"{receiver}.to({device})"
    return f'write "{better}" in place of "{phrases.excerpt(site)}"'
