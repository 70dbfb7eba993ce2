"""Describes NVIDIA GPUs to the simulator: their errors, limits and nondeterministic kernels.

The part that is generated from torch's tests and headers is in tables/cuda.json.
"""

from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.base import card
from devtypes._runtime.device import batch_norm, linear_algebra
from devtypes._runtime.device.kinds import Alert, GpuKind, Refusal, Wording

_CUDNN_DTYPES = (torch.float16, torch.float32, torch.float64)


def _rnn_in_eval_mode(arguments: dict[str, Any]) -> Refusal | None:
    """Return the error that backward raises for a cuDNN recurrent layer in eval mode, or None.

    cudnn/RNN.cpp keeps nothing for backward unless it trains.
    """
    given: Tensor = arguments["input" if "input" in arguments else "data"]
    if arguments["train"] or not torch.backends.cudnn.enabled or given.dtype not in _CUDNN_DTYPES or not given.numel():
        return None
    advice = "call .train() on the recurrent layer, or run it under torch.backends.cudnn.flags(enabled=False)"
    return RuntimeError("cudnn RNN backward can only be called in training mode"), advice


def _lstsq_driver(arguments: dict[str, Any]) -> Refusal | None:
    if (arguments.get("driver") or "gels").lower() == "gels":
        return None
    error = RuntimeError("torch.linalg.lstsq: `driver` other than `gels` is not supported on CUDA")
    return error, "drop the driver, or solve it on the CPU"


def _samples_without_cudnn(arguments: dict[str, Any]) -> bool:
    """Return whether `grid_sample` uses torch's own nondeterministic kernel, not cuDNN's.

    GridSampler.cpp gives cuDNN the bilinear case with zero padding and aligned corners, and cuDNN never objects.
    """
    is_usual = (arguments["interpolation_mode"], arguments["padding_mode"], arguments["align_corners"]) == (0, 0, True)
    return not (is_usual and torch.backends.cudnn.enabled)


def _backward(*kernels: str, suffix: str = "_backward_cuda") -> dict[str, Alert]:
    return {kernel: Alert(kernel.lstrip("_") + suffix) for kernel in kernels}


_ALERTS = {
    **_backward("avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d", "adaptive_max_pool2d"),
    **_backward("fractional_max_pool2d", "fractional_max_pool3d", "grid_sampler_3d"),
    "grid_sampler_2d": Alert("grid_sampler_2d_backward_cuda", applies=_samples_without_cudnn),
    **_backward("reflection_pad1d", "reflection_pad3d", suffix="_backward_out_cuda"),
    **_backward("upsample_linear1d", "upsample_bicubic2d", suffix="_backward_out_cuda"),
    **_backward("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa", suffix="_backward_out_cuda"),
    # With lengths in lists and int32 targets on the CPU, cuDNN's deterministic kernel may run instead.
    **{
        name: Alert("ctc_loss_backward_gpu", applies=lambda given: given["targets"].dtype is not torch.int32)
        for name in ("_ctc_loss", "_ctc_loss.Tensor")
    },
    "_embedding_bag": Alert("embedding_bag_backward_cuda_max", applies=lambda given: given.get("mode") == 2),
    # The kernel that gives each element's loss needs no atomic addition.
    "nll_loss2d_forward": Alert("nll_loss2d_forward_out_cuda_template", False, lambda given: given["reduction"] != 0),
    "histc": Alert("_histc_cuda with floating point input", False, lambda given: given["self"].is_floating_point()),
    "bincount": Alert("_bincount_cuda", False, lambda given: given.get("weights") is not None),
    **dict.fromkeys(("median.dim_values", "nanmedian.dim_values"), Alert("median CUDA with indices output", False)),
    "put_": Alert("put_", False, lambda given: bool(given.get("accumulate"))),
    "scatter_reduce.two": Alert("scatter_reduce_cuda_prod_", False, lambda given: given["reduce"] == "prod"),
}
"""The kernels that have no deterministic form, under their names in libtorch_cuda.so.

The list is that in the docstring of use_deterministic_algorithms, less what has since been given a deterministic form.
"""

_NO_DTYPE = {
    "addmv": "addmv_impl_cuda",
    "baddbmm": "baddbmm_cuda",
    "bmm": "baddbmm_cuda",
    **dict.fromkeys(("addmm", "addbmm", "mm", "linear"), "addmm_cuda"),
    "dot": "dot",
    "vdot": "dot",
    "avg_pool2d": "avg_pool2d_out_cuda_frame",
    "avg_pool3d": "avg_pool3d_out_cuda",
    "max_pool2d": "max_pool2d_with_indices_out_cuda_frame",
    "max_pool3d": "max_pool3d_with_indices_out_frame",
    "upsample": "{kernel}_out_frame",
    "_upsample": "upsample_bilinear2d_out_frame",
    "histc": "histc",
    "convolution": "slow_conv2d_cuda",
    "": "{kernel}_cuda",
}

CUDA = GpuKind(
    type="cuda",
    code=1,
    most=64,
    memory=card.MEMORY,
    generator_state=16,
    wording=Wording(
        no_kernel="Could not run '{operator}' with arguments from the 'CUDA' backend.",
        no_dtype={
            start: (NotImplementedError, f"\"{name}\" not implemented for '{{dtype}}'")
            for start, name in _NO_DTYPE.items()
        },
        misplaced={
            "": "Expected all tensors to be on the same device, but got {argument} is on {theirs}, different from "
            "other tensors on {ours} (when checking argument in method wrapper_CUDA_{operator})"
        },
        out_of_memory=(
            torch.OutOfMemoryError,
            "CUDA out of memory. Tried to allocate {size}. GPU {index} has a total capacity of {total} of which {free} "
            "is free. Of the allocated memory {used} is allocated by PyTorch.",
        ),
    ),
    checks={"linalg_lstsq.out": _lstsq_driver},
    backward_checks={
        f"{name}.{form}": _rnn_in_eval_mode
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
        for form in ("input", "data")
    },
    alerts=_ALERTS,
    substitutes=batch_norm.SUBSTITUTES | linear_algebra.SUBSTITUTES,
    host_only=r"quantized::(?!make_).*_dynamic.*",
    breaks_on_fork=True,
)
