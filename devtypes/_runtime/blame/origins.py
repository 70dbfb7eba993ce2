"""Blames the line that gave a tensor its device."""

import ast

from devtypes._core import codes
from devtypes._diagnostics.safety import may_take_device
from devtypes._runtime.base import internals
from devtypes._runtime.blame.scene import Blame, Scene
from devtypes._runtime.blame.syntax import Site, after, last_name, parameters, replacing, with_keyword
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.parties import Party
from devtypes._runtime.tracking.placement import Cause
from devtypes._runtime.tracking.scopes import Choice

_CASTS = {"FloatTensor": "float", "DoubleTensor": "double", "HalfTensor": "half", "LongTensor": "long"}
_CASTS |= {"IntTensor": "int", "ByteTensor": "byte", "BoolTensor": "bool"}
_TENSOR_ATTRIBUTES = ("device", "size", "dim", "numel", "view", "contiguous", "unsqueeze", "permute", "detach")
"""A variable that is asked for one of these is no number and no NumPy array."""


def at_origin(scene: Scene, suspect: Party, other: Party) -> Blame:
    place = suspect.place.root
    if place.line is None or place.cause is Cause.UNKNOWN or not frames.is_users(place.line):
        return _at_meeting(scene, suspect, other)
    site, choice = Site.at(place.line), scene.device_at(place.line)
    if place.on_gpu:
        # A module that moves its own input may be given one on the CPU, so the move is redirected rather than dropped.
        own = scene.device_at(place.line, within="self")
        return _hardcoded(site, own if own and _moves_input(site, choice) else choice, suspect, other)
    used = f"but is used on {other.place.device}"
    if place.cause is Cause.LOADED:
        message = f"{site.quoted()} is loaded onto the CPU, {used}"
        return (
            _keyword(site, "map_location", choice, message) if site.callee == "load" else _moved(site, choice, message)
        )
    if place.cause is Cause.HOST:
        return _taken_to_host(site, choice, f"{site.quoted()} is taken to the CPU, {used}")
    given = site.keyword("device") or (
        site.call.args[0] if site.call and site.callee == "to" and site.call.args else None
    )
    if isinstance(given, ast.Name) and given.id in parameters(site.function) and place.caller is not None:
        caller = Site.at(place.caller)
        message = f'{caller.quoted("this call")} is given no "{given.id}", so its result is on the CPU, {used}'
        if caller.keyword(given.id) is None and place.cause is Cause.DEFAULT:
            return _keyword(caller, given.id, scene.device_at(place.caller), message)
    if place.cause is Cause.CHOSEN:
        return _replaced(site, given, choice, codes.MISMATCH, f"{site.quoted()} is put on the CPU, {used}")
    message = f"{site.quoted()} is created on the CPU, {used}"
    if (
        site.callee not in {"Generator", *(each.__name__ for each in internals.default_device_takers())}
        or given
        or site.keyword(None)
    ):
        return _moved(site, choice, message)
    if site.keyword("generator"):  # It draws on the generator's device.
        return _moved(site, choice, message, is_tensor=True)
    return _keyword(site, "device", choice, message, _is_safe(site, choice, scene))


def expression(choice: Choice | None) -> str:
    return "device" if choice is None else choice.expression


def missing(choice: Choice | None) -> str:
    return ", and pass that device in" if choice is None else ""


def _at_meeting(scene: Scene, suspect: Party, other: Party) -> Blame:
    """The run did not see a line of the user's make the tensor."""
    node, choice = scene.operand(suspect), scene.device_at((scene.frame.f_code, scene.frame.f_lasti))
    message = f"{scene.name(suspect)} is on {suspect.place.device}, but is used on {other.place.device}"
    if node is None or not isinstance(getattr(node, "ctx", None), ast.Load):
        return Blame(codes.MISMATCH, scene.here, message, f'move it with ".to({expression(choice)})"{missing(choice)}')
    return _moved(scene.here.on(node), choice, message)


def _keyword(site: Site, name: str, choice: Choice | None, message: str, safe: bool = False) -> Blame:
    text = f"{name}={expression(choice)}"
    if (given := site.keyword(name)) is not None:
        return _replaced(site, given, choice, codes.MISMATCH, message)
    edits = [with_keyword(site, site.call, text)] if site.call and choice else []
    return Blame(codes.MISMATCH, site, message, f'add "{text}"{missing(choice)}', edits, safe)


def _moved(site: Site, choice: Choice | None, message: str, is_tensor: bool = False) -> Blame:
    text = f".to({expression(choice)})"
    is_tensor |= isinstance(site.node, ast.Name | ast.Attribute) or site.callee.endswith(("Tensor", "from_numpy"))
    edits = [after(site.node, text)] if choice and site.node and is_tensor else []
    what = "it" if is_tensor else "the tensor that it gives"
    return Blame(codes.MISMATCH, site, message, f'move {what} with "{text}"{missing(choice)}', edits)


def _replaced(site: Site, given: ast.expr | None, choice: Choice | None, code: codes.Code, message: str) -> Blame:
    if given is not None and site.text(given) == expression(choice):
        return Blame(code, site, message, f'see that "{site.text(given)}" is the device of the tensor that it meets')
    if given is None:
        return Blame(code, site, message, f'take the device from "{expression(choice)}"{missing(choice)}')
    advice = f'write "{expression(choice)}" in place of "{site.text(given)}"{missing(choice)}'
    return Blame(code, site, message, advice, [replacing(given, choice.expression)] if choice else [])


def _taken_to_host(site: Site, choice: Choice | None, message: str) -> Blame:
    call = site.call
    if call and isinstance(call.func, ast.Attribute) and call.args and (cast := _CASTS.get(last_name(call.args[0]))):
        text = f"{_receiver(call.func)}.{cast}()"
        return Blame(codes.MISMATCH, site, message, f'write "{text}", which keeps its device', [replacing(call, text)])
    if call and isinstance(call.func, ast.Attribute) and site.callee == "cpu":
        return Blame(codes.MISMATCH, site, message, 'drop ".cpu()"', [replacing(call, _receiver(call.func))])
    return _moved(site, choice, message)


def _hardcoded(site: Site, choice: Choice | None, suspect: Party, other: Party) -> Blame:
    call = site.call
    message = f"{site.quoted()} is forced onto {suspect.place.device}, but is used on {other.place.device}"
    if call and isinstance(call.func, ast.Attribute) and site.callee in ("cuda", "to"):
        receiver = _receiver(call.func)
        if site.callee == "cuda" or expression(choice) == f"{receiver}.device":
            stays = expression(choice) == f"{receiver}.device" and (site.callee == "cuda" or len(call.args) == 1)
            text = receiver if stays else f"{receiver}.to({expression(choice)})"
            advice = f'write "{text}" in place of {site.quoted()}{missing(choice)}'
            return Blame(codes.HARDCODED, site, message, advice, [replacing(call, text)] if choice else [])
    given = site.keyword("device") or (call.args[0] if call and call.args and site.callee == "to" else None)
    return _replaced(site, given, choice, codes.HARDCODED, message)


def _moves_input(site: Site, choice: Choice | None) -> bool:
    match site.call:
        case ast.Call(ast.Attribute(ast.Name(name))):
            return name in parameters(site.function) and expression(choice) == f"{name}.device"
    return False


def _receiver(method: ast.Attribute) -> str:
    """With the brackets that it needs."""
    return ast.unparse(method).removesuffix(f".{method.attr}")


def _is_safe(site: Site, choice: Choice | None, scene: Scene) -> bool:
    """Whether `device=` can change no run that works.

    The tensor is a direct operand of the arithmetic that failed and of nothing else, and the device is that of the
    other operand, which is a tensor in every call.
    """
    meeting, function = scene.here.node, site.function
    if (
        choice is None
        or function is None
        or not isinstance(meeting, ast.BinOp)
        or not may_take_device(site.call, meeting)
    ):
        return False
    anchor = meeting.left if meeting.right is site.node else meeting.right if meeting.left is site.node else None
    if not isinstance(anchor, ast.Name) or choice.expression != f"{anchor.id}.device":
        return False
    hints = [each.annotation for each in ast.walk(function.args) if isinstance(each, ast.arg) and each.arg == anchor.id]
    asked = [each for each in ast.walk(site.statement or meeting) if isinstance(each, ast.Attribute)]
    return any(hint and last_name(hint) == "Tensor" for hint in hints) or any(
        each.attr in _TENSOR_ATTRIBUTES and last_name(each.value) == anchor.id for each in asked
    )
