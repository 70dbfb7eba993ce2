"""Simulates NCCL process groups on top of gloo, and rejects the calls that NCCL rejects."""

import os
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist

from devtypes._core import codes
from devtypes._runtime.base import internals
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import races
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.device.kinds import Refusal
from devtypes._runtime.events import faults
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import CPU, UNSEEN, tensors_in

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_C10D = "torch.distributed.distributed_c10d"
_COLLECTIVES = (
    *("allreduce", "allreduce_coalesced", "broadcast", "reduce", "gather", "scatter", "send", "recv", "recv_anysource"),
    *("allgather", "allgather_coalesced", "allgather_into_tensor_coalesced", "alltoall"),
    *("alltoall_base", "reduce_scatter", "reduce_scatter_tensor_coalesced"),
    *("all_gather_single", "all_gather_single_coalesced", "reduce_scatter_single", "reduce_scatter_single_coalesced"),
    "all_to_all_single",
    *internals.FLAT_COLLECTIVES,
)
"""The methods of ProcessGroup, under the names that they have in any version."""
_SHAPELESS = ("all_gather_single", "reduce_scatter_single", *internals.FLAT_COLLECTIVES)
"""NCCL counts the elements of these tensors, whatever their shapes."""
_ALL_CONTIGUOUS = ("allreduce", "broadcast", "reduce", "all_gather_single", internals.FLAT_COLLECTIVES[0])
_MISSING = {"allgather_coalesced": "allgather_coalesced", "recv_anysource": "recvAnysource"}
"""The collectives that NCCL lacks, with their names in its message."""
_LOOPBACK = {"darwin": "lo0", "linux": "lo"}
_RANK_FIX = "use this rank's own GPU: call torch.cuda.set_device(local_rank) and move to that device, not to cuda:0"


@dataclass
class _Group:
    """The state of one process group that the program created with NCCL."""

    store: Any
    takes_cpu: bool
    """Whether the program asked for a CPU back end beside NCCL."""
    claimed: set[torch.device] = field(default_factory=set)


class _Nccl:
    """Creates gloo process groups in the place of NCCL ones, and checks their collectives by NCCL's rules."""

    def __init__(self) -> None:
        self._groups: dict[str, _Group] = {}

    def _group(self, group: Any) -> _Group | None:
        return self._groups.get(getattr(group or dist.group.WORLD, "group_name", ""))

    def create(
        self, original: Callable[..., Any], size: int, rank: int, ranks: Any, backend: str, *rest: Any, **options: Any
    ) -> Any:
        if "nccl" not in backend and backend != "undefined":
            return original(size, rank, ranks, backend, *rest, **options | {"device_id": None})
        # gloo would otherwise listen on whatever address the host's name has. On Windows it takes no interface.
        chooses_interface = "GLOO_SOCKET_IFNAME" not in os.environ and sys.platform in _LOOPBACK and _is_on_one_host()
        if chooses_interface:
            os.environ["GLOO_SOCKET_IFNAME"] = _LOOPBACK[sys.platform]
        try:
            options |= {"device_id": None, "backend_options": None}
            group, store = original(size, rank, ranks, dist.Backend("gloo"), *rest, **options)
        finally:
            if chooses_interface:
                del os.environ["GLOO_SOCKET_IFNAME"]
        if store is not None:
            self._groups[group.group_name] = _Group(store, takes_cpu="cpu:" in backend)
            internals.process_group_backends()[group] = (backend, store)
        return group, store

    def run(self, original: Callable[..., Any], group: Any, *args: Any, **kwargs: Any) -> Any:
        if (known := self._group(group)) is not None:
            operands = [FaultOperand.of("the tensor", tensor) for tensor in tensors_in([args, kwargs])]
            operands = [operand for operand in operands if operand.place is not UNSEEN]
            for operand in operands:
                self._check(known, group, operand, operands[0])
            if operands and operands[0].place.simulated:
                _check_arguments(original.__name__, operands, (*args, *kwargs.values()))
        races.settle()  # The host may wait here, out of sight.
        with internals.unwatched():
            return _on_gloo(original, group, args, kwargs) if known else original(group, *args, **kwargs)

    def _check(self, known: _Group, group: Any, operand: FaultOperand, first: FaultOperand) -> None:
        device = operand.place.device
        if device is CPU and not known.takes_cpu:
            error = RuntimeError("No backend type associated with device type cpu")
            faults.fail(error, [operand], "NCCL takes GPU tensors only; move it to this rank's GPU first")
        elif device is not first.place.device:
            faults.fail(ValueError("Expecting all tensors on the same device"), [operand, first])
        if operand.place.simulated and device not in known.claimed:
            # NCCL refuses two ranks on one GPU. The first rank to name a GPU in the store has it.
            visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
            gpu = visible[device.index] if device.index < len(visible) and visible[0] else str(device.index)
            rank = dist.get_rank()
            owner = int(known.store.compare_set(f"devtypes/{socket.gethostname()}/{gpu}", "", str(rank)))
            if owner != rank:
                error = dist.DistBackendError(
                    "NCCL error: invalid usage\n"
                    f"Duplicate GPU detected : rank {max(rank, owner)} and rank {min(rank, owner)} "
                    f"both on CUDA device {device}"
                )
                faults.fail(error, [operand], _RANK_FIX)
            known.claimed.add(device)

    def object_device(self, original: Callable[..., Any], group: Any = None) -> Any:
        known = self._group(group)
        return "cuda" if known is not None and not known.takes_cpu else original(group)


def _check_arguments(collective: str, operands: list[FaultOperand], arguments: tuple[Any, ...]) -> None:
    """Report a fault if a collective's arguments are ones that gloo takes and ProcessGroupNCCL.cpp does not."""
    if (refusal := _refusal(collective, next(tensors_in(arguments)), arguments)) is not None:
        faults.fail(refusal[0], operands[:1], refusal[1], codes.UNSUPPORTED)
    if collective in _ALL_CONTIGUOUS:
        for operand in operands:
            _check_layout(operand)
    elif collective == "allgather":
        _check_layout(operands[-1])  # The input comes after the outputs.


def _refusal(collective: str, tensor: torch.Tensor, arguments: tuple[Any, ...]) -> Refusal | None:
    if collective in _MISSING:
        error = NotImplementedError(f"ProcessGroupNCCL does not support {_MISSING[collective]}")
        return error, "use another collective, or give recv() its src"
    if tensor.dtype is torch.int16:
        return TypeError("Input tensor data type is not supported for NCCL process group: Short"), "convert it to int32"
    if tensor.is_sparse and collective == "allreduce":
        return RuntimeError("NCCL does not support all_reduce with sparse tensors."), "call .to_dense() on it"
    reduction = next((argument.reduceOp for argument in arguments if hasattr(argument, "reduceOp")), None)
    if reduction is None:
        return None
    for name in ("BAND", "BOR", "BXOR"):
        if reduction == getattr(dist.ReduceOp, name):
            return ValueError(f"Cannot use ReduceOp.{name} with NCCL"), "for flags, use ReduceOp.MIN or ReduceOp.MAX"
    if reduction == dist.ReduceOp.AVG and tensor.dtype is torch.bool:
        return TypeError("Cannot use ReduceOp.AVG with boolean inputs"), "call .float() on it"
    return None


def _check_layout(operand: FaultOperand) -> None:
    """Report a fault if a collective's GPU tensor is not contiguous (ProcessGroupNCCL.cpp check_gpu_single_tensor)."""
    tensor = operand.tensor
    if tensor is None or not operand.place.simulated or tensor.layout is not torch.strided:
        return
    formats = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
    if not any(tensor.is_contiguous(memory_format=layout) for layout in formats):
        advice = "give the collective a .contiguous() copy, and copy the result back"
        faults.fail(ValueError("Tensors must be contiguous"), [operand], advice, codes.UNSUPPORTED)


def _on_gloo(collective: Callable[..., Any], group: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a collective on gloo, adapting the shapes and the averaging that only NCCL accepts."""
    if collective.__name__ in _SHAPELESS:
        args = tuple(arg.view(-1) if isinstance(arg, torch.Tensor) and arg.is_contiguous() else arg for arg in args)
    options = next((arg for arg in (*args, *kwargs.values()) if hasattr(arg, "reduceOp")), None)
    if options is None or options.reduceOp != dist.ReduceOp.AVG:
        return collective(group, *args, **kwargs)
    options.reduceOp = dist.ReduceOp.SUM
    work = collective(group, *args, **kwargs)
    work.wait()
    if getattr(options, "rootRank", group.rank()) == group.rank():
        for total in tensors_in(args[0]):
            is_whole = not (total.is_floating_point() or total.is_complex())
            total.detach().div_(group.size(), rounding_mode="trunc" if is_whole else None)
    return work


def _is_on_one_host() -> bool:
    return os.environ.get("LOCAL_WORLD_SIZE") in (None, os.environ.get("WORLD_SIZE"))


def _barrier(original: Callable[..., Any], group: Any, *args: Any, **kwargs: Any) -> Any:
    for options in (*args, *kwargs.values()):
        if hasattr(options, "device_ids"):
            options.device, options.device_ids = CPU, []
    races.settle()
    return original(group, *args, **kwargs)


def install(patches: Patches, gpus: Gpus) -> None:
    if not dist.is_available():
        return
    nccl = _Nccl()
    patches.replace(f"{_C10D}._NCCL_AVAILABLE", True)
    patches.around(f"{_C10D}._new_process_group_helper", nccl.create)
    patches.around(f"{_C10D}._get_object_coll_device", nccl.object_device)
    if internals.need(f"{_C10D}.default_pg_nccl_timeout") is None:
        patches.replace(f"{_C10D}.default_pg_nccl_timeout", dist.constants.default_pg_timeout)
    patches.around("torch.cuda.nccl.version", lambda original: (2, 27, 5))
    patches.around("torch.distributed.ProcessGroup.barrier", _barrier)
    for name in _COLLECTIVES:
        if hasattr(dist.ProcessGroup, name):
            patches.around(f"torch.distributed.ProcessGroup.{name}", nccl.run)
    # DistributedDataParallel starts with these two, which are written in C++.
    patches.around("torch.distributed._verify_params_across_processes", nccl.run)
    patches.around("torch.distributed._broadcast_coalesced", nccl.run)
