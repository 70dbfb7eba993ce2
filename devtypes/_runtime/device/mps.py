"""Describes Apple's GPU to the simulator. The part generated from torch's tests and kernels is in tables/mps.json.

The errors are those in the macOS build of torch.
"""

from typing import Any

import torch

from devtypes._runtime.device import attention
from devtypes._runtime.device.kinds import GpuKind, Refusal, Requirement, Wording

_NO_FLOAT64 = (
    "Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64. "
    "Please use float32 instead."
)


def _pool_sizes(arguments: dict[str, Any]) -> Refusal | None:
    """Return MPS's error for an adaptive pooling whose sizes do not divide, or None.

    AdaptivePooling.mm turns the call into an ordinary pooling, whose windows are all alike.
    """
    pairs = list(zip(arguments["self"].shape[-2:], arguments["output_size"], strict=False))
    shrinks, grows = all(old >= new for old, new in pairs), all(old <= new for old, new in pairs)
    if not all(map(min, pairs)) or ((shrinks or grows) and not any(max(pair) % min(pair) for pair in pairs)):
        return None
    if shrinks or grows:
        sizes = "input sizes must be divisible by output" if shrinks else "output sizes must be divisible by input"
        reason = f"{sizes} sizes. Non-divisible input sizes are not implemented on MPS device yet."
    else:
        reason = "Input height and width must both be greater than, or equal to, or lesser than output height and width"
    return RuntimeError(f"Adaptive pool MPS: {reason}"), "choose sizes that divide, or pool on the CPU"


def _projected_lstm(arguments: dict[str, Any]) -> Refusal | None:
    """Return the error of RnnOps.mm for an LSTM with `proj_size`. A packed sequence does not take that kernel."""
    hidden, cell = arguments["hx"]
    if "input" not in arguments or hidden.size(-1) == cell.size(-1):
        return None
    return RuntimeError("LSTM with projections is not currently supported with MPS."), "project with an nn.Linear"


MPS = GpuKind(
    type="mps",
    code=13,
    most=1,
    memory=24 * 2**30,
    generator_state=44,
    wording=Wording(
        no_kernel="The operator '{operator}' is not currently implemented for the MPS device. As a temporary fix, you "
        "can set the environment variable `PYTORCH_ENABLE_MPS_FALLBACK=1` to use the CPU as a fallback for this op. "
        "WARNING: this will be slower than running natively on MPS.",
        no_dtype={
            "linear": (RuntimeError, "MPS device does not support linear for non-float inputs"),
            "conv_transpose3d": (RuntimeError, "ConvTranspose 3D with BF16 or FP16 types is not supported on MPS"),
            "convolution": (RuntimeError, "Convolution is supported only for Floating types"),
            "index_reduce": (RuntimeError, "index_reduce for MPS does not support torch.long dtype"),
            "linalg_qr": (RuntimeError, "linalg_qr: MPS currently supports float32 only"),
            "": (RuntimeError, "{kernel}: {dtype} is not supported on MPS"),
        },
        misplaced={
            "conv": "slow_conv2d_forward_mps: input(device='{ours}') and weight(device={theirs}')  must be on the "
            "same device",
            "linear": "Tensor for argument {on_host} is on cpu but expected on mps",
            "": "Placeholder storage has not been allocated on MPS device!",
        },
        out_of_memory=(
            torch.OutOfMemoryError,
            "MPS backend out of memory (MPS allocated: {used}, other allocations: 0 bytes, max allowed: {total}). "
            "Tried to allocate {size} on private pool.",
        ),
    ),
    lacked_dtypes=dict.fromkeys((torch.float64, torch.complex128), _NO_FLOAT64),
    checks={"_adaptive_avg_pool2d": _pool_sizes},
    requirements={
        "lstm": Requirement(_projected_lstm),
        "scaled_dot_product_attention": Requirement(attention.drops_out_on_mps),
        "multi_head_attention_forward": Requirement(attention.layer_drops_out_on_mps),
    },
    fallback_switch="PYTORCH_ENABLE_MPS_FALLBACK",
    checks_scalars=False,
    is_still_growing=True,
)
