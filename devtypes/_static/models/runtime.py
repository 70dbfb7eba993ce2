"""Models torch's devices and process-wide settings: `torch.device`, `torch.cuda`, generators, files and export."""

from collections.abc import Callable

from devtypes._static.context import Context, guards, placement
from devtypes._static.context.escapes import unfollowed
from devtypes._static.domain import objects
from devtypes._static.domain.devices import AUTO, CHOSEN, CPU, AbstractDevice
from devtypes._static.domain.queries import integer, is_none, place_of, string
from devtypes._static.domain.references import Dict, Instance
from devtypes._static.domain.structures import UNKNOWN, Call, Seq, Test, Value, tick
from devtypes._static.domain.values import FALSE, NONE, Array, Const, DeviceValue, Function, Place, Symbolic
from devtypes._static.models.registry import models
from devtypes._static.semantics.evaluator import Evaluator


def about_device() -> Value:
    """Return a new test with an unknown outcome, for a condition on a device that the analysis cannot follow."""
    return Test(tick(), about_device=True)


@models("torch.device")
def _device(ev: Evaluator, call: Call) -> Value:
    kind, index = ev.state.present(call.get(0, "type") or call.first("device")), call.get(1, "index")
    named = place_of(kind) if isinstance(kind, (Const, DeviceValue)) else None
    if is_none(index) or (named is not None and named.device.kind == "cpu"):
        return DeviceValue(placement.device_of_argument(ev.ctx, kind, call.node))
    if named is not None and named.device.kind == "fixed" and (ordinal := integer(index)) is not None:
        return DeviceValue(named._replace(device=AbstractDevice("fixed", named.device.name, ordinal)))
    return DeviceValue(ev.ctx.place(CHOSEN, call.node, "given"))


@models("torch.cuda.is_available", "torch.accelerator.is_available", "torch.cuda.device_count")
def _available(ev: Evaluator, call: Call) -> Value:
    return guards.GPU_AVAILABLE


@models("torch.backends.mps.is_available", "torch.mps.is_available", "torch.xpu.is_available")
def _other_available(ev: Evaluator, call: Call) -> Value:
    return Test(tick(), about_device=True, gpu=True, stands_for=AUTO)


@models("torch.jit.is_tracing", "torch.jit.is_scripting", "torch.onnx.is_in_onnx_export")
def _is_exporting(ev: Evaluator, call: Call) -> Value:
    """Return False for `torch.jit.is_tracing()` and the like, so that code for export is not analysed.

    Such code keeps as tensors what are otherwise numbers, and is run on a device of the exporter's choice.
    """
    return FALSE


@models("torch.cuda.current_device", "torch.accelerator.current_accelerator")
def _current(ev: Evaluator, call: Call) -> Value:
    return DeviceValue(ev.ctx.place(CHOSEN, call.node, "given"), "index")


def _gpu(ctx: Context, call: Call) -> DeviceValue:
    """Return the GPU that a call such as `torch.cuda.set_device` makes current.

    Even an unknown index counts as a device that the program chose.
    """
    given = ctx.state.present(call.first("device"))
    named = place_of(given) if isinstance(given, (Array, DeviceValue, Const)) else None
    if integer(given) is not None:
        named = placement.indexed(ctx, given, call.node)
    return DeviceValue(named or ctx.place(CHOSEN, call.node, "given"), "current")


@models("torch.distributed.get_rank")
def _rank(ev: Evaluator, call: Call) -> Value:
    return Symbolic(name="rank")


@models("torch.cuda.device", "torch.cuda.device_of", "torch.accelerator.device_index")
def _gpu_context(ev: Evaluator, call: Call) -> Value:
    return _gpu(ev.ctx, call)


@models("torch.cuda.set_device", "torch.accelerator.set_device_index")
def _set_gpu(ev: Evaluator, call: Call) -> Value:
    ev.state.write(ev.ctx.settings, "current", _gpu(ev.ctx, call))
    return NONE


@models("torch.set_default_device", "torch.set_default_tensor_type")
def _set_default(ev: Evaluator, call: Call) -> Value:
    given = call.first("device")
    given = placement.legacy_place(ev.ctx, string(given) or "", call.node) or given
    place = placement.device_of_argument(ev.ctx, given, call.node)
    is_cpu = is_none(given) or (place is not None and place.device == CPU)
    if ev.ctx.scope.source is ev.ctx.source and place is not None and not is_cpu:
        ev.evidence.calls.sets_default = True
    ev.state.write(
        ev.ctx.settings,
        "default",
        None if is_cpu else DeviceValue(placement.destination(ev.ctx, place, call.node, "given")),
    )
    return NONE


@models("torch.get_default_device")
def _get_default(ev: Evaluator, call: Call) -> Value:
    return ev.ctx.settings.slots.get("default") or DeviceValue(None)


@models("torch.Generator")
def _generator(ev: Evaluator, call: Call) -> Value:
    given = call.get(0, "device")
    if given is None:
        return DeviceValue(None if call.more_kwargs else ev.ctx.place(CPU, call.node, "default"), "generator")
    named = placement.device_of_argument(ev.ctx, given, call.node)
    return DeviceValue(
        placement.destination(ev.ctx, named, call.node, "move" if string(given) == "cpu" else "given"), "generator"
    )


@models("torch.manual_seed", "torch.random.manual_seed")
def _default_generator(ev: Evaluator, call: Call) -> Value:
    return DeviceValue(ev.ctx.place(CPU, call.node, "default"), "generator")


def _file_key(file: Value) -> tuple[str, object] | None:
    if type(file) is Const:
        return "saved", file.value
    return ("saved", file) if type(file) is Symbolic else None


@models("torch.save")
def _save(ev: Evaluator, call: Call) -> Value:
    if key := _file_key(call.get(1, "f") or UNKNOWN):
        ev.state.write(ev.ctx.settings, key, _copy(call.first("obj"), lambda place: place))
    return NONE


@models("torch.load")
def _load(ev: Evaluator, call: Call) -> Value:
    where, key = call.get(1, "map_location"), _file_key(call.first("f"))
    saved = ev.ctx.settings.slots.get(key) if key else None
    if where is None or is_none(where):
        if saved is None or call.more_kwargs:
            return UNKNOWN
        return _copy(saved, lambda place: place and ev.ctx.place(place.device, call.node, "load"))
    mapped = placement.destination(ev.ctx, placement.device_of_argument(ev.ctx, where, call.node), call.node, "load")
    if mapped is None:
        return UNKNOWN
    return _copy(saved, lambda _: mapped) if isinstance(saved, (Array, Dict, Seq)) else Symbolic(Array(mapped, 1))


def _copy(value: Value, placed: Callable[[Place | None], Place | None], depth: int = 4) -> Value:
    """Return a copy of saved data, with each tensor on the device that `placed` gives for it."""
    if type(value) is Array and value.framework == "torch":
        return value.at(placed(value.place))
    if type(value) is Dict and depth:
        return Dict({key: _copy(item, placed, depth - 1) for key, item in value.slots.items()})
    if type(value) is Seq and depth:
        return Seq(tuple(_copy(item, placed, depth - 1) for item in value.items.values), value.items.exact, value.kind)
    return value if type(value) is Const else UNKNOWN


@models("torch.jit.trace", "torch.onnx.export", "torch.export.export")
def _trace(ev: Evaluator, call: Call) -> Value:
    """Model `torch.jit.trace` and similar exporters by calling the model on its example inputs.

    Also record a module that is exported from the CPU.
    """
    traced = ev.state.present(call.get(0, "func") or call.kwargs.get("model") or call.first("mod"))
    examples = ev.state.present(call.get(1, "example_inputs") or call.kwargs.get("args") or UNKNOWN)
    if type(traced) is Instance and traced.is_module and ev.ctx.scope.source is ev.ctx.source:
        home = place_of(objects.representative_array(ev.state, traced))
        ev.evidence.calls.exports_on_cpu |= home is not None and home.device.kind == "cpu"
    if isinstance(traced, (Instance, Function)):
        if type(examples) is Array:
            ev.call(traced, Call(call.node, [examples]))
        elif type(examples) is Seq and examples.items.exact:
            ev.call(traced, Call(call.node, list(examples.items.values)))
    return unfollowed(ev.ctx, call)  # What is returned shares the module's parameters, and may be moved.
