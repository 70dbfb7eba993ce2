"""Works out the cause of a device error that was raised at run time."""

import ast
from types import FrameType
from typing import Literal

from torch import Tensor, nn

from devtypes._core import codes
from devtypes._core.codes import Code
from devtypes._rules import diagnoses
from devtypes._rules.diagnoses import Diagnosis, DroppedMove
from devtypes._rules.fixes import aliases
from devtypes._rules.fixes.uses import movable_operands
from devtypes._runtime.base import internals
from devtypes._runtime.blame import libraries, modules, origins
from devtypes._runtime.blame.context import FaultContext, value_of
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.objects import is_a, stored
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._source import syntax, variables
from devtypes._source.instructions import site_at
from devtypes._source.sites import Site


def diagnose(context: FaultContext, code: Code, error: Exception) -> Diagnosis:
    """Return the cause of a device error raised at run time, with the line to change.

    `code` is the error code of the operator's rule, which a known cause may replace.
    """
    wrong, reference = context.wrong, context.reference
    if wrong is not None and code is codes.HOST_ONLY:
        return _needs_cpu(context, wrong, error)
    if wrong is None or reference is None:
        return _of_one_operand(context, code, error)
    return (
        libraries.wrong_generator(context, (wrong, reference))
        or _dropped_move(context, wrong, to_gpu=reference.place.on_gpu)
        or modules.kept_from_before_move(context, wrong)
        or origins.in_batch(context, wrong)
        or modules.in_module(context, wrong, reference)
        or origins.at_origin(context, wrong)
    )


def _of_one_operand(context: FaultContext, code: Code, error: Exception) -> Diagnosis:
    """Diagnose a fault in which no two tensors meet. Most have no more to them than the error's own text."""
    wrong, use = context.wrong, context.use
    if wrong is not None and wrong.place.line is not None and "non-leaf" in str(error):
        return diagnoses.MovedLeaf(site=site_at(wrong.place.line), use=use)
    if (
        wrong is not None
        and code is codes.UNSUPPORTED
        and isinstance(error, TypeError)
        and (data := libraries.unsupported_data(context, wrong))
    ):
        return data
    match use.node:
        case ast.Call(ast.Attribute(_, "to" | "cuda"), [ast.Call(ast.Attribute(tensor, "get_device")), *_]):
            if code is codes.HARDCODED:
                return diagnoses.GpuIndexOfTensor(site=use, tensor=tensor)
    reason, operand = str(error).partition("\n")[0], context.diagnosed_wrong() if wrong else None
    if wrong is not None and operand is not None and code is codes.UNSUPPORTED and _could_run_on_cpu(context, wrong):
        return diagnoses.RefusedKernel(
            site=use,
            reason=reason,
            operator_advice=context.advice,
            wrong=operand,
            operands=_tensor_arguments(context),
            targets=context.targets_here(wrong.place),
        )
    return diagnoses.Refused(site=use, code=code, reason=reason, operator_advice=context.advice, wrong=operand)


def _could_run_on_cpu(context: FaultContext, wrong: FaultOperand) -> bool:
    """Return whether the user's own call of a torch function was refused, and would do the same work on copies.

    A refusal that names a tensor is about data that the GPU cannot hold at all.
    """
    use = context.use
    is_direct = use.call is not None and frames.author() is context.frame and not internals.is_in_backward()
    return is_direct and wrong.tensor is None and aliases.written_argument(use.node) is None


def _tensor_arguments(context: FaultContext) -> tuple[ast.expr, ...]:
    """Return the failing call's arguments that are tensors. One that is computed in place is taken for one."""
    keywords = [given.value for given in getattr(context.use.node, "keywords", ())]
    return tuple(
        part
        for part in movable_operands(context.use.node)
        if is_a(value_of(part, context.frame), Tensor)
        or (isinstance(part, ast.Subscript | ast.Call | ast.BinOp) and part not in keywords)
    )


def _needs_cpu(context: FaultContext, wrong: FaultOperand, error: Exception) -> Diagnosis:
    use = context.use
    if wrong.moved_copy is wrong.place.dropped and (dropped := _dropped_move(context, wrong, to_gpu=False)):
        return dropped
    if context.reference is not None:
        return diagnoses.IndexOnGpu(site=use, index=context.expression_for(wrong), **context.clash())
    if use.callee == "numpy":
        consumer = "numpy()"
    else:
        consumer = "NumPy" if "to numpy" in str(error) else use.callee or "this operation"
    operand = context.expression_for(wrong)
    return diagnoses.NeedsCpu(
        site=use,
        wrong=context.diagnosed_wrong(),
        consumer=consumer,
        operand=operand,
        collected_at=_collected_at(context, wrong) if operand is None else None,
        operator_advice=context.advice.partition("; it was computed")[0],
    )


def _collected_at(context: FaultContext, wrong: FaultOperand) -> Site | None:
    """Return the one `.append()` that fills the list in which the failing call gets the tensor."""
    use = context.use
    for argument in use.call.args if use.call else ():
        held = value_of(argument, context.frame)
        if type(held) is list and any(item is wrong.tensor for item in held):
            scope = use.nesting()[0]
            appends = [node for node in ast.walk(scope) if syntax.callee_name(node) == "append"]
            filling = [call for call in appends if use.text(syntax.receiver(call)) == use.text(argument)]
            return use.on(filling[0]) if len(filling) == 1 else None
    return None


def _dropped_move(context: FaultContext, wrong: FaultOperand, to_gpu: bool) -> DroppedMove | None:
    """Return a diagnosis if the misplaced tensor was moved to the right kind of device, but the result was dropped."""
    target = wrong.place.dropped or wrong.place.root.dropped
    if target is None or target.line is None or target.on_gpu != to_gpu:
        return None
    instruction = target.via or target.line
    site, frame = site_at(instruction), context.frame_of(instruction)
    if (receiver := syntax.receiver(site.node)) is None:
        return None
    holds = _kind_of_receiver(receiver, frame)
    return DroppedMove(site=site, receiver=receiver, holds=holds, can_assign=_can_assign(site, receiver, frame))


def _kind_of_receiver(
    receiver: ast.expr, frame: FrameType | None
) -> Literal["tensor", "parameter", "trained tensor", "frozen field"]:
    if frame is None:
        return "tensor"
    tensor = value_of(receiver, frame)
    if is_a(tensor, nn.Parameter):
        return "parameter"
    if is_a(tensor, Tensor) and tensor.requires_grad and tensor.is_leaf:
        return "trained tensor"
    owner = type(value_of(receiver.value, frame)) if isinstance(receiver, ast.Attribute) else object
    is_frozen = issubclass(owner, tuple) or getattr(getattr(owner, "__dataclass_params__", None), "frozen", False)
    return "frozen field" if is_frozen else "tensor"


def _can_assign(site: Site, receiver: ast.expr, frame: FrameType | None) -> bool:
    """Return whether assigning to the receiver is possible, and would reach the tensor's later uses."""
    if isinstance(receiver, ast.Name):
        return variables.is_parameter(receiver.id, site) or bool(variables.local_bindings(receiver.id, site))
    if isinstance(receiver, ast.Subscript):
        return frame is not None and is_a(value_of(receiver.value, frame), (list, dict))
    if not isinstance(receiver, ast.Attribute):
        return False
    if frame is not None:
        return receiver.attr in stored(value_of(receiver.value, frame))
    return syntax.last_name(receiver.value) == "self" and site.source.stores(receiver.attr) > 0
