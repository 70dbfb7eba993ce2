"""What torch's own tests claim of each entry of `op_db`, on CUDA and on MPS."""

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import devtypes

NOT_REFUSALS = {
    "bincount": "the CPU's result is float64 when there are weights, so the two cannot be compared",
    "nn.functional.conv_transpose2d.bfloat16": "nothing in the macOS build refuses it, so it is a matter of precision",
    "rounddecimals_0": "MPS may give another answer without refusing",
}
"""Rows of common_mps.py's list of what is unimplemented, which do not show that MPS raises."""


@dataclass
class Claims:
    info: Any
    on_cpu: set[torch.dtype]
    passing: dict[str, set[torch.dtype]]
    """By device, the dtypes that work."""
    refused: dict[str, set[torch.dtype]]
    """By device, the dtypes that work on the CPU and raise there."""
    passing_backward: dict[str, bool]
    is_unimplemented_on_mps: bool
    """Whether some sample fails there even in float32."""


def name_of_dtype(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _mps_lists() -> dict[str, dict[str, set[torch.dtype] | None]]:
    """The lists are local to functions that exist only on a Mac, so they are read and not imported."""
    tree = ast.parse((Path(torch.__file__).parent / "testing/_internal/common_mps.py").read_text())
    lists: dict[str, dict[str, set[torch.dtype] | None]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Dict | ast.Set):
            name = ast.unparse(node.target if isinstance(node, ast.AnnAssign) else node.targets[0])
            keys = node.value.keys if isinstance(node.value, ast.Dict) else node.value.elts
            values = node.value.values if isinstance(node.value, ast.Dict) else [None] * len(keys)
            rows = {
                key.value: {getattr(torch, each.attr) for each in value.elts} if isinstance(value, ast.List) else None
                for key, value in zip(keys, values, strict=True)
            }
            lists[name] = rows | lists.get(name, {})
    return lists


def is_checked(info: Any, test: str, device: str) -> bool:
    """Whether torch's own test of the claim runs there and passes."""
    marks = (each for each in info.decorators if getattr(each, "test_name", None) == test)
    return not any(each.device_type in (None, device) and each.active_if for each in marks)


def load_claims() -> dict[str, Claims]:
    with devtypes.simulate():  # op_db asks the GPU for its compute capability.
        from torch.testing._internal.common_methods_invocations import op_db
    lists = _mps_lists()
    return {info.full_name: _claims(info, lists) for info in op_db}


def _claims(info: Any, lists: dict[str, dict[str, set[torch.dtype] | None]]) -> Claims:
    key = info.name + info.variant_test_name
    on_cpu, on_cuda, on_mps = (set(info.supported_dtypes(each)) for each in ("cpu", "cuda", "mps"))
    usual = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
    usual |= {torch.float16, torch.bfloat16, torch.float32, torch.complex64}  # Those that test_mps.py tries.

    def listed(*titles: str) -> set[torch.dtype]:
        return set().union(*(lists[title][key] or usual for title in titles if key in lists[title]))

    unimplemented = listed("UNIMPLEMENTED_XFAILLIST")
    is_unimplemented = torch.float32 in unimplemented
    doubtful = (
        unimplemented
        | listed("SKIPLIST")
        | {torch.complex64} - (usual if key in lists["SUPPORTED_COMPLEX_OPS"] else set())
    )
    raising = {each for each in unimplemented if not {key, f"{key}.{name_of_dtype(each)}"} & NOT_REFUSALS.keys()}
    return Claims(
        info,
        on_cpu,
        passing={"cuda": on_cuda, "mps": on_mps & on_cpu & usual - doubtful},
        refused={
            "cuda": on_cpu - on_cuda if is_checked(info, "test_dtypes", "cuda") else set(),
            "mps": on_cpu & usual & ((usual - on_mps) | (set() if is_unimplemented else raising)),
        },
        passing_backward={
            "cuda": bool(on_cuda),
            "mps": torch.float32 not in doubtful | listed("XFAILLIST_GRAD", "SKIPLIST_GRAD"),
        },
        is_unimplemented_on_mps=is_unimplemented,
    )
