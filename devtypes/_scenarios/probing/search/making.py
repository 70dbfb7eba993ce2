"""Makes the real objects that a plan describes."""

import copy
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from devtypes._core.private_names import BUFFERS, MODULES, PARAMETERS
from devtypes._runtime.base import internals
from devtypes._runtime.tracking.placement import CPU, PlacedBy, Placement, holder, mark
from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.search import names
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.values import CALL, INIT, Path, Plan, Value

_DEEPEST = 7
"""Parts within parts of an argument."""


class MadeUp(Placement):
    """The placement of a tensor that the probe made. No line of the project's decided it."""

    __slots__ = ("maker", "path")

    def __init__(self, device: torch.device, maker: "Maker", path: Path) -> None:
        super().__init__(device, device is not CPU, PlacedBy.CHOSEN)
        self.line = self.caller = None
        self.maker, self.path = maker, path


@dataclass(frozen=True)
class Placing:
    """Where the arguments of a plan go."""

    device: torch.device = CPU
    on_cpu: Collection[Path] = ()
    """The arguments that stay on the CPU, whatever the device."""
    is_bare: bool = False
    """Whether the device's name is given without its index."""
    has_no_gpu: bool = False
    """Whether flags such as `use_cuda` are set as on a machine with no GPU."""


class Maker:
    """Makes the arguments of one plan, and builds the module with them."""

    def __init__(self, candidates: Candidates, plan: Plan, placing: Placing) -> None:
        self._candidates, self._plan, self._placing = candidates, plan, placing
        self.used: dict[Path, Value] = {}
        """The whole plan, with the values that were filled in where it had none."""
        self.tensors: list[torch.Tensor] = []
        self.wants_gradients = False
        """Whether inputs are made as an earlier layer would give them."""

    def place_on(self, device: torch.device) -> None:
        """Make all further arguments on this device."""
        self._placing = replace(self._placing, device=device)

    def build(self) -> nn.Module:
        """Return a new module, built with the plan's constructor arguments."""
        module: nn.Module = self._construct(self._candidates.kind, INIT)
        return module

    def inputs(self) -> tuple[list[Any], dict[str, Any]]:
        """Return new positional and keyword arguments for a call of the module."""
        return self._arguments(CALL, self._candidates.kind, self._candidates.method)

    def field(self, path: Path) -> Any:
        """Return a new object for the argument at a path: the one in the plan, or else its likeliest candidate."""
        if len(path) > _DEEPEST:
            raise AttributeError(path[-1])
        return self._make(path, self._plan.get(path) or self._candidates.options(path)[0])

    def has_unusual_dtype(self, path: Path) -> bool:
        """Return whether an argument was given a dtype other than float32, which a device might refuse."""
        return getattr(self.used.get(path), "dtype", "float32") != "float32"

    def _construct(self, kind: type, path: Path) -> Any:
        args, kwargs = self._arguments(path, kind, "__init__")
        return kind(*args, **kwargs)

    def _arguments(self, path: Path, kind: type, method: str) -> tuple[list[Any], dict[str, Any]]:
        """Return new positional and keyword arguments for a class's method, from the plan's values under `path`."""
        args, kwargs = list[Any](), dict[str, Any]()
        slots = self._candidates.signature(path, kind, method)
        for slot in slots:
            if slot.is_required or (*path, slot.name) in self._plan or self._candidates.forced((*path, slot.name)):
                value = self.field((*path, slot.name))
                if slot.is_positional:
                    args += value if slot.name.startswith("*") else [value]
                else:
                    kwargs[slot.name] = value
        # The user's own keywords, for a `**kwargs`.
        extra = [part for part in values.parts(self._plan, path) if part not in self._candidates.slots]
        return args, kwargs | {part[-1]: self.field(part) for part in extra}

    def _make(self, path: Path, value: Value) -> Any:
        self.used[path] = value
        match value:
            case values.Constant(value=held):
                return copy.deepcopy(held) if isinstance(held, dict | set) else held
            case values.Tensor():
                with internals.unwatched():
                    tensor = _filled(value)
                    if self.wants_gradients and tensor.is_floating_point() and not value.is_numpy:
                        tensor = tensor.requires_grad_().clone()
                return tensor.numpy() if value.is_numpy else self._placed(tensor, path)
            case values.DefaultTensor(tensor):
                with internals.unwatched():
                    tensor = tensor.detach().clone()
                return self._placed(tensor, path)
            case values.Items(items, kind, keys):
                paths = [(*path, str(key)) for key in keys or range(len(items))]
                made = [self._make(at, self._plan.get(at, item)) for at, item in zip(paths, items, strict=True)]
                return kind(zip(keys, made, strict=True) if kind is dict else made)
            case values.Instance(kind):
                made = self._construct(kind, path)
                return made.to(self._placing.device) if path[:1] == CALL and isinstance(made, nn.Module) else made
            case values.Device():
                return self.device(value)
            case values.Record():
                return Record(lambda name: self.field((*path, name)))
        layer = Layer(lambda name: self.field((*path, name)))
        return layer.to(self._placing.device) if path[:1] == CALL else layer

    def device(self, value: values.Device) -> Any:
        """Return the argument that names the device, in the form that a parameter wants."""
        device = self._placing.device
        if self._placing.has_no_gpu:
            for_cpu = {"device": CPU, "name": "cpu", "index": -1, "indices": []}
            return value.switch_for_cpu.value if value.switch_for_cpu else for_cpu[value.form]
        if value.switch is not None:
            return value.switch.value
        name, index = device.type if self._placing.is_bare else str(device), device.index or 0
        return {"device": torch.device(name), "name": name, "index": index, "indices": [index]}[value.form]

    def _placed(self, tensor: torch.Tensor, path: Path) -> torch.Tensor:
        """Tag a new tensor as being on its device, and return it."""
        is_on_cpu = any(path[: len(prefix)] == prefix for prefix in self._placing.on_cpu)
        mark(holder(tensor), MadeUp(CPU if is_on_cpu else self._placing.device, self, path))
        self.tensors.append(tensor)
        return tensor


def _filled(value: values.Tensor) -> torch.Tensor:
    """Return a real tensor of the described shape and dtype."""
    dtype = getattr(torch, value.dtype)
    if value.fill is not None:
        return torch.full(value.shape, value.fill, dtype=dtype)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.rand(value.shape, dtype=dtype)
    # Zeros and ones are labels and indices everywhere. Each row has both.
    return (torch.arange(torch.Size(value.shape).numel()) + 1).remainder(2).reshape(value.shape).to(dtype)


class Record(dict[str, Any]):
    """A stand-in for a configuration or a batch, which makes up each key or attribute when it is first read."""

    def __init__(self, guess: Callable[[str], Any]) -> None:
        vars(self)["_guess"] = guess

    def __missing__(self, key: object) -> Any:
        if not isinstance(key, str):
            raise KeyError(key)
        value = self[key] = self._guess(key)
        return value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: object) -> None:
        self[name] = value

    def __bool__(self) -> bool:
        return True

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or (isinstance(key, str) and names.device_for(key, None) is not None)

    def get(self, key: str, *default: Any) -> Any:
        return self[key] if key in self or not default else default[0]

    def copy(self) -> "Record":
        return self

    def __deepcopy__(self, memo: object) -> "Record":
        return self


class Layer(nn.Module):
    """A stand-in for a module, a function or a layer's class. It returns its first tensor, or else a new layer."""

    expansion = 1

    def __init__(self, guess: Callable[[str], Any]) -> None:
        super().__init__()
        self._guess = guess
        self.weight = nn.Parameter(torch.ones(values.SIZE, values.SIZE))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        tensor = next((value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)), None)
        return Layer(self._guess) if tensor is None else tensor

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or any(name in vars(self)[store] for store in (PARAMETERS, BUFFERS, MODULES)):
            return super().__getattr__(name)
        if name in ("weight", "bias", "reset_parameters"):
            raise AttributeError(name)
        return self._guess(name)
