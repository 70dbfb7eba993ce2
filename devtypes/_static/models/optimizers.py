"""Models optimizers, whose state stays on the device that the parameters had when that state was made."""

from devtypes._static.checks import unregistered
from devtypes._static.checks.checker import Checker
from devtypes._static.context import Context
from devtypes._static.domain.queries import contents, place_of
from devtypes._static.domain.references import CONTENTS, Instance
from devtypes._static.domain.structures import UNKNOWN, Call, Seq, Value
from devtypes._static.domain.values import NONE, Array, Const, Operand, Param
from devtypes._static.models.registry import models
from devtypes._static.semantics import constraints
from devtypes._static.semantics.evaluator import Evaluator

_STATE = ("state",)
_SCALER = "torch.optim.GradScaler"


def construct(checker: Checker, name: str, call: Call) -> Value:
    optimizer = Instance(None, name)
    given = list(contents(checker.state.present(call.first("params")), 4))
    optimizer.slots[CONTENTS] = Seq(tuple(value for value in given if isinstance(value, (Param, Array))), False)
    for value in given:
        unregistered.check_optimized(checker, value, call.node)
    momentum = call.get(2, "momentum")
    if not name.endswith(".SGD") or (type(momentum) is Const and momentum.value):
        optimizer.sites["state"] = checker.ctx.site(call.node)
    if name.endswith(".Adagrad"):  # the only one that makes its state before the first step
        _make_state(checker.ctx, optimizer, call)
    return optimizer


def _weights(optimizer: Instance) -> Array | None:
    arrays = (value.array for value in contents(optimizer.slots.get(CONTENTS, UNKNOWN)) if type(value) is Param)
    return next((array for array in arrays if array.place is not None), None)


def _make_state(ctx: Context, optimizer: Instance, call: Call) -> None:
    home = place_of(_weights(optimizer))
    place = home and ctx.place(home.device, call.node, "state")
    if "state" in optimizer.sites:
        ctx.state.write(optimizer, _STATE, Array(place, 1))


def method(ev: Evaluator, optimizer: Instance, name: str, call: Call) -> Value:
    if optimizer.library == _SCALER:
        if name == "step":
            ev.call_method(call.first("optimizer"), "step", call.node)
        return call.first("outputs") if name == "scale" else UNKNOWN
    state, weights = optimizer.slots.get(_STATE), _weights(optimizer)
    if name == "step" and call.args:
        ev.call(call.args[0], Call(call.node, []))
    if name == "load_state_dict" or (name == "step" and state is None):
        _make_state(ev.ctx, optimizer, call)
    elif name == "step" and type(state) is Array and weights is not None:
        constraints.constrain(
            ev.checker, [Operand(NONE, weights, label="the parameters"), Operand(state, state)], call.node
        )
    return UNKNOWN


@models("torch.amp.GradScaler", "torch.cuda.amp.GradScaler", "torch.GradScaler")
def _scaler(ev: Evaluator, call: Call) -> Value:
    return Instance(None, _SCALER)
