"""Makes `torch.export` work on a module that is on a simulated GPU.

torch traces it with fake CPU tensors, which carry the placements of the real ones. The watcher is on inside the
module's `forward` only, so mixed devices fail as they do on a GPU. The graph then gets its real devices written in.
"""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.base import dynamo, internals, mode
from devtypes._runtime.base.errors import refusal
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import requests
from devtypes._runtime.events import policy
from devtypes._runtime.tracking.placement import hand_out, holder, mark, recorded

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


class _Thread(threading.local):
    is_exporting = False


_thread = _Thread()


def install(patches: Patches) -> None:
    patches.around("torch.export.export", _export)
    patches.around("torch._subclasses.fake_tensor.FakeTensorConverter.from_real_tensor", _make_fake)
    patches.around("torch._subclasses.fake_tensor.FakeTensor.__new__", _new_fake)


def _export(original: Callable[..., Any], mod: Any, *args: Any, **kwargs: Any) -> Any:
    if not mode.is_on() or not isinstance(mod, torch.nn.Module) or _thread.is_exporting:
        return original(mod, *args, **kwargs)
    if kwargs.pop("strict", False):
        policy.current.say_once("on simulated GPUs torch.export runs with strict=False")
    with Patches() as patches:
        patches.set(_thread, "is_exporting", True)
        _show_fake_devices(patches)
        _watch_forward(patches, mod)
        with mode.switched_off():
            program = original(mod, *args, **kwargs)
    with mode.switched_off():
        for module in program.graph_module.modules():
            if isinstance(module, torch.fx.GraphModule):
                for node in module.graph.nodes:
                    _write_device(node)
                module.recompile()
        _place_constants(program)
    return program


def _show_fake_devices(patches: Patches) -> None:
    """Patch a fake tensor's `.device`, which no function mode sees, to give the user's code its simulated device."""
    fake_type = internals.need("torch._subclasses.fake_tensor.FakeTensor")
    real_device = fake_type.device

    def device(fake: Tensor) -> Any:
        place = recorded(fake) if mode.is_on() else None
        return hand_out(place) if place is not None and place.simulated else real_device.__get__(fake)

    patches.put(fake_type, "device", property(device))


def _watch_forward(patches: Patches, module: torch.nn.Module) -> None:
    def call(original: Callable[..., Any], called: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        with mode.switched_on() if called is module else nullcontext():
            return original(called, *args, **kwargs)

    patches.around("torch.nn.Module._call_impl", call)


def _write_device(node: torch.fx.Node) -> None:
    """Replace the CPU, on which a node was traced, with the simulated device of its result."""
    if node.op != "call_function" or not isinstance(node.target, internals.OPERATOR_TYPES):
        return
    name, result = internals.operator_name(node.target), node.meta.get("val")
    if name == internals.METADATA_ASSERTION:
        node.kwargs = {key: value for key, value in node.kwargs.items() if key != "device"}
    if not isinstance(result, Tensor) or (place := recorded(result)) is None:
        return
    if name == "aten::to":
        node.target, node.args = torch.ops.aten.to.dtype_layout, node.args[:1]
        node.kwargs = {"dtype": result.dtype, "device": place.device}
    elif "device" in node.kwargs:
        node.update_kwarg("device", place.device)


def _place_constants(program: Any) -> None:
    """Put each constant that `forward` made with `torch.tensor` on the device that the call asked for."""
    names = program.graph_signature.inputs_to_lifted_tensor_constants
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.lift_fresh_copy.default):
        if (name := names.get(node.args[0].name)) is not None and (place := recorded(node.meta["val"])) is not None:
            mark(holder(program.constants[name]), place)


def _make_fake(original: Callable[..., Any], converter: Any, fake_mode: Any, t: Any, *args: Any, **kwargs: Any) -> Any:
    """Convert a real tensor to a fake one. Outside an export, refuse a tensor on a simulated GPU.

    Autograd on a fake CUDA tensor would abort the process, since there is no driver.
    """
    place = recorded(t)
    if place is not None and place.simulated and not (_thread.is_exporting or dynamo.is_compiling_allowed()):
        refusal("tracing with fake tensors")()
    fake = original(converter, fake_mode, t, *args, **kwargs)
    if place is not None and _thread.is_exporting:
        mark(holder(fake), place)
    return fake


def _new_fake(
    original: Callable[..., Any], kind: type, fake_mode: Any, elem: Any, device: Any, *args: Any, **kwargs: Any
) -> Any:
    if dynamo.is_compiling_allowed() and requests.names_gpu(device):
        refusal("compiled code that names a GPU")()
    return original(kind, fake_mode, elem, device, *args, **kwargs)
