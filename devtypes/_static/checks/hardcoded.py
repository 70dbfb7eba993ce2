"""`device-hardcoded`: a device that is written into code whose caller chooses one."""

import ast

from devtypes._core import codes
from devtypes._rules import guesses
from devtypes._rules.guesses import Assumption
from devtypes._source import edits
from devtypes._source.sites import Site
from devtypes._source.syntax import last_name
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate, Remark
from devtypes._static.checks.phrases import excerpt, subject
from devtypes._static.domain.devices import parse_literal
from devtypes._static.domain.queries import place_of
from devtypes._static.domain.structures import Call
from devtypes._static.domain.values import Array, Function, Place
from devtypes._static.fixes.repair import Repair


def forced(fault: Place, remarks: list[Remark]) -> Candidate:
    message = f'"{subject(fault.site)}" is forced onto {fault.device}, whatever device the caller chose'
    return Candidate(codes.HARDCODED.name, fault.site, message, remarks)


def report_gpu_index(checker: Checker, place: Place, tensor: ast.expr, node: ast.AST) -> None:
    """Report the move `node`, which takes its GPU's index from a `tensor` that can be on the CPU."""
    site, other = checker.ctx.site(node), excerpt(checker.ctx.site(tensor))
    message = f'"{subject(site)}" is forced onto a GPU, which fails when "{other}" is on the CPU'
    advice = Remark(site, f'write ".to({other}.device)"')
    candidate = Candidate(codes.HARDCODED.name, site, message, [advice], places=(place,))
    if site.source is checker.ctx.source and isinstance(node, ast.Call) and len(node.args) + len(node.keywords) == 1:
        candidate.repair = Repair(edits.replace_method(site.source, node, f".to({ast.unparse(tensor)}.device)"))
    checker.propose(candidate, node)


def check_passed_on(checker: Checker, callee: Function, call: Call) -> None:
    """Report a call that leaves `device` to a literal default, in a function that was itself given one.

    Only a result that is dropped or returned counts, since any other may yet be moved.
    """
    ctx, default = checker.ctx, _omitted_device(callee.node.args, call)
    device = parse_literal(default.value) if type(default) is ast.Constant and type(default.value) is str else None
    if default is None or device is None:
        return
    given = place_of(ctx.state.present(ctx.scope.arguments["device"]))
    if given is None or not given.device.is_free or any(test.about_device for test in ctx.state.tests):
        return
    site = ctx.site(call.node)
    around = site.source.ancestors(call.node)
    if callee.name == "__init__" or not around or not isinstance(around[-1], (ast.Expr, ast.Return)):
        return
    message = f'"device" is not passed on, so "{callee.name}" uses {device}, whatever device the caller chose'
    remarks = [
        Remark(Site(callee.scope.source, default), "the default is named here"),
        Remark(site, 'add "device=device"'),
    ]
    assumption = Assumption(guesses.SAME_DEVICE_CALLEE, f'"{callee.name}" is meant to work on the same device')
    place = given._replace(assumption=assumption)
    checker.propose(Candidate(codes.HARDCODED.name, site, message, remarks, places=(place,)), call.node)


def _omitted_device(spec: ast.arguments, call: Call) -> ast.expr | None:
    """The default of the parameter `device`, if the call certainly leaves it out."""
    if call.more_args or call.more_kwargs or "device" in call.kwargs:
        return None
    unfilled = (spec.posonlyargs + spec.args)[len(call.args) :]
    pairs = [*zip(reversed(unfilled), reversed(spec.defaults), strict=False)]
    pairs_by_keyword = zip(spec.kwonlyargs, spec.kw_defaults, strict=True)
    return next((default for each, default in (*pairs, *pairs_by_keyword) if each.arg == "device"), None)


def check_default_query(checker: Checker, array: Array, node: ast.AST) -> None:
    """`torch.Tensor().device` asks for the default device, but that constructor knows only the default type."""
    made = getattr(node, "value", None)
    if array.place is None or type(made) is not ast.Call or made is not array.place.site.node:
        return
    if array.place.is_default and last_name(made.func) == "Tensor" and not made.args and not made.keywords:
        site = checker.ctx.site(node)
        message = f'"{excerpt(site)}" is the CPU, whatever device torch.set_default_device() chose'
        place = array.place._replace(assumption=Assumption(guesses.DEFAULT_DEVICE, "a caller may set a default device"))
        remarks = [Remark(site, 'write "torch.get_default_device()"')]
        checker.propose(Candidate(codes.HARDCODED.name, site, message, remarks, places=(place,)), node)
