"""What to write instead, and the edit that writes it where that is certain."""

import ast
import re

from devtypes._diagnostics.finding import Edit
from devtypes._ops import Role
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.phrases import excerpt, text
from devtypes._static.context import Context
from devtypes._static.domain import objects
from devtypes._static.domain.queries import is_tensor, place_of
from devtypes._static.domain.references import Instance
from devtypes._static.domain.structures import Value
from devtypes._static.domain.values import Array, Operand, Place, Scope, Symbolic
from devtypes._static.source.index import Site, last_name

_LONGEST_QUOTE = 40
_ADVICE = {
    "batch": "move each tensor of a batch {move}",
    "state": "move the model before the optimizer is built, stepped or loaded",
    "load": 'pass "map_location", or move what is loaded {move}',
    "layer": "move it {move}",
}


def device_expression(ctx: Context, victim: Operand, node: ast.AST) -> str | None:
    """An expression for the device of `victim`, as written where it is used."""
    name = _variable(ctx, victim, node)
    return name and f"{name}.device"


def _variable(ctx: Context, victim: Operand, node: ast.AST) -> str | None:
    for inner in ast.walk(node) if isinstance(node, (ast.expr, ast.AugAssign)) else ():
        if isinstance(inner, ast.Name) and ctx.scope.slots.get(inner.id) is victim.value:
            return inner.id
    return None


def advise(checker: Checker, fault: Place, victim: Operand, node: ast.AST) -> tuple[str, tuple[Edit, ...]]:
    """Say how to put the origin of `fault` on the device of `victim`."""
    anchor = _anchor(fault, victim) or _neighbour(checker.ctx, fault, victim, node)
    device = f"{anchor}.device" if anchor else _device_in_reach(checker.ctx, fault, victim, node)
    move = f"with .to({device})" if device else "to the device on which it is used"
    origin = fault.site.node
    if fault.how in _ADVICE:
        return _ADVICE[fault.how].format(move=move), ()
    is_named_here = fault.named_at is None or fault.named_at.line == fault.site.line
    is_method = isinstance(origin, ast.Call) and isinstance(origin.func, ast.Attribute)
    if fault.how == "move" and is_named_here and is_method:
        return _in_place_of_move(fault, device), ()
    if fault.how != "default":
        device = None if device and f"={device}" in text(fault.site) else device
        return f"use {device} in place of the fixed one" if device else "name the device on which it is used", ()
    if not isinstance(origin, ast.Call) or not _takes_device(checker, origin):
        return f"move it {move}", ()
    if any(given.arg == "generator" for given in origin.keywords):
        return f"move it {move}, or give it and its generator that device", ()
    if device is None:
        return 'pass "device=", with the device on which it is used', ()
    certain = anchor is not None and fault.scope in [checker.ctx.scope, *(frame.scope for frame in checker.ctx.frames)]
    certain = certain and _is_its_source(checker.ctx, fault, victim, anchor)
    certain = certain and not ast.unparse(origin.func).endswith("Generator")  # a GPU's generator draws other numbers
    return f'add "device={device}"', _add_keyword(fault.site, origin, f"device={device}") if certain else ()


def _is_its_source(ctx: Context, fault: Place, victim: Operand, anchor: str | None) -> bool:
    """Whether `victim` has its device from `anchor`. That two parameters agree is only an assumption."""
    home, given = victim.array.place, place_of(fault.scope.arguments.get(anchor)) if fault.scope else None
    return (
        home is None or given is None or home.root in (None, given.root) or ctx.scope.slots.get(anchor) is victim.value
    )


def _in_place_of_move(fault: Place, device: str | None) -> str:
    origin = fault.site.node
    assert isinstance(origin, ast.Call) and isinstance(origin.func, ast.Attribute)
    method = origin.func.attr
    move = f".{method}({text(fault.site).rpartition(f'.{method}(')[2]}"
    if method == "type":
        return f'"{move}" also moves the tensor; convert it with .to(dtype), .long() or .float()'
    was_right = fault.previous is not None and fault.previous.device.is_free
    if not was_right and device is None:
        return f'in place of "{move}", move it to the device on which it is used'
    if len(text(fault.site)) > _LONGEST_QUOTE:
        return f'remove "{move}"' if was_right else f'write ".to({device})" in place of "{move}"'
    receiver = excerpt(Site(fault.site.source, origin.func.value))
    better = receiver if was_right else f"{receiver}.to({device})"
    return f'write "{better}" in place of "{excerpt(fault.site)}"'


def _neighbour(ctx: Context, fault: Place, victim: Operand, node: ast.AST) -> str | None:
    """A variable that holds the right tensor, in the very expression that holds the origin."""
    is_within = fault.scope is ctx.scope and any(inner is fault.site.node for inner in ast.walk(node))
    return _variable(ctx, victim, node) if is_within and is_tensor(victim.value) else None


def _device_in_reach(ctx: Context, fault: Place, victim: Operand, node: ast.AST) -> str | None:
    """An expression for the right device that means something at the origin of `fault`."""
    scope, site = fault.scope, fault.site
    if scope is None:
        return None
    if "device" in scope.arguments:
        return "device"
    name = _variable(ctx, victim, node) if scope is ctx.scope and fault.how != "batch" else None
    is_global = any(scope.function or binder.lineno < site.line for binder in site.source.bound("device"))
    if is_global and (scope.function is None or name is None):
        return "device"
    if name is not None and not _is_bound_between(name, site, getattr(node, "lineno", site.line)):
        return f"{name}.device"
    owner, function = next(iter(scope.arguments.values()), None), scope.function
    in_method = function is not None and function.owner is not None and function.name != "__init__"
    if not in_method or type(owner) is not Instance or not owner.is_module:
        return None
    held = next((key for key, value in owner.slots.items() if value is victim.value and isinstance(key, str)), None)
    if held is not None:
        return f"self.{held}.device"
    return "next(self.parameters()).device" if objects.parameters(owner).members else None


def _is_bound_between(name: str, origin: Site, line: int) -> bool:
    return any(type(node.ctx) is ast.Store for node in origin.source.bindings(name, origin.line, line - 1))


def _takes_device(checker: Checker, call: ast.Call) -> bool:
    name = last_name(call.func)
    if name in ("Generator", "generate_square_subsequent_mask"):
        return True
    rules = checker.rules.lookup(f"torch.{name}")
    return any(parameter.role is Role.DEVICE for rule in rules for parameter in rule.parameters)


def _anchor(fault: Place, victim: Operand) -> str | None:
    """A parameter of the function around the origin, which at the origin is a tensor on the right device."""
    scope, home = fault.scope, victim.array.place
    if scope is None or scope.function is None or home is None:
        return None
    spec = scope.function.node.args
    positional = spec.posonlyargs + spec.args
    required = [parameter.arg for parameter in positional[: len(positional) - len(spec.defaults)]]
    fitting = [name for name in required if _is_tensor_with(scope.arguments.get(name), victim, home)]
    fitting.sort(key=lambda name: (place := place_of(scope.arguments[name])) is None or place.root is not home.root)
    return next((name for name in fitting if not _is_spoiled(scope, name, fault.site)), None)


def _is_tensor_with(value: Value | None, victim: Operand, home: Place) -> bool:
    place = place_of(value)
    # A name such as "features" does not rule out a list, which has no device.
    is_array = type(value) is Symbolic and value.certainty > 0 and (value.is_used or value is victim.value)
    if place is None or not (is_tensor(value) or is_array):
        return False
    same = place.device == home.device or {place.device.kind, home.device.kind} <= {"caller", "chosen", "own"}
    return same and (type(value) is Array or place.root is home.root or is_tensor(value))


def _is_spoiled(scope: Scope, name: str, origin: Site) -> bool:
    """Whether `name` can hold anything but a tensor on its first device when the origin runs."""
    assert scope.function is not None
    loops = [node for node in origin.source.ancestors(origin.node) if isinstance(node, (ast.For, ast.While))]
    last = max([origin.line - 1, *(loop.end_lineno or 0 for loop in loops)])
    return bool(origin.source.bindings(name, scope.function.node.lineno, last))


def _add_keyword(site: Site, call: ast.Call, keyword: str) -> tuple[Edit, ...]:
    arguments: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    if not arguments or any(given.arg in (None, "device", "generator", "out", "pin_memory") for given in call.keywords):
        return ()
    last = max(arguments, key=lambda node: (node.end_lineno, node.end_col_offset))
    line, offset = last.end_lineno or 0, last.end_col_offset or 0
    # Parentheses around the last argument are no part of its node, and the keyword must not go inside them.
    lines = [text.encode() for text in site.source.lines[line - 1 : call.end_lineno]]
    lines[-1] = lines[-1][: call.end_col_offset]
    tail = re.sub(rb"#.*", b"", b"\n".join(lines)[offset:])
    if tail.count(b")") != 1 or isinstance(last, ast.GeneratorExp):
        return ()
    return (Edit(line, offset, line, offset, f", {keyword}"),)
