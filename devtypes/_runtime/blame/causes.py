"""Chooses the line to change for a fault."""

import ast
from dataclasses import replace
from types import FrameType

from torch import Tensor

from devtypes._core import codes
from devtypes._core.codes import Code
from devtypes._diagnostics.finding import Finding
from devtypes._runtime.blame.modules import in_module
from devtypes._runtime.blame.origins import at_origin, expression, missing
from devtypes._runtime.blame.scene import Blame, Scene, value_of
from devtypes._runtime.blame.syntax import Site, after, before
from devtypes._runtime.tracking.parties import Party
from devtypes._runtime.tracking.placement import Cause, recorded, tensors_in
from devtypes._runtime.tracking.scopes import is_a
from devtypes._source.edits import Edit

_NOT_CHOSEN = (Cause.DEFAULT, Cause.UNKNOWN, Cause.LOADED)
"""No line asked for the CPU. A module that is saved whole brings back its plain attributes as they were."""


def finding_for(scene: Scene, code: Code, error: Exception, advice: str | None) -> Finding:
    """`advice` is that of the rule which was broken, if it has its own."""
    suspect, other = scene.suspect, scene.other
    if suspect is not None and code is codes.HOST_ONLY:
        return scene.finding(_host_only(scene, suspect, advice or ""))
    if suspect is None or other is None:
        is_moved = (
            suspect is not None and suspect.tensor is not None and "ToCopy" in type(suspect.tensor.grad_fn).__name__
        )
        site = Site.at(suspect.place.line) if is_moved and suspect and suspect.place.line else scene.here
        return scene.finding(Blame(code, site, str(error).partition("\n")[0], advice or ""))
    blame = _discarded(scene, suspect, other) or _from_loader(scene, suspect, other)
    if blame is None and not suspect.place.on_gpu and suspect.place.root.cause in _NOT_CHOSEN:
        blame = in_module(scene, suspect, other)
    blame = blame or at_origin(scene, suspect, other)
    if advice is not None and blame.site.node is not None and not blame.edits and blame.code is codes.MISMATCH:
        blame = replace(blame, advice=advice)
    elif (
        not blame.edits
        and blame.site.line != scene.here.line
        and (nodes := (scene.operand(suspect), scene.operand(other)))
        and all(nodes)
    ):
        ours, theirs = map(scene.here.text, nodes)
        blame = replace(blame, advice=f'{blame.advice}; or write "{ours}.to({theirs}.device)" where they meet')
    return scene.finding(blame)


def _discarded(scene: Scene, suspect: Party, other: Party) -> Blame | None:
    target = suspect.place.dropped or suspect.place.root.dropped
    if target is None or target.line is None or target.on_gpu != other.place.on_gpu:
        return None
    site = Site.at(target.via or target.line)
    if site.call is None or not isinstance(method := site.call.func, ast.Attribute):
        return None
    message = f"the result of {site.quoted()} is dropped, so the tensor stays on {suspect.place.device}"
    if not _can_be_assigned(site, method.value, scene.frame_of(target.via or target.line)):
        return Blame(codes.DISCARDED_MOVE, site, message, "keep the result, and use it in place of the old tensor")
    text = f"{site.text(method.value)} = "
    return Blame(codes.DISCARDED_MOVE, site, message, f'write "{text}{site.text()}"', [before(site.call, text)])


def _can_be_assigned(site: Site, target: ast.expr, frame: FrameType | None) -> bool:
    """Whether assigning to it would reach the tensor's later uses."""
    if isinstance(target, ast.Subscript):
        return frame is not None and isinstance(value_of(target.value, frame), list | dict)
    loop = next((each for each in site.ancestors() if isinstance(each, ast.For)), None)
    if loop is not None and isinstance(target, ast.Name):
        uses = [each.lineno for each in ast.walk(loop) if isinstance(each, ast.Name) and each.id == target.id]
        return min(uses) > loop.lineno or max(uses) > target.lineno
    return isinstance(target, ast.Name | ast.Attribute)


def _from_loader(scene: Scene, suspect: Party, other: Party) -> Blame | None:
    """Data is made on the CPU for good reason. It is the loop that has to move it."""
    place = suspect.place.root
    if place.batch is None or place.on_gpu:
        return None
    site, frame = Site.at(place.batch), scene.frame_of(place.batch)
    statement = site.statement
    targets: list[ast.AST] = [statement.target] if isinstance(statement, ast.For) else []
    line = place.batch
    if frame is not None and not isinstance(statement, ast.For):
        # A loop that calls `next` itself may do so on several lines, and unpack the batch on another.
        site = Site.at(line := (frame.f_code, frame.f_lasti))
        statement, targets = site.statement, [site.node or ast.Pass()]
    names = [each for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)]
    variables = frame.f_locals if frame else {}
    held = [each for each in names if isinstance(value := variables.get(each.id), Tensor) and recorded(value) is place]
    choice = scene.device_at(line)
    message = f"comes from the loader on the CPU, but is used on {other.place.device}"
    if not held:
        advice = f'move its tensors with ".to({expression(choice)})"{missing(choice)}'
        return Blame(codes.MISMATCH, site, f"the batch {message}", advice)
    text, edits = f"{held[0].id} = {held[0].id}.to({expression(choice)})", list[Edit]()
    if choice and isinstance(statement, ast.For) and (first := statement.body[0]).lineno > statement.lineno:
        edits = [before(first, f"{text}\n{site.file.lines[first.lineno - 1][: first.col_offset]}")]
    return Blame(codes.MISMATCH, site.on(held[0]), f'"{held[0].id}" {message}', f'add "{text}"{missing(choice)}', edits)


def _host_only(scene: Scene, suspect: Party, advice: str) -> Blame:
    here, call = scene.here, scene.here.call
    where = f"is on {suspect.place.device}, but must be on the CPU here"
    if call and isinstance(call.func, ast.Attribute) and here.callee == "numpy":
        receiver = here.on(call.func.value)
        edits = (
            [after(call.func.value, ".cpu()")]
            if isinstance(receiver.node, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
            else []
        )
        return Blame(
            codes.HOST_ONLY, here, f"{receiver.quoted()} {where}", 'add ".cpu()" before ".numpy()"', edits, safe=True
        )
    if (node := scene.operand(suspect)) is not None and here.callee != "pin_memory":
        text = ".detach().cpu()" if suspect.tensor is not None and suspect.tensor.requires_grad else ".cpu()"
        advice = f'write "{here.text(node)}{text}"'
        return Blame(codes.HOST_ONLY, here, f"{scene.name(suspect)} {where}", advice, [after(node, text)])
    for argument in call.args if call else ():
        if is_a(held := scene.value(argument), list) and any(each is suspect.tensor for each in tensors_in(held)):
            advice = f'call ".detach().cpu()" or ".item()" on each tensor that goes into "{here.text(argument)}"'
    return Blame(codes.HOST_ONLY, here, f"{suspect.label} {where}", advice.partition("; it was computed")[0])
