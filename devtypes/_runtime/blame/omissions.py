"""Finds the call that left out the device which a helper needed, through any helpers that only pass it on."""

import ast
from typing import NamedTuple

from devtypes._core.spellings import MOVE_METHODS
from devtypes._rules import guesses
from devtypes._runtime.tracking.placement import Placement
from devtypes._source import syntax, variables
from devtypes._source.instructions import Instruction, site_at
from devtypes._source.sites import Site


class Omission(NamedTuple):
    """A call that leaves a device to its default, and the keyword by which it could pass one."""

    call: Instruction
    parameter: str
    callee: syntax.Definition
    construction: Site | None = None
    """If `call` is that of a method, the call that built its object. It is that one which leaves the device out."""


def device_asked_for(site: Site) -> ast.expr | None:
    """Return the expression from which a line takes a new tensor's device, in the call or in a `.to()` right after."""
    if (given := syntax.device_argument(site.node)) is not None:
        return given
    move = next((node for node in site.ancestors() if syntax.receiver(node) is site.node), None)
    moved_to = syntax.device_argument(move)
    return moved_to if guesses.concerns_device(syntax.last_name(moved_to)) else None


def omission_behind(place: Placement) -> Omission | None:
    """Return the call that is the reason why a tensor has its function's default device, if there is one."""
    if place.line is None or place.caller is None:
        return None
    site = site_at(place.line)
    if (omission := _omission_in_construction(site, place.caller)) is not None:
        return omission
    name = _parameter_in(device_asked_for(site), "device", site)
    for instruction in place.callers or (place.caller,):
        function, site = site.function, site_at(instruction)
        if name is None or function is None or site.call is None:
            return None
        if syntax.certainly_omits(site.call, function, name):
            return Omission(instruction, name, function)
        name = _parameter_in(syntax.argument_for(site.call, function, name), name, site)
    return None


def _omission_in_construction(site: Site, caller: Instruction) -> Omission | None:
    """Return the call that left out the device which a method reads from its object.

    The method's caller must have built the object itself, and kept it to itself, so that no user could have chosen.
    """
    stored, using = device_asked_for(site), site_at(caller)
    cls = next((node for node in site.ancestors() if isinstance(node, ast.ClassDef)), None)
    if cls is None or using.call is None or using.function is None:
        return None
    if not isinstance(stored, ast.Attribute) or syntax.last_name(stored.value) != "self":
        return None
    built = owner = syntax.receiver(using.call) or using.call.func
    if isinstance(owner, ast.Name):
        values = variables.assigned_values(owner.id, using) if _is_only_called(owner.id, using) else []
        if len(values) != 1 or values[0] is None:
            return None
        built = values[0]
    if not isinstance(built, ast.Call) or syntax.callee_name(built) != cls.name:
        return None
    constructor = next(
        (node for node in cls.body if isinstance(node, ast.FunctionDef) and node.name == "__init__"), None
    )
    name = _parameter_stored_in(stored.attr, constructor) if constructor else None
    if constructor is None or name is None or not syntax.certainly_omits(built, constructor, name):
        return None
    return Omission(caller, name, constructor, using.on(built))


def _is_only_called(name: str, site: Site) -> bool:
    """Return whether a name is a local variable whose function does not move it, change it or hand it on."""
    assert site.function is not None
    for node in ast.walk(site.function):
        if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load):
            parent = site.on(node).parent
            if isinstance(parent, ast.Attribute):
                if parent.attr in MOVE_METHODS or not isinstance(parent.ctx, ast.Load):
                    return False
            elif not isinstance(parent, ast.Call) or parent.func is not node:
                return False
    return bool(variables.local_bindings(name, site))


def _parameter_stored_in(attribute: str, constructor: ast.FunctionDef) -> str | None:
    """Return the one parameter from which a constructor takes an attribute, if no setting can play a part."""
    sources: list[ast.expr] = []
    for node in ast.walk(constructor):
        match node:
            case ast.Assign([ast.Attribute(attr=name)], value) | ast.AnnAssign(
                ast.Attribute(attr=name), _, ast.expr() as value
            ) if name == attribute:
                sources.append(value)
    names = {name for source in sources for name in syntax.names_read(source)} - {"torch"}
    if len(names) != 1 or (name := names.pop()) not in (defaults := syntax.defaults(constructor)):
        return None
    is_rebound = any(
        isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)
        for node in ast.walk(constructor)
    )
    return None if is_rebound or set(syntax.names_read(defaults[name])) - {"torch"} else name


def _parameter_in(given: ast.expr | None, keyword: str, site: Site) -> str | None:
    """Return the keyword by which the site's own function gets a device that the call at the site only passes on.

    That is the parameter `given`, or else `keyword` itself if the call passes on its function's `**kwargs`.
    """
    if given is not None:
        name = given.id if isinstance(given, ast.Name) else ""
        return name if variables.is_parameter(name, site) and variables.is_untouched_at(name, site) else None
    passed, own = site.keyword(None), site.function.args.kwarg if site.function else None
    return keyword if isinstance(passed, ast.Name) and own is not None and passed.id == own.arg else None
