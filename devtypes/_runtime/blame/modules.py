"""Diagnoses device errors caused by a module that is never moved, or an attribute that `Module.to()` skips."""

import ast
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from torch import Tensor, nn

from devtypes._rules.diagnoses import Clash, Contents, CopiedBeforeMove, Holder, LeftBehind, Misplaced, Stale
from devtypes._runtime.blame import holders
from devtypes._runtime.blame.context import FaultContext, value_of
from devtypes._runtime.blame.holders import Attribute
from devtypes._runtime.tracking import frames, stale
from devtypes._runtime.tracking.objects import is_a
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import PlacedBy, Placement
from devtypes._source import variables
from devtypes._source.instructions import Instruction, line_number, site_at, site_of_function
from devtypes._source.sites import Site
from devtypes._source.syntax import end, receiver

_NOT_CHOSEN = (PlacedBy.DEFAULT, PlacedBy.UNKNOWN, PlacedBy.LOADED)
"""The causes by which no line asked for the CPU. A loaded module has its plain attributes as they were saved."""


def in_module(context: FaultContext, wrong: FaultOperand, reference: FaultOperand) -> Clash | None:
    """Return the diagnosis for a tensor that belongs to a running module, if that is why it is misplaced."""
    place, modules = wrong.place, holders.running_modules()
    is_unchosen = not place.on_gpu and place.root.cause in _NOT_CHOSEN
    attribute = holders.plain_attribute(place, modules)
    # A view of a parameter may be kept in a plain attribute as well.
    if attribute is not None and (attribute.holds_layers or not holders.is_registered(place, modules)):
        is_stranded = is_unchosen or place.root.cause is PlacedBy.CURRENT_GPU or _was_moved(context, attribute.owner)
        return _left_behind(context, attribute, place, is_unchosen) if is_stranded else None
    if not is_unchosen:
        return None
    if wrong.left_behind is not None and reference.place.on_gpu:
        copied, moved = wrong.left_behind
        return CopiedBeforeMove(site=site_at(copied or moved), moved_at=site_at(moved), **context.clash())
    return _never_moved(context, place, modules)


def kept_from_before_move(context: FaultContext, wrong: FaultOperand) -> Stale | None:
    """Return a diagnosis if the misplaced tensor was stored in an attribute, and stayed when its object was moved."""
    if (mark := wrong.place.root.stale) is None:
        return None
    kind, name = mark
    is_cache = bool(methods := stale.methods_that_fill(kind, name))
    constructors = [member for base in kind.__mro__ if isinstance(member := vars(base).get("__init__"), FunctionType)]
    for method in (*methods, *constructors):
        function = site_of_function(method.__code__)
        if (node := next(_fillings(function, name), None)) is not None and frames.is_users_file(function.path):
            return Stale(site=function.on(node), attribute=name, is_cache=is_cache, **context.clash())
    return Stale(site=context.use, attribute=name, is_cache=is_cache, **context.clash())


def _fillings(function: Site, name: str) -> Iterator[ast.expr]:
    """Yield each `self.name` of a function that is given a value other than a constant, or that an item is put into."""
    yield from (target.node for target, value in _stores(function, name) if not isinstance(value, ast.Constant))  # type: ignore[misc]
    for node in ast.walk(function.node):
        is_store = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        container = node.value if is_store else receiver(node)  # type: ignore[attr-defined]
        if container is not None and function.text(container) == f"self.{name}":
            yield container


def _was_moved(context: FaultContext, module: nn.Module) -> bool:
    return context.evidence is not None and context.evidence.builds.was_moved(module)


def _never_moved(context: FaultContext, place: Placement, modules: list[nn.Module]) -> Misplaced | None:
    """Return a diagnosis if the misplaced tensor belongs to a module that was never moved.

    It blames the line that built the largest such module.
    """
    if context.evidence is None:
        return None
    module = holders.unmoved_module(place, modules, context.evidence.builds)
    if module is None or (built := context.evidence.builds.line_of(module)) is None:
        return None
    site = site_at(built)
    variable, frame = variables.assigned_name(site), context.frame_of(built)
    is_assigned = variable is not None and frame is not None and value_of(variable, frame) is module
    return Misplaced(
        site=site,
        origin="layer in call" if _is_in_running_method(site, modules) else "layer",
        targets=context.targets_at(built),
        route=context.route_from(built),
        is_value_of_site=is_assigned or site.callee == type(module).__name__,
        **context.clash(),
    )


def _is_in_running_method(site: Site, modules: list[nn.Module]) -> bool:
    """Return whether a site is in a method of one of these modules, other than its constructor."""
    function = site.function
    owner = site.on(function).parent if function is not None and function.name != "__init__" else None
    classes = {base.__name__ for module in modules for base in type(module).__mro__}
    return isinstance(owner, ast.ClassDef) and owner.name in classes


def _left_behind(context: FaultContext, attribute: Attribute, place: Placement, is_unchosen: bool) -> LeftBehind | None:
    """Return a diagnosis that blames the assignment of a plain attribute, which `Module.to()` did not move."""
    if (site := _assignment(attribute, place)) is None:
        return None
    contents = _kind_of_contents(attribute)
    if getattr(site.function, "name", "") != "__init__" and contents not in ("layers", "parameters"):
        # A tensor that a later method makes, with the right device at hand, is best made there.
        has_device_at_hand = place.line is not None and context.targets_at(place.line)
        if not is_unchosen or (has_device_at_hand and place.cause is not PlacedBy.CHOSEN):
            return None
    made = place.root.line
    is_origin_known = made is not None and place.root.cause is not PlacedBy.UNKNOWN and frames.is_users(made)
    return LeftBehind(
        site=site,
        attribute=attribute.name,
        holder=_kind_of_holder(attribute),
        contents=contents,
        made_at=site_at(made) if made is not None and is_origin_known else site,
        keys=tuple(attribute.value) if type(attribute.value) is dict else (),
        is_set_by_base=_is_set_by_another_class(attribute, site),
        owner_has_parameters=next(nn.Module.parameters(attribute.owner), None) is not None,
        **context.clash(),
    )


def _members(value: Any) -> list[Any]:
    if is_a(value, dict):
        return list(dict.values(value))
    return list(value) if is_a(value, (list, tuple)) else []


def _kind_of_holder(attribute: Attribute) -> Holder:
    value = attribute.value
    if is_a(value, Tensor):
        return "tensor"
    if is_a(value, tuple) and all(type(member) is Tensor for member in _members(value)):
        return "tuple"
    return "list" if is_a(value, (list, tuple)) else "dict" if is_a(value, dict) else "object"


def _kind_of_contents(attribute: Attribute) -> Contents:
    value = attribute.value
    if is_a(value, Tensor):
        return "trained tensors" if value.requires_grad else "tensors"
    members = _members(value)
    if members and all(is_a(member, nn.Module) for member in members):
        return "layers"
    return "parameters" if members and all(is_a(member, nn.Parameter) for member in members) else "mixed"


def _constructors(module: nn.Module) -> Iterator[FunctionType]:
    for base in type(module).__mro__:
        if isinstance(constructor := vars(base).get("__init__"), FunctionType):
            yield constructor


def _is_set_by_another_class(attribute: Attribute, site: Site) -> bool:
    """Return whether the module's class has the name itself, or the constructor of another of its classes uses it."""
    if hasattr(type(attribute.owner), attribute.name):
        return True
    codes = (constructor.__code__ for constructor in _constructors(attribute.owner))
    users = (site_of_function(code) for code in codes if attribute.name in code.co_names)
    return any(user.node is not site.function and _may_assign(user, attribute.name) for user in users)


def _may_assign(constructor: Site, name: str) -> bool:
    return not constructor.has_syntax or any(True for _ in _stores(constructor, name))


def _assignment(attribute: Attribute, place: Placement) -> Site | None:
    """Return the target of the user's `self.name = value` that is nearest to where the tensor was made."""
    candidates: list[Instruction | None] = [place.via, place.line, place.caller]
    candidates += [(constructor.__code__, 0) for constructor in _constructors(attribute.owner)]
    for instruction in candidates:
        if instruction is None or not frames.is_users(instruction):
            continue
        stores = _stores(site_of_function(instruction[0]), attribute.name)
        found = [(target, value) for target, value in stores if not isinstance(value, ast.Constant)]
        if found:
            made = line_number(instruction) if instruction[1] else 0
            return min(found, key=lambda store: (end(store[1])[0] < made, store[0].line))[0]
    return None


def _stores(function: Site, name: str) -> Iterator[tuple[Site, ast.expr]]:
    """Yield the target and the value of each assignment to `self.name` in a function."""
    for statement in ast.walk(function.node):
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value is not None:
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            for node in (part for target in targets for part in ast.walk(target)):
                if isinstance(node, ast.Attribute) and ast.unparse(node) == f"self.{name}":
                    yield function.on(node), statement.value
