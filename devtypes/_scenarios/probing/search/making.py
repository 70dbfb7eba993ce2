"""Turns descriptions of made-up arguments into real tensors and objects, and makes the calls with them."""

import copy
import inspect
import itertools
import math
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from devtypes._rules import guesses
from devtypes._runtime.base import internals
from devtypes._runtime.tracking.placement import CPU, PlacedBy, Placement, holder, mark
from devtypes._scenarios import movers
from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.examples.supplied import WHOLE_OBJECT
from devtypes._scenarios.probing.reading.callees import Callee
from devtypes._scenarios.probing.reading.signatures import Slot
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.stand_ins import Batches, Layer, Record
from devtypes._scenarios.probing.values import CALL, INIT, Path, Plan, Value

_DEEPEST = 9
"""Parts within parts of an argument."""
_MOST_YIELDS = 3


class MadeUp(Placement):
    """The placement of a tensor that the probe made. No line of the project's decided it."""

    __slots__ = ("maker", "path")

    def __init__(self, device: torch.device, maker: "Maker", path: Path) -> None:
        super().__init__(device, device is not CPU, PlacedBy.CHOSEN)
        self.line = self.caller = None
        self.maker, self.path = maker, path


@dataclass(frozen=True)
class Placing:
    """The device on which made-up arguments are created, which of them stay on the CPU, and how the device is named."""

    device: torch.device = CPU
    on_cpu: Collection[Path] = ()
    """The arguments that stay on the CPU, whatever the device."""
    loaders_on_cpu: Collection[Path] = ()
    """Those of them that stand for a DataLoader, whose batches the code has to move."""
    is_bare: bool = False
    """Whether the device's name is given without its index."""
    has_no_gpu: bool = False
    """Whether flags such as `use_cuda` are set as on a machine with no GPU."""
    omits_device: bool = False
    """Whether a `device` parameter whose default is None keeps that."""


class Maker:
    """Creates real values for one set of made-up arguments, builds the object with them, and makes the calls."""

    def __init__(self, candidates: Candidates, plan: Plan, placing: Placing) -> None:
        self._candidates, self._plan, self.placing = candidates, dict(plan), placing
        self.used: dict[Path, Value] = {}
        """The whole plan, with the values that were filled in where it had none."""
        self.tensors: list[torch.Tensor] = []
        self.paths: dict[int, tuple[object, Path]] = {}
        """By its id, each object that has been made, with the argument that it is."""
        self._modules: list[nn.Module] = []
        self.on_entry: Callable[[], object] = lambda: None
        """Is called once the arguments of the object's constructor, or of a call, have all been made."""
        self.wants_gradients = False
        """Whether inputs are made as an earlier layer would give them."""

    def build(self) -> Any:
        """Return a new object built with the made-up constructor arguments, or None if the call needs no object."""
        if self._candidates.kind is None:
            return None
        owner = self._construct(self._candidates.kind, INIT)
        if values.DOUBLE in self._plan and isinstance(owner, nn.Module):
            self.used[values.DOUBLE] = self._plan[values.DOUBLE]
            owner.double()
        return owner

    def callee_at(self, root: Path) -> Callee:
        """Return the function whose arguments lie under `root`: the probed one, or one that is called before it."""
        if root == CALL:
            return self._candidates.callee
        earlier = self.used[root] = self._plan[root]
        assert isinstance(earlier, values.Earlier)
        return self._candidates.callee.sibling(earlier.attribute)

    def call(self, owner: Any, root: Path = CALL) -> Any:
        """Create the arguments that are described under `root`, make their call, and return its result."""
        callee = self.callee_at(root)
        self._modules = [owner] if isinstance(owner, nn.Module) else self._modules
        args, kwargs = self._arguments(root, self._candidates.call_signature(root, callee))
        for name in [name for name in kwargs if values.attribute_at((*root, name))]:
            setattr(owner, values.attribute_at((*root, name)), kwargs.pop(name))
        self.on_entry()
        result = callee.call(owner, args, kwargs)
        return list(itertools.islice(result, _MOST_YIELDS)) if inspect.isgenerator(result) else result

    def field(self, path: Path) -> Any:
        """Return a new object for the argument at a path, from its chosen value or else its likeliest candidate."""
        if len(path) > _DEEPEST:
            raise AttributeError(path[-1])
        return self._make(path, self._plan.get(path) or self._candidates.options(path)[0])

    def has_unusual_dtype(self, path: Path) -> bool:
        """Return whether an argument was given a dtype other than float32, which a device might refuse."""
        return getattr(self.used.get(path), "dtype", "float32") != "float32"

    def _construct(self, kind: type, path: Path) -> Any:
        slots = self._candidates.signature(path, kind)
        if WHOLE_OBJECT in self._candidates.supplied(path):
            return self.field((*path, WHOLE_OBJECT))
        args, kwargs = self._arguments(path, slots)
        if path == INIT:
            self.on_entry()
        return kind(*args, **kwargs)

    def _arguments(self, path: Path, slots: list[Slot]) -> tuple[list[Any], dict[str, Any]]:
        """Return new positional and keyword arguments for some parameters, from the values described under `path`."""
        args, kwargs = list[Any](), dict[str, Any]()
        for slot in slots:
            part = (*path, slot.name)
            chosen = self._plan.get(part) or self._candidates.forced(part)
            if (slot.is_required or chosen) and not is_omitted(slot, chosen, self.placing):
                value = self.field(part)
                if slot.is_positional:
                    args += value if slot.name.startswith("*") else [value]
                else:
                    kwargs[slot.name] = value
        # Further keywords, for a `**kwargs`.
        extra = [part[-1] for part in values.parts(self._plan, path)] + self._candidates.supplied(path)
        known = {slot.name for slot in slots}
        return args, kwargs | {name: self.field((*path, name)) for name in extra if name not in known}

    def _make(self, path: Path, value: Value) -> Any:
        if isinstance(value, values.Instance | values.Record | values.Layer) and value.parts:
            value = self._unfolded(path, value)
        self.used[path] = value
        made = self._create(path, value)
        if not isinstance(made, int | None):  # Python shares those.
            self.paths[id(made)] = made, path
        return made

    def _create(self, path: Path, value: Value) -> Any:
        match value:
            case values.Constant(value=held):
                return _fresh(held)
            case values.Tensor():
                with internals.unwatched():
                    tensor = _filled(value)
                    if value.pattern == "weight" and tensor.is_floating_point() and not value.is_numpy:
                        tensor = nn.Parameter(tensor)
                        tensor.grad = self._placed(torch.rand_like(tensor), path)
                    elif self.wants_gradients and tensor.is_floating_point() and not value.is_numpy:
                        tensor = tensor.requires_grad_().clone()
                    if value.is_numpy:
                        return tensor.numpy()
                return self._placed(tensor, path)
            case values.DefaultTensor(tensor):
                return self._given(tensor, path)
            case values.Items(items, kind, keys):
                paths = [(*path, str(key)) for key in keys or range(len(items))]
                made = [self._make(at, self._plan.get(at, item)) for at, item in zip(paths, items, strict=True)]
                if kind is list and path in self.placing.loaders_on_cpu:
                    return Batches(made)
                return kind(zip(keys, made, strict=True) if kind is dict else made)
            case values.Instance(kind):
                return self._moved(self._construct(kind, path), path)
            case values.Optimizer():
                return self._optimizer(path)
            case values.Supplied(callee, parameter):
                assert self._candidates.knowledge.supplier is not None
                return self._given(self._candidates.knowledge.supplier.arguments(callee)[parameter], path)
            case values.File(is_folder):
                folder = self._candidates.knowledge.folder()
                return folder if is_folder else os.path.join(folder, "checkpoint.pt")
            case values.DeviceArgument():
                return self.device(value)
            case values.Layer(gives):
                is_method = isinstance(self.used.get(path[:-1]), values.Layer)
                name = path[-2] if is_method else path[-1]
                is_model = self._candidates.callee.style != "module" and guesses.names_model(name)
                return self._moved(Layer(lambda name: self.field((*path, name)), gives, is_model), path)
        return Record(lambda name: self.field((*path, name)), [part[-1] for part in values.parts(self._plan, path)])

    def _optimizer(self, path: Path) -> torch.optim.Optimizer:
        """Return an optimizer for the modules that have been made so far, or else for a weight of its own."""
        weights = {id(weight): weight for module in self._modules for weight in module.parameters()}
        spare = [] if weights else [self._make((*path, "weight"), values.Tensor((values.SIZE,), pattern="weight"))]
        return torch.optim.SGD([*weights.values(), *spare], lr=0.01)

    def _unfolded(self, path: Path, value: values.Instance | values.Record | values.Layer) -> Value:
        """List a value's parts as separate arguments, which a search can change, and return the value without them."""
        if isinstance(value, values.Instance):
            self._candidates.signature(path, value.kind)
        for name, part in value.parts:
            if self._candidates.accepts((*path, name), part):
                self._plan.setdefault((*path, name), part)
        return replace(value, parts=())

    def device(self, value: values.DeviceArgument) -> Any:
        """Return the argument that names the device, in the form that a parameter wants."""
        return device_argument(value, self.placing)

    def _given(self, value: Any, path: Path) -> Any:
        """Return a user's or a default value on its argument's device. Tensors are copied, and objects are moved."""
        if type(value) in (torch.Tensor, nn.Parameter):
            with internals.unwatched():
                tensor = value.detach().clone()
            return self._placed(tensor, path)
        if type(value) in (list, tuple):
            return type(value)(self._given(item, path) for item in value)
        if type(value) is dict:
            return {key: self._given(item, path) for key, item in value.items()}
        return self._moved(value, path)

    def _moved(self, made: Any, path: Path) -> Any:
        """Return an object after its own `.to()`, if it has one."""
        device = device_at(path, self.placing)
        self._modules += [made] if isinstance(made, nn.Module) else []
        if device.type == "cpu" or not movers.can_be_moved(made):
            return made
        return moved_with_to(made, device)

    def _placed(self, tensor: torch.Tensor, path: Path) -> torch.Tensor:
        """Tag a new tensor as being on its device, and return it."""
        mark(holder(tensor), MadeUp(device_at(path, self.placing), self, path))
        self.tensors.append(tensor)
        return tensor


def moved_with_to(owner: Any, device: torch.device) -> Any:
    """Call an object's `.to()`, and return the moved object, which may be a copy."""
    if isinstance(owner, nn.Module):
        owner.to(device)
        return owner
    try:
        result = owner.to(device)
    except (TypeError, ValueError, AttributeError):  # Its `to` means something else.
        return owner
    return result if isinstance(result, type(owner)) else owner


def device_at(path: Path, placing: Placing) -> torch.device:
    """Return the device of the tensors and the modules of one argument."""
    return CPU if values.is_under(path, placing.on_cpu) else placing.device


def is_omitted(slot: Slot, value: Value | None, placing: Placing) -> bool:
    """Return whether a parameter is a device that is left to its default of None."""
    is_optional = not slot.is_required and slot.default is None
    return placing.omits_device and is_optional and isinstance(value, values.DeviceArgument) and value.switch is None


def device_argument(value: values.DeviceArgument, placing: Placing) -> Any:
    """Return the value to pass for a device parameter, in the form that it wants: a device, name, index or flag."""
    if placing.has_no_gpu:
        for_cpu = {"device": CPU, "name": "cpu", "index": -1, "indices": []}
        return value.switch_for_cpu.value if value.switch_for_cpu else for_cpu[value.form]
    if value.switch is not None:
        return value.switch.value
    name, index = placing.device.type if placing.is_bare else str(placing.device), placing.device.index or 0
    return {"device": torch.device(name), "name": name, "index": index, "indices": [index]}[value.form]


def _fresh(held: Any) -> Any:
    """Return a copy of a constant that a call might change."""
    if not callable(held) and not isinstance(held, int | float | str | None):
        with suppress(Exception):
            return copy.deepcopy(held)
    return held


def _filled(value: values.Tensor) -> torch.Tensor:
    """Return a real tensor of the described shape and dtype."""
    dtype, shape, count = getattr(torch, value.dtype), value.shape, math.prod(value.shape)
    is_real = dtype.is_floating_point or dtype.is_complex
    if value.fill is not None:
        return torch.full(shape, value.fill, device=CPU).to(dtype)
    if value.data and (len(value.data) == count or not is_real):
        numbers = torch.tensor(value.data, device=CPU).repeat(count // len(value.data) + 1)
        return numbers[:count].reshape(shape).to(dtype, copy=True)
    if value.pattern in ("identity", "definite") and len(shape) > 1:
        identity = torch.eye(*shape[-2:], device=CPU).expand(shape)
        return (identity + 0.1 * (value.pattern == "definite")).to(dtype).contiguous()
    if not is_real:
        # Zeros and ones are labels and indices everywhere. Each row has both.
        numbers = (torch.arange(count, device=CPU) + 1).remainder(2).reshape(shape).to(dtype)
    elif value.pattern == "signed":
        numbers = torch.randn(shape, dtype=dtype, device=CPU)
    else:
        low, high = min(value.data, default=0), max(value.data, default=1)
        numbers = torch.rand(shape, dtype=dtype, device=CPU) * (high - low) + low
    if value.pattern == "missing" and is_real and count:
        numbers.view(-1)[count // 2] = math.nan
    if value.pattern == "simplex" and is_real:
        return numbers.softmax(-1)
    return numbers.sort().values if value.pattern == "sorted" else numbers
