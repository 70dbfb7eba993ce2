"""Describes NVIDIA GPUs to the simulator: their errors, limits and nondeterministic kernels.

The part that is generated from torch's tests and headers is in tables/cuda.json.
"""

from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.base import card
from devtypes._runtime.device import attention, batch_norm, linear_algebra, recurrent
from devtypes._runtime.device.kinds import Alert, GpuKind, Refusal, Requirement, Wording
from devtypes._runtime.device.legacy import C10_NAMES
from devtypes._runtime.device.widening import HALVES

_NOT_UNSCALED = frozenset({torch.bfloat16, torch.complex64, torch.complex128})


def _mixed_norm(arguments: dict[str, Any]) -> Refusal | None:
    """Return the error for a normalisation of half-precision input with parameters of another dtype.

    layer_norm_kernel.cu and group_norm_kernel.cu read all three as one type. Autocast makes them all float32.
    """
    given: Tensor = arguments["input"]
    if torch.is_autocast_enabled("cuda") or given.dtype not in HALVES or not given.numel():
        return None
    for parameter in (arguments.get("weight"), arguments.get("bias")):
        if parameter is not None and parameter.dtype is torch.float32:
            advice = "give the layer the dtype of its input, pass the input through .float(), or use autocast"
            return RuntimeError(f"expected scalar type {C10_NAMES[given.dtype]} but found Float"), advice
    return None


def _unscaled_dtype(arguments: dict[str, Any]) -> Refusal | None:
    """Return the error for gradients of a dtype that GradScaler's kernel in AmpKernels.cu lacks."""
    dtype = next(gradient.dtype for gradient in arguments["input"] if gradient.dtype in _NOT_UNSCALED)
    error = NotImplementedError(
        f"\"_amp_foreach_non_finite_check_and_unscale_cuda\" not implemented for '{C10_NAMES[dtype]}'"
    )
    return error, "keep the trained parameters in float32, or drop the GradScaler, which bfloat16 does not need"


def _fused_layouts(arguments: dict[str, Any]) -> Refusal | None:
    """Return the error for a fused Adam step whose tensors differ in strides (ForeachUtils.h, FusedAdamKernel.cu)."""
    lists = (arguments[name] for name in ("input", "grads", "exp_avgs", "exp_avg_sqs"))
    for tensors in zip(*lists, strict=False):
        if len({_strides_that_matter(tensor) for tensor in tensors}) > 1:
            error = RuntimeError("params, grads, exp_avgs, and exp_avg_sqs must have same dtype, device, and layout")
            return error, "change the memory format before the optimizer's first step, and give gradients the same one"
    return None


def _strides_that_matter(tensor: Tensor) -> tuple[int, ...]:
    return tuple(stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size != 1)


_REQUIREMENTS = {
    **dict.fromkeys(
        ("layer_norm", "native_layer_norm", "group_norm", "native_group_norm"),
        Requirement(_mixed_norm, frozenset(HALVES)),
    ),
    "amp_foreach_non_finite_check_and_unscale": Requirement(_unscaled_dtype, _NOT_UNSCALED),
    **dict.fromkeys(("fused_adam", "fused_adamw"), Requirement(_fused_layouts)),
    **dict.fromkeys(recurrent.LAYERS, Requirement(recurrent.scattered_state)),
    "scaled_dot_product_attention": Requirement(attention.lacks_cuda_kernel),
}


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
        f"{name}.{form}": recurrent.in_eval_mode for name in recurrent.LAYERS for form in ("input", "data")
    },
    requirements=_REQUIREMENTS,
    alerts=_ALERTS,
    substitutes={
        **batch_norm.SUBSTITUTES,
        **linear_algebra.SUBSTITUTES,
        **{f"torch.{name}": recurrent.without_second_derivative for name in recurrent.LAYERS},
    },
    host_only=r"quantized::(?!make_).*_dynamic.*",
    breaks_on_fork=True,
)
