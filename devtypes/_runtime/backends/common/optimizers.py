"""Makes torch's optimizers treat simulated devices as they would real ones."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from devtypes._runtime.base import mode
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.events import faults
from devtypes._runtime.handlers import moves
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import is_misplaced, placement_of, tensors_in

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


def install_simulated(patches: Patches) -> None:
    patches.around("torch.optim.Optimizer.add_param_group", _add_parameters)
    patches.around("torch._C._group_tensors_by_device_and_dtype", _group_by_device)


def _add_parameters(original: Callable[..., Any], optimizer: Any, group: Any) -> Any:
    """Add a parameter group, and report any parameter that stopped being a leaf when it was moved to a GPU."""
    given = group.get("params") if isinstance(group, dict) else None
    if isinstance(given, Iterator):
        given = group["params"] = list(given)
    for parameter in tensors_in(given) if mode.is_on() else ():
        if (
            not parameter.retains_grad
            and moves.is_moved_copy(parameter)
            and not optimizer.defaults.get("differentiable")
        ):
            fix = "create it on the device, or move the data first: nn.Parameter(data.to(device))"
            faults.fail(
                ValueError("can't optimize a non-leaf Tensor"),
                [FaultOperand.of("the parameter's copy", parameter)],
                fix,
            )
            parameter.detach_().requires_grad_()
    return original(optimizer, group)


def _group_by_device(original: Callable[..., Any], lists: list[list[Any]], with_indices: bool = False) -> Any:
    """Group an optimizer's tensors by simulated device and dtype, as ForeachUtils.h does for real devices."""
    if not lists or not lists[0] or not mode.is_on():
        return original(lists, with_indices)
    positions: dict[torch.device, list[int]] = {}
    for position, first in enumerate(lists[0]):
        place = placement_of(first)
        positions.setdefault(place.device, []).append(position)
        for other in (tensors[position] for tensors in lists[1:] if tensors):
            if is_misplaced(other, place) and (placement_of(other).simulated or other.numel() != 1):
                error = RuntimeError(
                    "Tensors of the same index must be on the same device and the same dtype except `step` tensors "
                    "that can be CPU and float32/64 notwithstanding"
                )
                fix = "move the model before the optimizer is built or its state is loaded"
                faults.fail(
                    error,
                    [FaultOperand.of("the parameter", first), FaultOperand.of("its state or gradient", other)],
                    fix,
                )
    groups = {}
    for device, chosen in positions.items():
        subsets = [[tensors[position] for position in chosen] if tensors else [] for tensors in lists]
        for (_, dtype), (grouped, indices) in original(subsets, with_indices).items():
            groups[device, dtype] = grouped, [chosen[index] for index in indices]
    return groups
