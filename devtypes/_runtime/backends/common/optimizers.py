"""Makes torch's optimizers meet simulated devices as they would real ones."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from devtypes._runtime.base import mode
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.events import faults
from devtypes._runtime.handlers import moves
from devtypes._runtime.tracking.parties import Party
from devtypes._runtime.tracking.placement import is_misplaced, placement_of, tensors_in

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


def install_simulated(patches: Patches) -> None:
    patches.around("torch.optim.Optimizer.add_param_group", _add_parameters)
    patches.around("torch._C._group_tensors_by_device_and_dtype", _group_by_device)


def _add_parameters(original: Callable[..., Any], optimizer: Any, group: Any) -> Any:
    """Explain a parameter that stopped being a leaf when it was moved, which happens on a GPU only."""
    given = group.get("params") if isinstance(group, dict) else None
    if isinstance(given, Iterator):
        given = group["params"] = list(given)
    for each in tensors_in(given) if mode.is_on() else ():
        if not each.retains_grad and moves.is_moved_copy(each) and not optimizer.defaults.get("differentiable"):
            fix = "create it on the device, or move the data first: nn.Parameter(data.to(device))"
            faults.fail(ValueError("can't optimize a non-leaf Tensor"), [Party.of("the parameter's copy", each)], fix)
            each.detach_().requires_grad_()
    return original(optimizer, group)


def _group_by_device(original: Callable[..., Any], lists: list[list[Any]], with_indices: bool = False) -> Any:
    """Redo by simulated device the grouping that the optimizers ask of ForeachUtils.h."""
    if not lists or not lists[0] or not mode.is_on():
        return original(lists, with_indices)
    positions: dict[torch.device, list[int]] = {}
    for position, first in enumerate(lists[0]):
        place = placement_of(first)
        positions.setdefault(place.device, []).append(position)
        for other in (each[position] for each in lists[1:] if each):
            if is_misplaced(other, place) and (placement_of(other).simulated or other.numel() != 1):
                error = RuntimeError(
                    "Tensors of the same index must be on the same device and the same dtype except `step` tensors "
                    "that can be CPU and float32/64 notwithstanding"
                )
                fix = "move the model before the optimizer is built or its state is loaded"
                faults.fail(error, [Party.of("the parameter", first), Party.of("its state or gradient", other)], fix)
    groups = {}
    for device, chosen in positions.items():
        subsets = [[each[position] for position in chosen] if each else [] for each in lists]
        for (_, dtype), (grouped, indices) in original(subsets, with_indices).items():
            groups[device, dtype] = grouped, [chosen[index] for index in indices]
    return groups
