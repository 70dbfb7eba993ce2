"""Models the array constructors of NumPy, JAX and TensorFlow, and how the last two are told which device to use."""

import ast
import re
from functools import partial

from devtypes._core.spec import DeviceSpec
from devtypes._rules.phrases import framework_name
from devtypes._static.checks import host_only
from devtypes._static.context import Context
from devtypes._static.domain import ranks
from devtypes._static.domain.devices import AbstractDevice
from devtypes._static.domain.queries import array_of, contents, integer, is_none, place_of, string
from devtypes._static.domain.references import Instance
from devtypes._static.domain.structures import UNKNOWN, Call, Value
from devtypes._static.domain.values import Array, DeviceValue, Place, Symbolic
from devtypes._static.models.registry import MODELS, models
from devtypes._static.semantics import constraints, operations, symbols
from devtypes._static.semantics.evaluator import Evaluator

DEVICES = "jax.devices"
_CONSTRUCTORS = {
    "numpy": ("numpy.array", "numpy.asarray", "numpy.ascontiguousarray", "numpy.asanyarray"),
    "jax": ("jax.numpy.array", "jax.numpy.asarray"),
    "tensorflow": ("tensorflow.constant", "tensorflow.convert_to_tensor", "tensorflow.Variable"),
}


def _committed(ctx: Context, device: Value | None, node: ast.AST) -> Place | None:
    named = place_of(device) if type(device) is DeviceValue else None
    return named and ctx.place(named.device, node, "move")._replace(named_at=named.site)


def _from_data(ev: Evaluator, call: Call, framework: str) -> Value:
    """Return the result of a conversion such as `numpy.asarray`, and report a GPU tensor given to it.

    A conversion mixes no frameworks, but reads a torch tensor through the CPU.
    """
    data = ev.state.present(call.first("object"))
    for part in contents(data) if framework != "jax" else ():
        if (operand := constraints.operand(ev.state, part)) is not None:
            host_only.check(ev.checker, operand, call.node, framework_name(framework))
    array = array_of(data)
    if symbols.is_coerced(ev.state, data):
        return Symbolic()
    if "device" in call.kwargs:
        place = _committed(ev.ctx, call.kwargs["device"], call.node)
    elif array is not None and array.framework == framework and "foreign" not in ev.ctx.settings.slots:
        place = array.place
    else:
        is_known = framework == "numpy" or (data is not UNKNOWN and (array is None or type(data) is Array))
        place = operations.default_place(ev.ctx, framework, call.node) if is_known else None
    return Array(place, *ranks.of_data(data), framework)


def check_conversion(ev: Evaluator, name: str, call: Call) -> None:
    """Report a GPU tensor that is the first argument of a NumPy function or scalar type for which there is no stub."""
    is_scalar_type = re.fullmatch(r"numpy\.((float|u?int|complex)\d+|double|single|half)", name) is not None
    for part in contents(ev.state.present(call.first()), 1):
        operand = constraints.operand(ev.state, part)
        # Other functions may read a tensor with no dimensions as a size.
        if operand is not None and (operand.array.rank or is_scalar_type):
            host_only.check(ev.checker, operand, call.node, "NumPy")


for _framework, _names in _CONSTRUCTORS.items():
    MODELS.update(dict.fromkeys(_names, partial(_from_data, framework=_framework)))


def _device(kind: str | None, index: int | None) -> AbstractDevice:
    if kind == "cpu":
        return AbstractDevice("cpu", "", index)
    return AbstractDevice("fixed", "cuda" if kind == "gpu" else kind or "", index)


@models("jax.devices", "jax.local_devices")
def _jax_devices(ev: Evaluator, call: Call) -> Value:
    devices = Instance(None, DEVICES)
    if (backend := call.get(0, "backend")) is not None:
        devices.slots["backend"] = backend
    return devices


def jax_device(ctx: Context, devices: Instance, index: Value, node: ast.AST) -> Value:
    """Return the abstract device that `jax.devices(backend)[index]` gives."""
    ordinal, backend = integer(index), devices.slots.get("backend")
    if ordinal is None or ordinal < 0 or (backend is not None and string(backend) is None):
        return DeviceValue(None)
    return DeviceValue(ctx.place(_device(string(backend), ordinal), node, "given"))


@models("jax.device_put")
def _device_put(ev: Evaluator, call: Call) -> Value:
    data, device = ev.state.present(call.first("x")), call.get(1, "device")
    if type(data) is not Array:
        return UNKNOWN  # it may be a tree of arrays
    place = data.place if is_none(device) and data.framework == "jax" else _committed(ev.ctx, device, call.node)
    return Array(place, data.rank, data.exact, "jax")


@models("jax.default_device")
def _jax_default(ev: Evaluator, call: Call) -> Value:
    device = call.first()
    return DeviceValue(place_of(device) if type(device) is DeviceValue else None, "context")


@models("tensorflow.device")
def _tensorflow_device(ev: Evaluator, call: Call) -> Value:
    try:
        spec = DeviceSpec.from_string(string(call.first("device_name")) or "")
    except ValueError:
        return DeviceValue(None, "context")
    if spec.torch_type is None:
        return DeviceValue(None, "context")
    return DeviceValue(ev.ctx.place(_device(spec.torch_type, spec.device_index or 0), call.node, "given"), "context")
