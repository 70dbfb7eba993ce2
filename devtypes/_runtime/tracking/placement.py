"""Records the device of each tensor, and the line that decided it.

The record is an attribute of the tensor's storage, so views, `.data` and `Parameter` share it by themselves.
"""

import enum
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import torch
from torch import Tensor
from torch.nn import Parameter

from devtypes._runtime.base import internals
from devtypes._runtime.tracking import frames

CPU = torch.device("cpu")


class PlacedBy(enum.Enum):
    """How a tensor came to be on its device."""

    DEFAULT = enum.auto()
    """It was made with no device given."""
    CHOSEN = enum.auto()
    """It was made on, or moved to, a device that was passed in."""
    CURRENT_GPU = enum.auto()
    """`.cuda()`, "cuda" or a CUDA type put it on whichever GPU was current."""
    HOST = enum.auto()
    """`.cpu()` or a CPU type put it on the CPU."""
    LOADED = enum.auto()
    GIVEN = enum.auto()
    """A test has passed it to the project, so it is wherever the project's user likes."""
    UNKNOWN = enum.auto()
    """The watcher did not see it made; the line is that of its first use."""


_UNKNOWN, _CURRENT_GPU = PlacedBy.UNKNOWN, PlacedBy.CURRENT_GPU


class Tracker:
    """Holds one run's global state for tracking tensors' devices. Each tensor's own record is on its storage."""

    __slots__ = (
        "asked",
        "charge",
        "faults",
        "handles",
        "is_simulating",
        "key",
        "on_cpu_operation",
        "survey",
        "temporary",
    )

    def __init__(self) -> None:
        self.faults = 0
        """How many device errors the run has gone on past."""
        self.survey: Callable[[Placement], None] | None = None
        """The function to call, while findings are recorded, for each placement that a finding might blame."""
        self.on_cpu_operation: Callable[[Any, Any], None] | None = None
        """The function to call, while lines are counted, with the frame and the arguments of each CPU operation."""
        self.temporary: WeakSet[Placement] | None = None
        """The placements on a simulated GPU, while those last for one call only."""
        self.forget()

    def forget(self) -> None:
        """Discard the recorded device of every tensor, and reset the rest of the simulation's tracking state."""
        self.key = sys.intern(f"_devtypes_{os.urandom(4).hex()}")
        """The attribute that holds a storage's placement. Changing it forgets every placement at once."""
        self.asked: dict[int, Placement] = {}
        """For each device object that `.device` has returned, by its id, the last tensor to be asked."""
        self.handles: WeakValueDictionary[int, Placement] = WeakValueDictionary()
        """The placements that have a `handle` of their own, by its id."""
        self.is_simulating = False
        self.charge: Callable[[object, torch.device], None] | None = None
        """The function to call for each storage that may have come to a simulated GPU, grown there, or left it."""


_tracker = Tracker()


def use(tracker: Tracker) -> None:
    """Set the global object that holds the current run's state for tracking tensors' devices."""
    global _tracker
    _tracker = tracker


def tracker() -> Tracker:
    """Return the global object that holds the current run's state for tracking tensors' devices."""
    return _tracker


class Placement:
    """The record of which device a tensor is on and which source line put it there. Results share their inputs'."""

    __slots__ = (
        "__weakref__",
        "batch",
        "caller",
        "callers",
        "cause",
        "copied",
        "dataset",
        "device",
        "dropped",
        "handle",
        "leader",
        "left_by",
        "line",
        "reduced",
        "simulated",
        "stale",
        "via",
    )

    def __init__(self, device: torch.device, simulated: bool, cause: PlacedBy, skipped: int = 0) -> None:
        self.device = device
        """One object for each device, so that identity compares them."""
        self.simulated = simulated
        self.cause = cause
        self.line, self.caller = frames.user_lines(skipped)
        self.callers: tuple[frames.Line, ...] = ()
        """If the line's function takes a device: the calls that led to it, up to the first in one that takes none."""
        self.via: frames.Line | None = None
        """The line that made this tensor after the pattern of another, as `zeros_like` does."""
        self.reduced: frames.Line | None = None
        """The line that made this loss or statistic, which is where it would best be taken to the CPU."""
        self.handle = device
        """What `.device` answers: an equal object, which may tell this placement from others on its device."""
        self.leader: Placement | None = None
        """The placement of the tensor whose `.device` chose this one."""
        self.batch: frames.Line | None = None
        """The line that took this tensor from a DataLoader."""
        self.dataset: object = None
        """That loader's dataset."""
        self.dropped: Placement | None = None
        """The target of a move whose result was thrown away."""
        self.copied: frames.Line | None = None
        """The line that cloned this CPU tensor from another."""
        self.left_by: Placement | None = None
        """The target of a module's move, which has left behind any copy of its tensor."""
        self.stale: tuple[type, str] | None = None
        """The class and the attribute that kept this tensor where it was when their object was moved."""
        if _tracker.survey is not None and (not simulated or cause is _CURRENT_GPU):
            _tracker.survey(self)
        if _tracker.temporary is not None and simulated:
            _tracker.temporary.add(self)

    @property
    def root(self) -> "Placement":
        """Return the device record of `x` for a tensor made with `device=x.device` or the like, or else this record."""
        return self.leader or self

    @property
    def on_gpu(self) -> bool:
        """Return whether the device is a GPU, simulated or real."""
        return self.simulated or self.device.type not in ("cpu", "meta")

    def followed(self, skipped: int = 0) -> "Placement":
        """Return a device record for a new tensor that takes its device from this one, as in `torch.zeros_like(x)`."""
        copy = Placement(self.device, self.simulated, self.cause, skipped + 1)
        copy.via, copy.line, copy.caller = copy.line, self.line, self.caller
        copy.leader = self.root
        return copy

    def after_cloning(self) -> "Placement":
        """Return a copy of this device record for the result of `clone()`, which notes the line that cloned it."""
        copy = self.followed()
        copy.copied, copy.via, copy.dropped = copy.via, self.via, self.dropped
        return copy

    def after_reduction(self, skipped: int = 0) -> "Placement":
        """Return a copy of this device record for a loss or other reduction, noting the line that computed it."""
        copy = Placement(self.device, self.simulated, self.cause, skipped + 1)
        copy.reduced, copy.line, copy.caller, copy.via = copy.line, self.line, self.caller, self.via
        copy.leader = self.root
        return copy


UNSEEN = Placement(torch.device("cpu"), False, PlacedBy.UNKNOWN)
"""The placement of a tensor that the autograd engine made out of sight. It may be anywhere, so it is never at fault."""
MIXED = Placement(torch.device("cpu"), False, PlacedBy.UNKNOWN)
"""The answer of `common_placement` for operands that are not plainly on one device."""
UNSEEN.line = UNSEEN.caller = None

_real_devices = {CPU: CPU}
INERT = frozenset({int, float, bool, str, type(None), torch.dtype, torch.Size})


def real(device: torch.device) -> torch.device:
    """Return the canonical object for a device that is not simulated, so that devices can be compared with `is`."""
    return _real_devices.get(device) or _real_devices.setdefault(device, CPU if device.type == "cpu" else device)


def holder(tensor: Tensor) -> object:
    """Return the object on which a tensor's device is recorded, which is usually its storage."""
    with internals.unwatched():
        while internals.is_transform_wrapper(tensor):
            tensor = internals.unwrap_transform(tensor)
        if (inner := _wrapped_by(tensor)) is not None:
            return holder(inner)
        try:
            if tensor.layout is torch.strided:
                return tensor.untyped_storage()
            if type(tensor) in (Tensor, Parameter):
                with internals.without_transforms():
                    return internals.sparse_values(tensor).untyped_storage()
        except RuntimeError:
            pass
        return tensor


def _wrapped_by(tensor: Any) -> Tensor | None:
    """Return the tensor that holds the data of a wrapper such as DTensor, or None for any other tensor."""
    if not hasattr(type(tensor), "__tensor_flatten__"):
        return None
    try:
        parts = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
    except AttributeError:
        return None  # Its constructor is still running.
    return next((part for part in parts if isinstance(part, Tensor)), None)


def parts_of(tensor: Tensor) -> Iterator[Tensor]:
    """Yield the inner tensors of a tensor subclass that defines `__torch_dispatch__`, such as DTensor."""
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        for part in tensors_in(vars(tensor)):
            if part is not tensor:
                yield part


def on_record(storage: object, fact: str = "") -> Any:
    """Return the device record that this run has stored on a tensor storage or a generator, or None.

    With `fact`, such as "pinned", return the value that was stored under that name instead.
    """
    return getattr(storage, _tracker.key + fact, None)


def put_on_record(storage: object, fact: str, value: object) -> None:
    """Store `value` on a tensor storage or a generator under the name `fact`, such as "pinned", for this run only."""
    setattr(storage, _tracker.key + fact, value)


@contextmanager
def temporary_placements() -> Iterator[None]:
    """Make the tensors that are put on a simulated GPU during this block count as CPU tensors once it ends."""
    temporary = _tracker.temporary = WeakSet()
    try:
        yield
    finally:
        _tracker.temporary = None
        _tracker.asked.clear()
        for place in temporary:
            place.device = place.handle = CPU
            place.simulated, place.cause, place.leader, place.reduced = False, PlacedBy.GIVEN, None, None
            place.stale = None


def is_simulating() -> bool:
    """Return whether GPUs are being simulated."""
    return _tracker.is_simulating


def charge_to(ledger: Callable[[object, torch.device], None]) -> None:
    """Have `ledger` called for each storage whose use of a simulated GPU's memory may have changed."""
    _tracker.charge = ledger


def hand_out(place: Placement) -> torch.device:
    """Return the device object for `tensor.device`, and remember it so that `device=x.device` can be traced to `x`."""
    if _tracker.survey is not None and (place.device is CPU or place.root.cause is _CURRENT_GPU):
        if place.handle is place.device:
            with internals.unwatched():
                place.handle = torch.device(place.device.type, place.device.index)
            _tracker.handles[id(place.handle)] = place
    elif place.cause is _UNKNOWN:
        _tracker.asked.pop(id(place.device), None)
    else:
        _tracker.asked[id(place.device)] = place
    return place.handle


def last_asked(device: object) -> Placement | None:
    """Return the device record of the last tensor whose `.device` returned this very object, or None."""
    return _tracker.asked.get(id(device))


def owner_of_handle(device: object) -> Placement | None:
    """Return the device record for which `tensor.device` created this very object, or None if it is a shared object."""
    return None if _tracker.survey is None else _tracker.handles.get(id(device))


def recorded(tensor: Tensor) -> Placement | None:
    """Return the record of which device a tensor is on, or None if it has none. No record is created."""
    found: Placement | None = getattr(holder(tensor), _tracker.key, None)
    return None if found is UNSEEN else found


def first_gpu(values: Any) -> Placement | None:
    """Return the device record of the first tensor in `values` that is known to be on a GPU, or None."""
    return next((place for place in map(recorded, tensors_in(values)) if place and place.on_gpu), None)


def placement_of(tensor: Tensor) -> Placement:
    """Return the record of which device a tensor is on. A tensor with none yet is recorded as on its real device."""
    storage = holder(tensor)
    found: Placement | None = getattr(storage, _tracker.key, None)
    if found is None:
        if _tracker.is_simulating and internals.is_in_backward():
            return UNSEEN
        with internals.unwatched():
            found = Placement(real(tensor.device), False, PlacedBy.UNKNOWN)
        setattr(storage, _tracker.key, found)
    return found


def is_misplaced(value: Any, place: Placement | None) -> bool:
    """Return whether `value` is a tensor on another device than `place`, where either device is a simulated GPU."""
    known = recorded(value) if isinstance(value, Tensor) else None
    if known is None or place is None or place is UNSEEN:
        return False
    return known.device is not place.device and (known.simulated or place.simulated)


def quick_placement(tensor: Tensor) -> Placement:
    """Return the record of which device a tensor is on, as `placement_of` does but faster.

    Call it only inside an intercepted torch call: elsewhere its own torch call would be intercepted.
    """
    if type(tensor) is Tensor or type(tensor) is Parameter:
        try:
            return getattr(tensor.untyped_storage(), _tracker.key)  # type: ignore[no-any-return]
        except (AttributeError, RuntimeError):
            pass
    return placement_of(tensor)


def quick_holder(tensor: Tensor) -> object:
    """Return the object, usually the storage, on which a tensor's device is recorded, as `holder` does but faster.

    Call it only inside an intercepted torch call.
    """
    if type(tensor) is Tensor or type(tensor) is Parameter:
        try:
            return tensor.untyped_storage()
        except RuntimeError:
            pass
    return holder(tensor)


def common_placement(values: Iterable[Any]) -> Placement | None:
    """Return the device record of the first tensor in `values`, MIXED if their devices differ, or else None."""
    found = None
    for value in values:
        kind = type(value)
        if kind is Tensor or kind is Parameter:
            try:
                place = getattr(value.untyped_storage(), _tracker.key)
            except (AttributeError, RuntimeError):
                place = placement_of(value)
        elif kind in INERT:
            continue
        elif isinstance(value, (tuple, list)):
            if (place := common_placement(value)) is None:
                continue
        elif isinstance(value, Tensor):
            place = placement_of(value)
        elif isinstance(value, internals.Generator):
            return MIXED
        else:
            continue
        if found is None:
            found = place
        elif place.device is not found.device:
            return MIXED
    return found


def mark(storage: object, place: Placement) -> None:
    """Record that a tensor's storage (or a generator) is on the device of `place`, and update the GPU memory count."""
    setattr(storage, _tracker.key, place)
    if _tracker.charge is not None:
        _tracker.charge(storage, place.device)


def inherit(result: Any, place: Placement) -> None:
    """Record the new tensors in an operation's result as being on the device of `place`. Views keep their own."""
    if type(result) is Tensor:
        try:
            storage: object = result.untyped_storage()
        except RuntimeError:
            storage = holder(result)
    elif isinstance(result, Tensor):
        inherit(list(parts_of(result)), place)
        storage = holder(result)
    else:
        if isinstance(result, (tuple, list)) and type(result) is not torch.Size:
            for part in result:
                inherit(part, place)
        return
    if not hasattr(storage, _tracker.key):
        setattr(storage, _tracker.key, place)
    if _tracker.charge is not None and (own := getattr(storage, _tracker.key)).simulated:
        _tracker.charge(storage, own.device)  # Also one that is not new, since `out=` may have resized it.


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Yield a tensor, or the tensors in nested lists, tuples and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (tuple, list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) not in INERT:
                yield from tensors_in(item)


def describe(tensor: object) -> str | None:
    """Return the line that decided a tensor's device, as "file.py:12", if the run saw it."""
    place = recorded(tensor) if isinstance(tensor, Tensor) else None
    if place is None or place.line is None or place.cause is PlacedBy.UNKNOWN:
        return None
    return frames.name_of(place.line)
