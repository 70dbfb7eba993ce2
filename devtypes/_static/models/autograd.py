"""Models custom autograd Functions, and checks that `backward` gives each gradient on the device of its input."""

from devtypes._static.domain.queries import array_of
from devtypes._static.domain.references import Bound, External, Instance
from devtypes._static.domain.structures import UNKNOWN, Call, Seq, Value
from devtypes._static.domain.values import NONE, Array, Class, Function, Operand, Param, Symbolic
from devtypes._static.models.registry import models
from devtypes._static.resolve import classes
from devtypes._static.semantics import constraints
from devtypes._static.semantics.evaluator import Evaluator

_SAVE = "torch.autograd.function.FunctionCtx.save_for_backward"


def new_context() -> Instance:
    context = Instance(None)
    context.slots["save_for_backward"] = Bound(External(_SAVE), (context,))
    return context


@models(_SAVE)
def _save_for_backward(ev: Evaluator, call: Call) -> Value:
    if type(context := call.first()) is Instance:
        ev.state.write(context, "saved_tensors", Seq((*call.args[1:], *call.spread), not call.more_args, "tuple"))
    return NONE


def _members(value: Value) -> list[Value]:
    return list(value.items.values) if type(value) is Seq and value.items.exact else [value]


def apply(ev: Evaluator, cls: Class, call: Call) -> Value:
    forward, context = classes.find(ev.resolver, cls, "forward") or UNKNOWN, new_context()
    setup = classes.find(ev.resolver, cls, "setup_context")
    output = ev.call(forward, call if setup else call.with_args([context, *call.args]))
    if setup is not None:
        ev.call(setup, Call(call.node, [context, Seq(tuple(call.args), not call.more_args, "tuple"), output]))
    run_backward(ev, cls, context, call, output)
    return output


def run_backward(ev: Evaluator, cls: Class, context: Instance, call: Call, output: Value) -> None:
    backward = classes.find(ev.resolver, cls, "backward")
    if type(backward) is not Function:
        return
    incoming = [Array(array.place, array.rank) if (array := array_of(value)) else UNKNOWN for value in _members(output)]
    gradients = ev.call(backward, Call(call.node, [context, *incoming]))
    for given, gradient in zip(call.args, _members(gradients), strict=False):
        gradient = ev.state.present(gradient)
        # The engine moves a 0-dim gradient itself.
        if type(gradient) is Array and gradient.rank and isinstance(given, (Array, Param, Symbolic)):
            operand = Operand(given, array_of(given) or gradient, label="the input whose gradient it is")
            constraints.constrain(ev.checker, [operand, Operand(gradient, gradient)], call.node)


@models("torch.utils.checkpoint.checkpoint")
def _checkpoint(ev: Evaluator, call: Call) -> Value:
    own = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug")
    kwargs = {name: value for name, value in call.kwargs.items() if name not in own}
    return ev.call(call.first(), Call(call.node, call.args[1:], kwargs, call.more_args, call.more_kwargs, call.spread))


@models("torch.autograd.grad")
def _grad(ev: Evaluator, call: Call) -> Value:
    outputs, seeds = _members(call.first("outputs")), _members(call.get(2, "grad_outputs") or NONE)
    for output, seed in zip(outputs, seeds, strict=False):
        if type(seed) is Array and seed.rank and (array := array_of(output)):
            constraints.constrain(ev.checker, [Operand(output, array), Operand(seed, seed)], call.node)
    inputs = _members(call.get(1, "inputs") or UNKNOWN)
    return Seq(
        tuple(Array(array.place, array.rank) if (array := array_of(value)) else UNKNOWN for value in inputs), False
    )
