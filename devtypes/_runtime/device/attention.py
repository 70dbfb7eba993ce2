"""Decides which calls of `scaled_dot_product_attention` CUDA and MPS refuse."""

from typing import Any

import torch
from torch import Tensor

from devtypes._runtime.device import gpus
from devtypes._runtime.device.kinds import Refusal
from devtypes._runtime.device.widening import HALVES
from devtypes._runtime.tracking.placement import tensors_in

_FLASH_HEAD_LIMIT = 256


def lacks_cuda_kernel(arguments: dict[str, Any]) -> Refusal | None:
    """Return CUDA's error if the program has switched off every attention kernel that could take the call.

    The conditions are those of transformers/cuda/sdp_utils.cpp that hold on every card. A kernel is taken to fit
    unless one of them rules it out.
    """
    if gpus.simulated is None or gpus.simulated.has_math_attention:
        return None
    query, key, value = (arguments[name] for name in ("query", "key", "value"))
    if query.is_nested or not query.numel():
        return None
    is_cast = torch.is_autocast_enabled("cuda") and query.dtype is not torch.float64
    dtype = torch.get_autocast_dtype("cuda") if is_cast else query.dtype
    switches = torch.backends.cuda
    fits = (
        switches.flash_sdp_enabled() and dtype in HALVES and _fits_flash(query, key, value, arguments),  # type: ignore[no-untyped-call]
        switches.mem_efficient_sdp_enabled() and dtype is not torch.float64,  # type: ignore[no-untyped-call]
        switches.cudnn_sdp_enabled() and dtype in HALVES,  # type: ignore[no-untyped-call]
    )
    if any(fits) and query.dim() in (3, 4):
        return None
    advice = (
        "no attention kernel that is switched on takes these arguments (flash attention needs half precision and no "
        "attn_mask); add SDPBackend.MATH to sdpa_kernel()"
    )
    return RuntimeError("No available kernel. Aborting execution."), advice


def _fits_flash(query: Tensor, key: Tensor, value: Tensor, arguments: dict[str, Any]) -> bool:
    is_square = query.size(-2) == key.size(-2)
    return (
        arguments.get("attn_mask") is None
        and query.size(-1) == value.size(-1) <= _FLASH_HEAD_LIMIT
        and (is_square or not arguments.get("is_causal"))
    )


def drops_out_on_mps(arguments: dict[str, Any]) -> Refusal | None:
    """Return MPS's error for attention with dropout whose inputs need no gradient.

    transformers/attention.cpp gives such a call to the fused kernel of mps/operations/Attention.mm, which has no
    dropout. A frozen encoder in training mode is the usual case.
    """
    inputs = tensors_in([arguments[name] for name in ("query", "key", "value")])
    needs_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    if needs_gradient or not arguments.get("dropout_p") or torch.__version__ < "2.13":
        return None
    advice = "put the layer in eval mode while it is frozen or under no_grad, or pass dropout_p=0"
    return NotImplementedError("scaled_dot_product_attention for MPS does not support dropout."), advice


def layer_drops_out_on_mps(arguments: dict[str, Any]) -> Refusal | None:
    """Return MPS's "does not support dropout" error for an `nn.MultiheadAttention` call that would raise it, or None.

    The layer uses `scaled_dot_product_attention` unless it returns its weights.
    """
    if arguments.get("need_weights", True) or not arguments.get("training", True):
        return None
    return drops_out_on_mps(arguments | {"query": list(tensors_in(arguments))})
