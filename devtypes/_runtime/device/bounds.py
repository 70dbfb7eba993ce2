"""Turns the CPU's error for an index that is out of range into the assertion that a CUDA kernel triggers."""

import re
from typing import NoReturn

import torch

from devtypes._runtime.tracking.placement import Placement

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_CudaError: type[RuntimeError] = getattr(torch, "AcceleratorError", RuntimeError)
_FOUND_BY_A_KERNEL = re.compile(r"index out of range in self|(Target|index) -?\d+ is out of bounds")
READ_INDICES = frozenset(
    {"embedding", "index_select", "index_add", "index_add_", "index_copy", "index_copy_", "index_put", "index_put_"}
    | {"nll_loss", "cross_entropy"}
)
"""The functions whose kernel, and not the code that launches it, compares the indices with the size."""


class DeviceSideAssert(_CudaError, IndexError):  # type: ignore[misc, valid-type]
    """The error of a CUDA kernel that meets a bad index.

    It is an IndexError too, so that a test which expects the CPU's error for bad input is not taken for a device bug.
    """


def raise_as_on_gpu(error: IndexError, place: Placement) -> NoReturn:
    """Raise CUDA's "device-side assert triggered" for an out-of-range index on a simulated CUDA GPU, or else `error`.

    Only an index that the kernel itself would find is converted.
    """
    if not place.simulated or place.device.type != "cuda" or not _FOUND_BY_A_KERNEL.search(str(error)):
        raise error
    raise DeviceSideAssert(f"CUDA error: device-side assert triggered ({error})") from None
