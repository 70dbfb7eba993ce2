"""`device-unregistered`: a tensor or a layer that moving its module does not reach."""

import ast

from devtypes._core import codes
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate, Remark
from devtypes._static.checks.phrases import excerpt, subject
from devtypes._static.domain.references import Instance
from devtypes._static.domain.structures import Value
from devtypes._static.domain.values import Array, Place, Stuck
from devtypes._static.fixes import registration

_REGISTER = {
    "tensor": 'register it with self.register_buffer("{name}", ...), or make it an nn.Parameter',
    "list": "hold them in an nn.ModuleList or an nn.ParameterList, or register each tensor as a buffer",
    "tuple": "register each tensor as a buffer, or create them in the call, on the device of its input",
    "dict": "hold them in an nn.ModuleDict or an nn.ParameterDict, or register each tensor as a buffer",
    "object": "keep its tensors as buffers, and build it where it is used",
}


def built_during_use(layer: Place, remarks: list[Remark]) -> Candidate | None:
    """The finding for a layer that a module builds in a method other than its constructor."""
    scope = layer.scope
    if scope is None or scope.function is None or scope.function.name == "__init__":
        return None
    owner = next(iter(scope.arguments.values()), None)
    if scope.function.owner is None or type(owner) is not Instance or not owner.is_module:
        return None
    name = subject(layer.site)
    message = f'"{name}" is built during the call, so it is on the CPU wherever the module has been moved'
    advice = Remark(layer.site, "build it in __init__, as an attribute of the module")
    return Candidate(codes.UNREGISTERED.name, layer.site, message, [*remarks, advice])


def left_behind(stuck: Stuck, fault: Place, use: Remark) -> Candidate:
    kind = {"tensor": "a plain attribute", "object": "a plain object"}.get(stuck.holder, f"a plain {stuck.holder}")
    message = f'"{stuck.name}" is {kind}, so Module.to() leaves it on {fault.device}'
    remarks = [use, Remark(stuck.site, _REGISTER[stuck.holder].format(name=stuck.name))]
    if fault.site.line != stuck.site.line:
        remarks.insert(1, Remark(fault.site, f"it is put on {fault.device} here"))
    return Candidate(codes.UNREGISTERED.name, stuck.site, message, remarks)


def check_moved_parameter(checker: Checker, value: Array, node: ast.AST) -> None:
    """`self.p = nn.Parameter(...).to(device)` stores a plain tensor as soon as the move is a real one."""
    place = value.place
    if place is None or not isinstance(origin := place.site.node, ast.Call):
        return
    made = getattr(origin.func, "value", None)
    if not isinstance(made, ast.Call) or not ast.unparse(made.func).endswith("Parameter"):
        return
    name = excerpt(checker.ctx.site(node))
    message = f'"{name}" is a moved copy of a parameter: a plain tensor, which is not trained, saved or moved'
    advice = Remark(place.site, "put the data on the device first, and wrap that in nn.Parameter")
    candidate = Candidate(codes.UNREGISTERED.name, place.site, message, [advice])
    if place.site.source is checker.ctx.source:
        candidate.repair = registration.move_data_first(place.site)
    checker.propose(candidate, node)


def check_optimized(checker: Checker, value: Value, node: ast.AST) -> None:
    if type(value) is Array and value.grad == "copy" and value.place is not None:
        site = value.place.site
        message = f'"{subject(site)}" is a moved copy of a trainable tensor, which an optimizer refuses'
        remarks = [
            Remark(checker.ctx.site(node), "it is given to the optimizer here"),
            Remark(site, "create it on the device, or move it before it requires a gradient"),
        ]
        checker.propose(Candidate(codes.UNREGISTERED.name, site, message, remarks), node)
