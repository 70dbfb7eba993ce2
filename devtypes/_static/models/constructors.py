"""Models the tensor constructors that take data, such as `torch.tensor` and the legacy tensor types."""

from functools import partial

from devtypes._static.checks import sync
from devtypes._static.context import Context, placement
from devtypes._static.domain import ranks
from devtypes._static.domain.devices import CPU
from devtypes._static.domain.joins import blend
from devtypes._static.domain.queries import contents, is_none, is_number, is_tensor, place_of
from devtypes._static.domain.references import Instance
from devtypes._static.domain.structures import UNKNOWN, Call, Choice, Seq, Value
from devtypes._static.domain.values import NOT_TORCH, Array, Const, Holds, Place, Symbolic
from devtypes._static.models.registry import MODELS, models
from devtypes._static.semantics import symbols
from devtypes._static.semantics.evaluator import Evaluator


def given_place(ctx: Context, call: Call) -> Place | None:
    named = placement.device_of_argument(ctx, call.kwargs.get("device", UNKNOWN), call.node)
    return placement.destination(ctx, named, call.node, "given")


def _from_data(ev: Evaluator, call: Call, converts: bool) -> Value:
    """Return the result of `torch.tensor`, or with `converts` of `torch.as_tensor`, whose data may well be a tensor."""
    data = ev.state.present(call.get(0, "data") or call.first("obj"))
    if type(data) is Choice:
        return ev.ctx.spread(data, lambda side: _from_data(ev, call.with_args([side, *call.args[1:]]), converts))
    if len(call.args) > 2:
        call = Call(call.node, call.args, {**call.kwargs, "device": call.args[2]})
    place = _place_for_data(ev, call, data, converts)
    if type(data) is Seq:
        for item in contents(data):
            sync.check(ev.checker, item, call.node)
    if place is not None and (type(data) is Const or (type(data) is Seq and data.items.values)):
        sync.check(ev.checker, Array(place), call.node)  # the data is copied from the CPU
    requires_grad = call.kwargs.get("requires_grad")
    is_leaf = type(requires_grad) is Const and requires_grad.value is True
    holds = "" if "dtype" in call.kwargs else _index_kind(data)
    return Array(place, *ranks.of_data(data), grad="leaf" if is_leaf else "", holds=holds)


def _place_for_data(ev: Evaluator, call: Call, data: Value, converts: bool) -> Place | None:
    """Return where `torch.tensor` or `torch.as_tensor` puts its result, or None if that is not known."""
    if not is_none(ev.state.resolve(call.kwargs.get("device") or Const(None))) or call.more_kwargs:
        return given_place(ev.ctx, call)
    if is_tensor(data) and "default" not in ev.ctx.settings.slots:
        return place_of(data)
    if symbols.is_coerced(ev.state, data):
        return None
    is_foreign = type(data) is Array and data.framework not in ("torch", None)
    is_plain = isinstance(data, (Seq, Const)) or is_number(data) or (type(data) is Symbolic and data.evidence < 0)
    may_be_tensor = converts or (type(data) is Symbolic and data.certainty > 0)
    return ev.ctx.default_place(call.node) if is_plain or is_foreign or not may_be_tensor else None


def _index_kind(data: Value) -> Holds:
    """Return "mask" if literal tensor data is all bools, "positions" if it is all ints, and otherwise ""."""
    kinds = {type(getattr(item, "value", None)) for item in contents(data)}
    if kinds == {bool}:
        return "mask"
    return "positions" if kinds == {int} else ""


MODELS["torch.tensor"] = partial(_from_data, converts=False)
MODELS["torch.as_tensor"] = MODELS["torch.asarray"] = partial(_from_data, converts=True)


@models("torch.from_numpy")
def _from_numpy(ev: Evaluator, call: Call) -> Value:
    data = call.first()
    if type(data) is Symbolic:
        data.note(NOT_TORCH)
    is_scalar = type(data) is Array and data.exact and not data.rank
    # A library's converter takes this path only for a caller who passes no tensor.
    is_one_path = ev.ctx.scope.source is not ev.ctx.source and ev.checker.serves_several_frameworks
    place = None if is_one_path or symbols.is_coerced(ev.state, data) else ev.ctx.place(CPU, call.node, "default")
    # NumPy's own scalars are refused here, so what arrives has dimensions unless it was made without.
    return Array(place, max(ranks.of_data(data)[0], not is_scalar))


def legacy_constructor(ctx: Context, named: Place | None, call: Call) -> Value:
    """Return the tensor that a legacy type on the device `named`, such as `torch.FloatTensor`, makes from sizes or
    data.
    """
    if symbols.is_coerced(ctx.state, call.first()):
        place: Place | None = None
    elif named is not None and named.device == CPU:
        place = ctx.place(CPU, call.node, "default")
    elif "device" in call.kwargs:
        place = given_place(ctx, call)
    else:
        place = placement.destination(ctx, named, call.node, "given")
    return Array(place, max(len(call.args), ranks.of_data(call.first())[0], 1))


@models("torch.Tensor")
def _base_constructor(ev: Evaluator, call: Call) -> Value:
    data = blend(call.args[:1])
    if is_tensor(data) or "default" in ev.ctx.settings.slots:
        return Array(place_of(data) if is_tensor(data) else None, 1)
    is_sure = not call.args or len(call.args) > 1 or not isinstance(data, (Instance, Choice))
    place = ev.ctx.default_place(call.node) if is_sure else None
    return Array(place, max(len(call.args), ranks.of_data(call.first())[0], 1))
