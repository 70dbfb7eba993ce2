"""Diagnoses a run-time device mismatch at the line that created, loaded or moved the misplaced tensor."""

import ast
import re

from devtypes._core.spellings import MOVE_METHODS
from devtypes._rules.diagnoses import Clash, Meeting, Misplaced, OmittedDevice, Origin
from devtypes._runtime.blame import literals
from devtypes._runtime.blame.context import FaultContext, value_of
from devtypes._runtime.blame.omissions import Omission, omission_behind
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import PlacedBy, Placement
from devtypes._source import syntax, variables
from devtypes._source.instructions import Instruction, site_at
from devtypes._source.sites import Site


def at_origin(context: FaultContext, wrong: FaultOperand) -> Clash:
    """Return a diagnosis that blames the line which gave the misplaced tensor its device, or else the operation."""
    place = wrong.place.root
    if place.line is None or place.cause is PlacedBy.UNKNOWN or not frames.is_users(place.line):
        return _at_meeting(context)
    site, fields = site_at(place.line), context.clash()
    if (omitted := _omitted_device(context, site, place)) is not None:
        return omitted
    if place.on_gpu and fields["reference"].device.kind == "fixed":
        return _at_meeting(context)  # One function names both GPUs, and neither is more wrong than the other.
    named_at = literals.named_at(site)
    return Misplaced(
        site=site,
        origin=_origin(site, place, named_at),
        targets=context.targets_at(place.line),
        route=context.route_from(place.line),
        named_at=named_at,
        moves_to_tensor=site.callee == "to" and named_at is None and not _is_given_device(context, site, place),
        **fields,
    )


def in_batch(context: FaultContext, wrong: FaultOperand) -> Misplaced | None:
    """Return a diagnosis if the misplaced tensor is from a loader's batch, blaming the line that takes the batch.

    Data is made on the CPU for good reason, so that line must move it.
    """
    place = wrong.place.root
    if place.batch is None or place.on_gpu:
        return None
    site = site_at(place.batch)
    if isinstance(loop := site.statement, ast.For):
        site = site.on(loop.iter)
    targets, route = context.targets_at(place.batch, site), context.route_from(place.batch)
    return Misplaced(site=site, origin="batch", targets=targets, route=route, **context.clash())


def _at_meeting(context: FaultContext) -> Meeting:
    variable = context.variable_for(context.reference) if context.reference else None
    name = context.use.text(variable) if variable else ""
    return Meeting(site=context.use, reference_variable=name, **context.clash())


def _origin(site: Site, place: Placement, named_at: Site | None) -> Origin:
    if place.cause is PlacedBy.LOADED:
        return "load"
    if site.callee in MOVE_METHODS and syntax.receiver(site.node) is not None:
        return "move"
    if place.cause is PlacedBy.DEFAULT or (place.cause is PlacedBy.HOST and site.keyword("device") is None):
        return "default"
    return "literal" if named_at is not None else "given"


def _is_given_device(context: FaultContext, site: Site, place: Placement) -> bool:
    """Return whether the argument of `.to()` is known to be a device or its name, and no tensor."""
    given = syntax.device_argument(site.node)
    if place.cause is PlacedBy.CURRENT_GPU or site.keyword("device") or isinstance(given, ast.JoinedStr):
        return True
    frame = context.frame_of(place.line) if place.line else None
    return given is not None and frame is not None and type(value_of(given, frame)).__name__ in ("str", "device", "int")


def _omitted_device(context: FaultContext, site: Site, place: Placement) -> OmittedDevice | None:
    """Return a diagnosis that blames the call, if it omits the parameter from which the tensor takes its device."""
    if (omission := omission_behind(place)) is not None:
        targets = context.targets_at(omission.call)
    elif (omission := _omitted_example(context, site, place)) is not None:
        targets = ()
    else:
        return None
    return OmittedDevice(
        site=omission.construction or site_at(omission.call),
        parameter=omission.parameter,
        made_at=site,
        callee=omission.callee,
        targets=targets,
        route=context.route_from(omission.call),
        **context.clash(),
    )


def _omitted_example(context: FaultContext, site: Site, place: Placement) -> Omission | None:
    """Return the call that leaves out a tensor such as `like`, after whose device the function would make its own."""
    function, given = site.function, syntax.device_argument(site.node)
    if function is None or place.caller is None or place.line is None or _has_device_at_hand(context, site, place.line):
        return None
    call = site_at(place.caller).call
    if call is None or (isinstance(given, ast.Name) and variables.is_parameter(given.id, site)):
        return None
    omitted = [name for name in parameters_that_give_a_device(function) if syntax.certainly_omits(call, function, name)]
    return Omission(place.caller, omitted[0], function) if omitted else None


def _has_device_at_hand(context: FaultContext, site: Site, instruction: Instruction) -> bool:
    """Return whether a function's own variables give the right device, so that it need not be told."""
    roots = (re.split(r"\W", target.expression.removeprefix("next("))[0] for target in context.targets_at(instruction))
    return any(variables.is_parameter(name, site) or variables.local_bindings(name, site) for name in roots)


def parameters_that_give_a_device(function: syntax.Definition) -> list[str]:
    """Return the parameters after whose device a function makes or moves a tensor, as with `like.new_ones(n)`."""
    sources: list[ast.AST | None] = []
    for node in ast.walk(function):
        callee = syntax.callee_name(node)
        if isinstance(node, ast.Attribute) and (node.attr == "device" or node.attr.startswith("new_")):
            sources.append(node.value)
        elif isinstance(node, ast.Call) and node.args and (callee.endswith("_like") or callee in ("to", "type_as")):
            sources.append(node.args[0])
    names = {source.id for source in sources if isinstance(source, ast.Name)}
    return [name for name in syntax.parameters(function) if name in names]
