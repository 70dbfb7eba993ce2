"""Models the constructors of `torch.nn` layers and containers, and of other library classes that have stubs."""

import re

from devtypes._static.context import Context, placement
from devtypes._static.context.escapes import unfollowed
from devtypes._static.domain import objects
from devtypes._static.domain.queries import array_of, is_none
from devtypes._static.domain.references import CONTENTS, OPEN, Dict, Instance
from devtypes._static.domain.structures import UNKNOWN, Call, Seq, Value
from devtypes._static.domain.values import NONE, TRUE, Array, Const, How, Param, Place, Symbolic
from devtypes._static.models.registry import models
from devtypes._static.semantics import module_moves, operations
from devtypes._static.semantics.evaluator import Evaluator

BUFFER = "torch.nn.Buffer"
SEQUENTIAL = "torch.nn.Sequential"
WRAPPERS = ("torch.nn.DataParallel", "torch.nn.DistributedDataParallel")
_LISTS = ("torch.nn.ModuleList", "torch.nn.ParameterList")
_DICTS = ("torch.nn.ModuleDict", "torch.nn.ParameterDict")
# The arguments that give a layer its state: their position, name and default.
_STATE_SWITCHES = {
    r"(Sync|Lazy)?BatchNorm.*": ((3, "affine", True), (4, "track_running_stats", True)),
    r"(Lazy)?InstanceNorm.*": ((3, "affine", False), (4, "track_running_stats", False)),
    r"GroupNorm": ((3, "affine", True),),
    r"LayerNorm|RMSNorm": ((2, "elementwise_affine", True),),
}
_WEIGHTED_LOSSES = re.compile(r"(CrossEntropy|NLL|BCE|BCEWithLogits|MultiLabelSoftMargin)Loss")


def construct(ev: Evaluator, name: str, call: Call) -> Value | None:
    is_torch = name == f"torch.nn.{name.rpartition('.')[2]}"
    if not is_torch and not ev.rules.has_class(name):
        return None
    instance = Instance(None, name, is_torch or bool(ev.rules.lookup(f"{name}.forward")))
    instance.built_with = tuple(call.values())
    initialize(ev, instance, name, call)
    if instance.is_module and not ev.ctx.constructing and CONTENTS in instance.slots:
        module_moves.set_origin_to_call(ev.ctx, instance, call.node)
    return instance


def initialize_base(ev: Evaluator, instance: Instance, call: Call) -> None:
    """Run the constructor of the library class that the instance's own class extends."""
    initialize(ev, instance, instance.library, call)


def initialize(ev: Evaluator, instance: Instance, name: str, call: Call) -> None:
    short = name.rpartition(".")[2]
    if name in ("torch.nn.Module", "builtins.object", ""):
        return
    if name == SEQUENTIAL or name in _LISTS or name in _DICTS:
        members = [objects.kept(instance, value) for value in call.args]
        ev.state.write(instance, CONTENTS, _children(name, call.with_args(members)))
    elif name in WRAPPERS:
        ev.state.write(instance, "module", call.first("module"))
        if name == WRAPPERS[0]:
            module_moves.move(ev, instance, None, call.node)  # with one GPU, it moves the module there itself
    elif _WEIGHTED_LOSSES.fullmatch(short) and name.startswith("torch.nn."):
        for key, given in (("weight", call.get(0, "weight")), ("pos_weight", call.kwargs.get("pos_weight"))):
            instance.buffers.add(key)
            ev.state.write(instance, key, given or NONE)
    elif any(
        parameter.device == "self" for rule in ev.rules.lookup(f"{name}.forward") for parameter in rule.parameters
    ):
        operations.apply(ev.checker, ev.rules.lookup(f"{name}.__init__"), call.with_args([instance, *call.args]))
        if _has_state(short, call):
            place = _creation_place(ev.ctx, call, call.kwargs.get("device"), "layer")
            if ev.ctx.constructing:
                ev.evidence.built_early.add(call.node)
            ev.state.write(instance, "weight", Param(Array(place, 1, grad="leaf")))
    elif ev.rules.has_class(name):
        operations.apply(ev.checker, ev.rules.lookup(f"{name}.__init__"), call.with_args([instance, *call.args]))
    else:
        unfollowed(ev.ctx, call)
        ev.state.write(instance, OPEN, TRUE)


def _children(name: str, call: Call) -> Value:
    first = call.get(0, "modules")
    if name == SEQUENTIAL and not (len(call.args) == 1 and type(first) is Dict):
        return Seq((*call.args, *call.spread), not call.more_args)
    if type(first) is Dict:
        if name != SEQUENTIAL:
            return Dict(dict(first.slots))
        return Seq(tuple(first.slots.values()), not any(isinstance(key, tuple) for key in first.slots))
    if name in _DICTS:
        return Dict({} if is_none(first) else {OPEN: TRUE})
    if type(first) is Seq:
        return Seq(first.items.values, first.items.exact)
    return Seq(()) if is_none(first) else Seq((UNKNOWN,), False)


def _has_state(short: str, call: Call) -> bool:
    switches = next((found for pattern, found in _STATE_SWITCHES.items() if re.fullmatch(pattern, short)), None)
    if switches is None:
        return True
    given = [(call.get(position, name), default) for position, name, default in switches]
    return any(default if value is None else type(value) is not Const or value.value for value, default in given)


def _creation_place(ctx: Context, call: Call, given: Value | None, how: How) -> Place | None:
    """Return the device on which a call creates its tensors: the `given` one, or else the default. None is unknown."""
    if given is not None and not is_none(ctx.state.resolve(given)):
        return placement.destination(ctx, placement.device_of_argument(ctx, given, call.node), call.node, "given")
    return None if call.more_kwargs else ctx.default_place(call.node, how)


@models("torch.nn.Parameter")
def _parameter(ev: Evaluator, call: Call) -> Value:
    data = ev.state.present(call.first("data"))
    array = array_of(data) or Array(None)
    trains = call.get(1, "requires_grad")
    is_frozen = type(trains) is Const and not trains.value
    return Param(Array(array.place, array.rank, array.exact, grad="" if is_frozen else "leaf"))


@models("torch.nn.Transformer.generate_square_subsequent_mask")
def _causal_mask(ev: Evaluator, call: Call) -> Value:
    return Array(_creation_place(ev.ctx, call, call.get(1, "device"), "default"), 2, exact=True)


@models(BUFFER)
def _buffer(ev: Evaluator, call: Call) -> Value:
    buffer = Instance(None, BUFFER)
    buffer.slots[CONTENTS] = call.get(0, "data") or Symbolic()
    return buffer


@models("torch.nn.Embedding.from_pretrained")
def _from_pretrained(ev: Evaluator, call: Call) -> Value:
    layer = Instance(None, "torch.nn.Embedding", is_module=True)
    layer.slots["weight"] = _parameter(ev, Call(call.node, [call.first("embeddings")]))
    return layer


@models(
    "torch.compile",
    "torch.jit.script",
    "torch.nn.utils.weight_norm",
    "torch.nn.utils.spectral_norm",
    "torch.nn.utils.parametrizations.weight_norm",
    "torch.nn.utils.parametrizations.spectral_norm",
    "torch.nn.SyncBatchNorm.convert_sync_batchnorm",
    "torch.autograd.Variable",
)
def _same_object(ev: Evaluator, call: Call) -> Value:
    return call.first()
