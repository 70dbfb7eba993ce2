"""Finds the call that left out the device which a helper needed, through any helpers that only pass it on."""

import ast
from typing import NamedTuple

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
    name = _parameter_in(device_asked_for(site), "device", site)
    for instruction in place.callers or (place.caller,):
        function, site = site.function, site_at(instruction)
        if name is None or function is None or site.call is None:
            return None
        if syntax.certainly_omits(site.call, function, name):
            return Omission(instruction, name, function)
        name = _parameter_in(_argument_for(name, site.call, function), name, site)
    return None


def _argument_for(name: str, call: ast.Call, function: syntax.Definition) -> ast.expr | None:
    """Return what a call passes for a parameter, by keyword or by position."""
    positional = [parameter.arg for parameter in (*function.args.posonlyargs, *function.args.args)]
    implicit = 1 if positional[:1] in (["self"], ["cls"]) else 0
    by_position = dict(zip(positional[implicit:], call.args, strict=False))
    has_star = any(isinstance(argument, ast.Starred) for argument in call.args)
    return syntax.keyword(call, name) or (None if has_star else by_position.get(name))


def _parameter_in(given: ast.expr | None, keyword: str, site: Site) -> str | None:
    """Return the keyword by which the site's own function gets a device that the call at the site only passes on.

    That is the parameter `given`, or else `keyword` itself if the call passes on its function's `**kwargs`.
    """
    if given is not None:
        name = given.id if isinstance(given, ast.Name) else ""
        return name if variables.is_parameter(name, site) and variables.is_untouched_at(name, site) else None
    passed, own = site.keyword(None), site.function.args.kwarg if site.function else None
    return keyword if isinstance(passed, ast.Name) and own is not None and passed.id == own.arg else None
