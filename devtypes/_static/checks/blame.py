"""The faults whose line to change is not the one that put the tensor on its device."""

import ast

from devtypes._core import codes
from devtypes._source.sites import Site
from devtypes._source.syntax import last_name
from devtypes._static.checks.evidence import Candidate, Remark
from devtypes._static.checks.phrases import excerpt, subject
from devtypes._static.domain.values import Place, Scope
from devtypes._static.source import api_names


def elsewhere(fault: Place, home: Place, use: Remark) -> Candidate | None:
    if fault.stuck is not None or not (home.device.is_free or home.device.kind == "auto" or fault.device.kind == "cpu"):
        return None
    return _copied_before_move(fault, home, use) or _left_to_default(fault, home, use)


def _copied_before_move(fault: Place, home: Place, use: Remark) -> Candidate | None:
    site = fault.copied_at
    if site is None or home.previous is None or home.previous.site != fault.site:
        return None
    message = f'"{subject(site)}" is made from a parameter on the CPU, before its module is moved to {home.device}'
    remarks = [use, Remark(home.site, "the module is moved here"), Remark(site, "move the module first")]
    return Candidate(codes.MISMATCH.name, site, message, remarks, places=(fault, home))


def _left_to_default(fault: Place, home: Place, use: Remark) -> Candidate | None:
    """A helper that can be told the device is not at fault. The call that does not tell it is."""
    omitted = fault.scope and fault.scope.omitted
    if fault.scope is None or not omitted or not (name := _deciding(fault.scope, fault, omitted.names)):
        return None
    caller = omitted.caller
    site = Site(caller.source, omitted.call)
    message = f'"{excerpt(site)}" is given no "{name}", so it works on {fault.device}, not on {home.device}'
    remarks = [use, Remark(fault.site, f"it is put on {fault.device} here"), Remark(site, f'pass "{name}="')]
    places = fault._replace(site=site, scope=caller), home
    return Candidate(codes.MISMATCH.name, site, message, remarks, places=places)


def _deciding(scope: Scope, fault: Place, omitted: list[str]) -> str | None:
    """The omitted parameter from which the origin, or its twin on another path, takes its device."""
    origin = fault.site.node
    if not omitted or scope.function is None or type(origin) is not ast.Call:
        return None
    called = last_name(origin.func)
    twins = [call for call in scope.source.calls_in(scope.function.node) if last_name(call.func) == called]
    for call in twins if api_names.is_factory(called) else [origin]:
        given = [each.value for each in call.keywords if each.arg == "device"]
        for node in given or (call.args[:1] if api_names.is_move(last_name(call.func)) else ()):
            is_followed = type(node) is ast.Attribute and node.attr == "device"
            name = getattr(node.value if is_followed and type(node) is ast.Attribute else node, "id", "")
            if name in omitted and (call is origin or is_followed):
                return name
    return None
