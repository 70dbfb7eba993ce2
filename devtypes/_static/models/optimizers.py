"""Optimizers: their state stays on the device that the parameters had when it was made."""

from devtypes._static.checks import unregistered
from devtypes._static.domain.queries import contents, place_of
from devtypes._static.domain.values import (
    CONTENTS,
    NONE,
    UNKNOWN,
    Array,
    Call,
    Const,
    Instance,
    Operand,
    Param,
    Seq,
    Value,
)
from devtypes._static.machine import Machine
from devtypes._static.models.registry import models
from devtypes._static.semantics import constraints

_STATE = ("state",)
_SCALER = "torch.optim.GradScaler"


def construct(m: Machine, name: str, call: Call) -> Value:
    optimizer = Instance(None, name)
    given = list(contents(m.present(call.first("params")), 4))
    optimizer.slots[CONTENTS] = Seq(tuple(value for value in given if isinstance(value, Param | Array)), False)
    for value in given:
        unregistered.check_optimized(m, value, call.node)
    momentum = call.get(2, "momentum")
    if not name.endswith(".SGD") or (type(momentum) is Const and momentum.value):
        optimizer.sites["state"] = m.site(call.node)
    if name.endswith(".Adagrad"):  # the only one that makes its state before the first step
        _make_state(m, optimizer, call)
    return optimizer


def _weights(optimizer: Instance) -> Array | None:
    arrays = (value.array for value in contents(optimizer.slots.get(CONTENTS, UNKNOWN)) if type(value) is Param)
    return next((array for array in arrays if array.place is not None), None)


def _make_state(m: Machine, optimizer: Instance, call: Call) -> None:
    home = place_of(_weights(optimizer))
    place = home and m.place(home.device, call.node, "state")
    if "state" in optimizer.sites:
        m.write(optimizer, _STATE, Array(place, 1))


def method(m: Machine, optimizer: Instance, name: str, call: Call) -> Value:
    if optimizer.library == _SCALER:
        if name == "step":
            m.call_method(call.first("optimizer"), "step", call.node)
        return call.first("outputs") if name == "scale" else UNKNOWN
    state, weights = optimizer.slots.get(_STATE), _weights(optimizer)
    if name == "step" and call.args:
        m.call(call.args[0], Call(call.node, []))
    if name == "load_state_dict" or (name == "step" and state is None):
        _make_state(m, optimizer, call)
    elif name == "step" and type(state) is Array and weights is not None:
        constraints.constrain(m, [Operand(NONE, weights, label="the parameters"), Operand(state, state)], call.node)
    return UNKNOWN


@models("torch.amp.GradScaler", "torch.cuda.amp.GradScaler", "torch.GradScaler")
def _scaler(m: Machine, call: Call) -> Value:
    return Instance(None, _SCALER)
