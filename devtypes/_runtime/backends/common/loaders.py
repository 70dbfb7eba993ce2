"""Patches DataLoaders to record the line that takes each batch, and to limit the number of batches."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.placement import (
    CPU,
    PlacedBy,
    Placement,
    holder,
    mark,
    placement_of,
    put_on_record,
    tensors_in,
)

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_NEXT = f"{internals.LOADER_ITERATOR}.__next__"


def install(patches: Patches) -> None:
    patches.around(_NEXT, _take)
    patches.around("torch.utils.data.DataLoader.__init__", _build)


def limit(patches: Patches, batches: int) -> None:
    """Make every DataLoader stop after `batches` batches, and report a length to match."""

    def take(original: Callable[..., Any], iterator: Any) -> Any:
        if internals.batches_taken(iterator) >= batches:
            raise StopIteration
        return original(iterator)

    patches.around(_NEXT, take)
    for path in ("torch.utils.data.DataLoader.__len__", f"{internals.LOADER_ITERATOR}.__len__"):
        patches.around(path, lambda original, loader: min(original(loader), batches))


def _build(original: Callable[..., None], loader: Any, /, *args: Any, **kwargs: Any) -> None:
    """Run `DataLoader.__init__`, and store on the sampler the calling line, where a generator would be given."""
    original(loader, *args, **kwargs)
    with suppress(AttributeError):  # The sampler may be a list.
        put_on_record(loader.sampler, "built", frames.user_lines()[0])


def _take(original: Callable[..., Any], iterator: Any) -> Any:
    batch = original(iterator)
    if mode.is_on():
        mark_as_batch(batch, internals.dataset_of(iterator))
    return batch


def mark_as_batch(batch: Any, dataset: object) -> None:
    """Record that the user's running line has taken the CPU tensors of `batch` from a loader of `dataset`."""
    for tensor in tensors_in(batch):
        if (made := placement_of(tensor)).device is CPU:
            taken = Placement(CPU, False, PlacedBy.DEFAULT)
            taken.batch, taken.dataset = taken.line, dataset
            # A batch from a worker, or from the thread that pins, has no line of the user's behind it.
            if made.cause is not PlacedBy.UNKNOWN and made.line is not None and frames.is_users(made.line):
                taken.cause, taken.line, taken.caller, taken.via = made.cause, made.line, made.caller, made.via
            mark(holder(tensor), taken)
