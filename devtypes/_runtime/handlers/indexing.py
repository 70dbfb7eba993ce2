"""Handles `x[i]` and `x[i] = v` with the device rules of TensorIndexing.h and TensorAdvancedIndexing.cpp."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch import Tensor

from devtypes._core import codes
from devtypes._runtime.base.mode import Args, Handler, Kwargs
from devtypes._runtime.device import bounds, gpus, waits
from devtypes._runtime.events import faults, levels, policy
from devtypes._runtime.handlers import foreign, moves, wording
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import (
    CPU,
    UNSEEN,
    PlacedBy,
    Placement,
    inherit,
    placement_of,
    quick_placement,
    tensors_in,
)

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_BASIC = frozenset({int, slice, bool, type(None), type(...)})
_MASKS = (torch.bool, torch.uint8)
_INDEX_FIX = "move the index with .to(x.device) or .cpu(), or create the indexed tensor on the index's device"


@dataclass
class _Index:
    """The parts of an index that have a device or must be copied to one."""

    tensors: list[Tensor] = field(default_factory=list)
    numbers: list[Tensor] = field(default_factory=list)
    """0-dim tensors and slice bounds, which are read on the CPU."""
    sequences: list[Any] = field(default_factory=list)
    """Lists and NumPy arrays, which become tensors on the indexed tensor's device."""

    @classmethod
    def of(cls, index: Any) -> "_Index":
        found = cls()
        # A short list that holds slices, sequences or tensors counts as a tuple (treatSequenceAsTuple).
        is_spread = isinstance(index, tuple) or (
            isinstance(index, list)
            and len(index) < 32
            and any(isinstance(i, (Tensor, slice, list, tuple)) for i in index)
        )
        for part in index if is_spread else (index,):
            if isinstance(part, Tensor):
                (found.tensors if part.dim() else found.numbers).append(part)
            elif isinstance(part, slice):
                found.numbers += tensors_in((part.start, part.stop, part.step))
            elif isinstance(part, (list, tuple, range)) or (foreign.is_array(part) and part.shape != ()):
                found.sequences.append(part)
                found.numbers += tensors_in(part) if policy.current.careful else ()
        return found

    @property
    def is_advanced(self) -> bool:
        return bool(self.tensors or self.sequences)

    def is_one_mask_on(self, place: Placement) -> bool:
        """Return whether the only advanced index is a boolean mask that is on the device of `place`."""
        if self.sequences or len(self.tensors) != 1:
            return False
        return self.tensors[0].dtype in _MASKS and not _is_elsewhere(self.tensors[0], place)


def _is_basic(index: Any) -> bool:
    return type(index) in _BASIC or (type(index) is tuple and _BASIC.issuperset(map(type, index)))


def _is_elsewhere(tensor: Tensor, place: Placement) -> bool:
    other = placement_of(tensor)
    return other.device is not place.device and UNSEEN not in (other, place)


def _report_transfer(what: str, tensor: Tensor, target: torch.device, advice: str) -> None:
    if levels.is_watched("transfers"):
        operand = FaultOperand.of(what, tensor)
        event = f"{what} is copied from {operand.place.device} to {target}"
        levels.report("transfers", event, advice, waits.size_of(tensor), notes=(operand.origin(),))


def _report_index_copies(index: _Index, place: Placement, fills_by_mask: bool = False) -> None:
    """Report the hidden copies and waits needed to get an index to the indexed tensor's device."""
    stalls = []
    for tensor in index.tensors:
        own, is_mask = placement_of(tensor), tensor.dtype in _MASKS
        if _is_elsewhere(tensor, place):
            _report_transfer("the index", tensor, place.device, "keep the index on that device")
            # A CPU mask's positions go up through pinned memory, without a wait.
            if CPU in (own.device, place.device) and not (is_mask and own.device is CPU):
                stalls.append((f"the index is copied from {own.device} to {place.device}", waits.size_of(tensor)))
        if is_mask and own.on_gpu and not fills_by_mask:
            stalls.append(("indexing with a mask needs the count of its true elements", 0))
    for sequence in index.sequences if place.on_gpu else ():
        event = f"the index is copied from the CPU to {place.device}"
        size = getattr(sequence, "nbytes", 8 * len(sequence))
        if foreign.is_array(sequence):
            levels.report("transfers", event, "keep the index in a tensor on that device", size)
        stalls.append((event, size))
    for number in index.numbers:
        waits.read(number, "a GPU tensor is read as an index")
    if stalls and place.device.type != "meta":
        waits.report(stalls[0][0], sum(size for _, size in stalls))


def _read(function: Any, args: Args, kwargs: Kwargs) -> Any:
    tensor, key = args
    if not isinstance(tensor, Tensor):
        return function(*args)
    place = quick_placement(tensor)
    if policy.current.careful and place.simulated and gpus.simulated is not None:
        gpus.simulated.check_usable()
    if policy.current.careful or not _is_basic(key):
        index = _Index.of(key)
        for indexer in index.tensors:
            if _is_elsewhere(indexer, place) and (own := placement_of(indexer)).device is not CPU:
                operands = [FaultOperand.of("the index", indexer), FaultOperand.of("the indexed tensor", tensor)]
                if not (own.simulated or (place.simulated and own.on_gpu)):
                    return _explaining(function, args, operands, _INDEX_FIX)
                # What the program itself has put on the CPU is meant to be there, and the index must come to it.
                is_meant = place.device is CPU and place.root.cause in (PlacedBy.HOST, PlacedBy.CHOSEN)
                code = codes.HOST_ONLY if is_meant else codes.MISMATCH
                wrong_operand = faults.fail(wording.misplaced_index(place.device), operands, _INDEX_FIX, code)
                place = own if wrong_operand is operands[1] else place
                break
        else:
            _report_index_copies(index, place)
    try:
        result = function(tensor, key)
    except IndexError as error:
        _raise_out_of_range(error, key, place)
    inherit(result, place)
    return result


def _write(function: Any, args: Args, kwargs: Kwargs) -> Any:
    tensor, key, value = args
    if not isinstance(tensor, Tensor):
        return function(*args)
    place = quick_placement(tensor)
    is_elsewhere = isinstance(value, Tensor) and _is_elsewhere(value, place)
    if not is_elsewhere and not policy.current.careful and _is_basic(key):
        return function(*args)

    index = _Index.of(key)
    source = placement_of(value) if is_elsewhere else None
    if source is not None and index.is_advanced and value.numel() != 1:
        return _write_across_devices(function, args, source, place)
    _report_write_copies(args, index, source, place)
    if source is not None and (source.simulated or place.simulated):
        value = moves.with_own_gradient(value)
    try:
        return function(tensor, key, value)
    except IndexError as error:
        _raise_out_of_range(error, key, place)


def _raise_out_of_range(error: IndexError, key: Any, place: Placement) -> NoReturn:
    """Raise the GPU's error for a bad index. Plain integers are checked on the CPU, before any kernel runs."""
    index = _Index.of(key)
    has_integers = bool(index.numbers) or (isinstance(key, tuple) and any(type(part) is int for part in key))
    if has_integers or not index.is_advanced:
        raise error
    bounds.raise_as_on_gpu(error, place)


def _write_across_devices(function: Any, args: Args, source: Placement, place: Placement) -> Any:
    """Report `x[indices] = values` with the values on another device, which torch refuses."""
    tensor, _, value = args
    operands = [FaultOperand.of("the value", value), FaultOperand.of("the indexed tensor", tensor)]
    if (source.simulated or place.simulated) and "meta" not in (source.device.type, place.device.type):
        faults.fail(wording.different_devices(place.device, source.device), operands)
        return function(*args)
    return _explaining(function, args, operands, None)


def _report_write_copies(args: Args, index: _Index, source: Placement | None, place: Placement) -> None:
    """Report the hidden copies and waits of `x[i] = v`. `source` is where `v` is, if that is another device."""
    tensor, key, value = args
    # A Python number becomes a CPU scalar first.
    is_cpu_scalar = not isinstance(value, Tensor) or (placement_of(value).device is CPU and value.dim() == 0)
    is_from_cpu = is_cpu_scalar or (source is not None and source.device is CPU)
    fills_by_mask = is_from_cpu and index.is_one_mask_on(place)
    _report_index_copies(index, place, fills_by_mask)
    if source is not None and not is_cpu_scalar:
        _report_transfer("the assigned value", value, place.device, "create it on that device, or move it with .to()")
        if not fills_by_mask:
            waits.copied(source.device, place.device, value)
    elif is_cpu_scalar and place.on_gpu and policy.current.careful and not fills_by_mask:
        # copy_to fills a slice with a kernel, but copies into a single element.
        is_copied = index.is_advanced or tensor.detach()[key].dim() == 0
        if is_copied:
            waits.report(f"a number is copied from the CPU to {place.device}", tensor.element_size())


def _explaining(function: Any, args: Args, operands: list[FaultOperand], fix: str | None) -> Any:
    """Run a call on real devices, and add the tensors' origins to the error that torch raises."""
    try:
        return function(*args)
    except RuntimeError as error:
        faults.explain(error, operands, fix)
        raise


HANDLERS: dict[str, Handler] = {"torch.Tensor.__getitem__": _read, "torch.Tensor.__setitem__": _write}
