"""Diagnoses a fixed device that is wrong by itself, with no second operand to meet."""

import ast

from devtypes._rules import guesses
from devtypes._rules.diagnoses import DeviceNotPassedOn, GpuIndexOfTensor, LegacyDefaultQuery
from devtypes._rules.guesses import Assumption
from devtypes._source.sites import Site
from devtypes._source.syntax import callee_name
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate
from devtypes._static.checks.naming import diagnosed_device
from devtypes._static.domain.devices import parse_literal
from devtypes._static.domain.queries import place_of
from devtypes._static.domain.structures import Call
from devtypes._static.domain.values import Array, Function, Place


def report_gpu_index(checker: Checker, place: Place, tensor: ast.expr, node: ast.AST) -> None:
    """Report the move `node`, which takes its GPU's index from a `tensor` that can be on the CPU."""
    checker.propose(Candidate(GpuIndexOfTensor(site=checker.ctx.site(node), tensor=tensor), places=(place,)), node)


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
    if callee.name == "__init__" or not isinstance(site.parent, (ast.Expr, ast.Return)):
        return
    default_at = Site(callee.scope.source, default)
    diagnosis = DeviceNotPassedOn(site=site, callee=callee.name, device=diagnosed_device(device), default_at=default_at)
    assumption = Assumption(guesses.SAME_DEVICE_CALLEE, f'"{callee.name}" is meant to work on the same device')
    checker.propose(Candidate(diagnosis, places=(given._replace(assumption=assumption),)), call.node)


def check_default_query(checker: Checker, array: Array, node: ast.AST) -> None:
    """Report `torch.Tensor().device`. It asks for the default device, but that constructor knows only the type."""
    made = getattr(node, "value", None)
    if array.place is None or type(made) is not ast.Call or made is not array.place.site.node:
        return
    if array.place.is_default and callee_name(made) == "Tensor" and not made.args and not made.keywords:
        place = array.place._replace(assumption=Assumption(guesses.DEFAULT_DEVICE, "a caller may set a default device"))
        checker.propose(Candidate(LegacyDefaultQuery(site=checker.ctx.site(node)), places=(place,)), node)


def _omitted_device(spec: ast.arguments, call: Call) -> ast.expr | None:
    """Return the default of the parameter `device`, if the call certainly leaves it out."""
    if call.more_args or call.more_kwargs or "device" in call.kwargs:
        return None
    unfilled = (spec.posonlyargs + spec.args)[len(call.args) :]
    defaults = [
        *zip(reversed(unfilled), reversed(spec.defaults), strict=False),
        *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
    ]
    return next((default for parameter, default in defaults if parameter.arg == "device"), None)
