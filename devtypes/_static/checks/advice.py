"""What a finding tells the user to write, with the edit that writes it."""

import ast

from devtypes._diagnostics.safety import may_take_device
from devtypes._source.sites import Site
from devtypes._source.syntax import keyword
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.phrases import excerpt, text
from devtypes._static.domain.values import Operand, Place
from devtypes._static.fixes import flow, origins, uses
from devtypes._static.fixes.repair import Repair
from devtypes._static.fixes.targets import Search

_LONGEST_QUOTE = 40
_ADVICE = {
    "batch": "move each tensor of a batch {move}",
    "state": "move the model before the optimizer is built, stepped or loaded",
    "load": 'pass "map_location", or move what is loaded {move}',
    "layer": "move it {move}",
}


def at_meeting(checker: Checker, victim: Operand, node: ast.AST) -> str:
    """Say what to do where no one line is at fault."""
    names = (
        inner for inner in ast.walk(node) if isinstance(inner, ast.Name) and isinstance(node, ast.expr | ast.AugAssign)
    )
    name = next((each.id for each in names if checker.ctx.scope.slots.get(each.id) is victim.value), None)
    return "move one of them " + (f"with .to({name}.device)" if name else "to the other's device")


def at_origin(checker: Checker, culprit: Operand, fault: Place, victim: Operand, node: ast.AST) -> tuple[str, Repair]:
    """Say how to put `culprit`, which is at `fault`, on the device of `victim`."""
    ctx, home = checker.ctx, victim.array.place
    target = Search(ctx, fault.scope, fault.site, victim, node).best(avoid=fault.previous) if fault.scope else None
    device, before = target.advised if target else None, fault.previous
    is_needless = before is not None and home is not None and before.device.is_free and before.site == home.site
    repair = Repair(at_use=uses.move_operand(ctx, culprit, victim, node) if fault.device.kind == "cpu" else ())
    if fault.site.source is ctx.source:
        edits = origins.follow_guard(fault) or (origins.remove_move(fault.site) if is_needless else ())
        if target and not edits:
            edits = origins.place_on(checker.rules, fault, target.expression)
            # Then a run that gets past the fault had the tensor on that device already.
            is_proven = target.is_proven and fault.how == "default" and not ctx.spreads
            is_proven = is_proven and may_take_device(fault.site.node, node)
            repair = repair._replace(
                safe=is_proven and flow.always_leads(fault.site, flow.steps(ctx, fault.scope, node))
            )
        repair = repair._replace(edits=edits)
    return _wording(checker, fault, device, is_needless), repair


def _wording(checker: Checker, fault: Place, device: str | None, is_needless: bool) -> str:
    move, origin = f"with .to({device})" if device else "to the device on which it is used", fault.site.node
    if fault.how in _ADVICE:
        return _ADVICE[fault.how].format(move=move)
    is_named_here = fault.named_at is None or fault.named_at.shares_line(fault.site)
    if (
        fault.how == "move"
        and is_named_here
        and isinstance(origin, ast.Call)
        and isinstance(origin.func, ast.Attribute)
    ):
        return _in_place_of_move(fault.site, origin.func, device, is_needless)
    if fault.how != "default":
        device = None if device and f"={device}" in text(fault.site) else device
        return f"use {device} in place of the fixed one" if device else "name the device on which it is used"
    if not isinstance(origin, ast.Call) or not origins.takes_device(checker.rules, origin):
        return f"move it {move}"
    if keyword(origin, "generator"):
        return f"move it {move}, or give it and its generator that device"
    return f'add "device={device}"' if device else 'pass "device=", with the device on which it is used'


def _in_place_of_move(site: Site, method: ast.Attribute, device: str | None, is_needless: bool) -> str:
    move = f".{method.attr}({text(site).rpartition(f'.{method.attr}(')[2]}"
    if method.attr == "type":
        return f'"{move}" also moves the tensor; convert it with .to(dtype), .long() or .float()'
    if not is_needless and device is None:
        return f'in place of "{move}", move it to the device on which it is used'
    if len(text(site)) > _LONGEST_QUOTE:
        return f'remove "{move}"' if is_needless else f'write ".to({device})" in place of "{move}"'
    receiver = excerpt(Site(site.source, method.value))
    better = receiver if is_needless else f"{receiver}.to({device})"
    return f'write "{better}" in place of "{excerpt(site)}"'
