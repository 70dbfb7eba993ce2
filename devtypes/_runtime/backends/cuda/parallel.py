"""Simulates the copies between GPUs behind `nn.DataParallel` and `torch.cuda.comm` (torch/csrc/cuda/comm.cpp)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.base import internals
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.events import faults
from devtypes._runtime.tracking.operands import FaultOperand


def install(patches: Patches, gpus: Gpus) -> None:
    native: dict[str, Callable[..., Any]] = {
        "_broadcast": _broadcast,
        "_broadcast_out": _broadcast_out,
        "_broadcast_coalesced": _broadcast_coalesced,
        "_scatter": _scatter,
        "_scatter_out": _scatter_out,
        "_gather": _gather,
        "_gather_out": lambda tensors, out, dim: out.copy_(_gather(tensors, dim, out.get_device())),
    }
    patches.provide(internals.native, native)
    # Without NCCL, torch sums the replicas' gradients with ordinary operations.
    patches.around("torch.cuda.nccl.is_available", lambda original, tensors: False)


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [tensor.to(index, non_blocking=True) for index in devices]


def _broadcast_coalesced(tensors: Sequence[Tensor], devices: Sequence[int], buffer_size: int) -> list[list[Tensor]]:
    for tensor in tensors:
        if tensor.get_device() != devices[0]:
            error = RuntimeError(f"All tensors must be on devices[0]: {devices[0]}")
            faults.fail(error, [FaultOperand.of("a tensor", tensor)], f"move the module to cuda:{devices[0]} first")
    return [[tensor.to(index, non_blocking=True) for tensor in tensors] for index in devices]


def _scatter(
    tensor: Tensor, devices: Sequence[int], sizes: Sequence[int] | None, dim: int, streams: Any
) -> list[Tensor]:
    chunks = tensor.chunk(len(devices), dim) if sizes is None else tensor.split_with_sizes(list(sizes), dim)
    return [chunk.to(index, non_blocking=True) for chunk, index in zip(chunks, devices, strict=False)]


def _check_outputs(out: Sequence[Tensor]) -> None:
    for position, target in enumerate(out):
        if not target.is_cuda:
            error = RuntimeError(
                f"Expected all output tensors to be CUDA tensors, but output tensor at index {position} has device "
                f"'{target.device}'"
            )
            faults.fail(error, [FaultOperand.of("that tensor", target)], "create it on a GPU")


def _broadcast_out(tensor: Tensor, out: Sequence[Tensor]) -> list[Tensor]:
    _check_outputs(out)
    return [target.copy_(tensor) for target in out]


def _scatter_out(tensor: Tensor, out: Sequence[Tensor], dim: int, streams: Any) -> list[Tensor]:
    _check_outputs(out)
    chunks = tensor.split_with_sizes([target.size(dim) for target in out], dim)
    return [target.copy_(chunk, non_blocking=True) for target, chunk in zip(out, chunks, strict=True)]


def _gather(tensors: Sequence[Tensor], dim: int, destination: int | None) -> Tensor:
    for position, tensor in enumerate(tensors):
        if not tensor.is_cuda:
            error = RuntimeError(
                "Expected all input tensors to be CUDA tensors, "
                f"but tensor at index {position} has device {tensor.device}"
            )
            faults.fail(
                error, [FaultOperand.of("that tensor", tensor)], "create it on the device of the replica's input"
            )
    target: Any = "cuda" if destination is None else "cpu" if destination < 0 else destination
    return torch.cat([tensor.to(target, non_blocking=target != "cpu") for tensor in tensors], dim)
