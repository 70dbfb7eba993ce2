"""Streams and events. All work is done by the time a call returns, so they only keep the books."""

import itertools
import threading
import time
from collections.abc import Callable
from typing import Any

import torch

from devtypes._runtime.base import internals
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import requests, waits
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.tracking.placement import is_simulating, placement_of

_CUDA = 1
"""c10's number for the device type."""
_CudaStream, _CudaEvent, _AnyStream, _AnyEvent = torch.cuda.Stream, torch.cuda.Event, torch.Stream, torch.Event


class _Streams(threading.local):
    """The current stream of each GPU, in each thread."""

    def __init__(self, gpus: Gpus) -> None:
        self.gpus = gpus
        self._chosen: dict[int, int] = {}

    def current(self, index: int | None = None) -> "Stream":
        device = self.gpus.resolve(index)
        return Stream(self, device, self._chosen.get(device.index, 0))

    def choose(self, stream_id: int, device_index: int, device_type: int = _CUDA) -> None:
        self.gpus.exchange(device_index)
        self._chosen[device_index] = stream_id


class Stream:
    device_type = _CUDA

    def __init__(self, streams: _Streams, device: torch.device, stream_id: int, priority: int = 0) -> None:
        self._streams = streams
        self._entered: list[tuple[Stream, Stream]] = []
        self.device, self.device_index, self.priority = device, device.index, priority
        self.stream_id = self.cuda_stream = self.native_handle = stream_id

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Passes `isinstance(stream, torch.cuda.Stream)`; a real subclass would need the driver."""
        return _CudaStream

    def __enter__(self) -> "Stream":
        self._entered.append((self._streams.current(self.device_index), self._streams.current()))
        self._streams.choose(self.stream_id, self.device_index)
        return self

    def __exit__(self, *exception: object) -> None:
        for stream in self._entered.pop():
            self._streams.choose(stream.stream_id, stream.device_index)

    def __eq__(self, other: object) -> bool:
        return type(other) is Stream and (self.device, self.stream_id) == (other.device, other.stream_id)

    def __hash__(self) -> int:
        return hash((self.device, self.stream_id))

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.stream_id:#x}>"

    def synchronize(self) -> None:
        waits.report("a stream's synchronize() is called")

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event(self._streams)
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        pass

    def wait_stream(self, stream: "Stream") -> None:
        pass

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3


class Event:
    def __init__(self, streams: _Streams, enable_timing: bool = False, *options: bool, **named: bool) -> None:
        self._streams = streams
        self._is_timed = enable_timing
        self._time: float | None = None
        self.device: torch.device | None = None
        self.cuda_event = self.event_id = 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return _CudaEvent

    def record(self, stream: Stream | None = None) -> None:
        device = (stream or self._streams.current()).device
        if self.device not in (None, device):
            raise RuntimeError(f"Event device {self.device} does not match recording stream's device {device}.")
        self.device, self._time = device, time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._time is None or end_event._time is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return 1000 * (end_event._time - self._time)

    def synchronize(self) -> None:
        waits.report("an event's synchronize() is called", seen_by_debug_mode=False)

    def wait(self, stream: Stream | None = None) -> None:
        pass

    def query(self) -> bool:
        return True


def _device_generic(real: type, simulated: type, make: Callable[..., Any]) -> type:
    """A stand-in for `torch.Stream` or `torch.Event`, which cannot be patched in place."""

    class Meta(type(real)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is not generic:
                return super().__call__(*args, **kwargs)
            request = args[0] if args else kwargs.get("device")
            if not is_simulating() or (request is not None and requests.parse(request).type != "cuda"):
                return real(*args, **kwargs)
            return make(request, *args[1:], **{name: value for name, value in kwargs.items() if name != "device"})

        def __instancecheck__(cls, value: object) -> bool:
            if cls is not generic:
                return bool(super().__instancecheck__(value))
            return type(value) is simulated or isinstance(value, real)

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, real) if cls is generic else bool(super().__subclasscheck__(other))

    generic: type = Meta(real.__name__, (real,), {"__module__": "torch"})
    return generic


def _record_stream(original: Callable[..., None], tensor: torch.Tensor, stream: Any) -> None:
    if not placement_of(tensor).simulated:
        raise NotImplementedError("Could not run 'aten::record_stream' with arguments from the 'CPU' backend.")


def install(patches: Patches, gpus: Gpus) -> None:
    streams, numbers = _Streams(gpus), itertools.count(1)

    def new_stream(device: Any = None, priority: int = 0, **known: int) -> Stream:
        if "stream_id" in known:
            return Stream(streams, gpus.resolve(known["device_index"]), known["stream_id"])
        index = None if device is None else requests.parse(device).index
        return Stream(streams, gpus.resolve(index), next(numbers), priority)

    def describe(stream: Stream) -> tuple[int, int, int]:
        return stream.stream_id, stream.device_index, _CUDA

    patches.around("torch.cuda.Stream.__new__", lambda original, cls, *args, **kwargs: new_stream(*args, **kwargs))
    patches.around("torch.cuda.Event.__new__", lambda original, cls, *args, **kwargs: Event(streams, *args, **kwargs))
    patches.replace("torch.Stream", _device_generic(_AnyStream, Stream, new_stream))
    patches.replace(
        "torch.Event", _device_generic(_AnyEvent, Event, lambda device, **options: Event(streams, **options))
    )
    native: dict[str, Callable[..., Any]] = {
        "_cuda_getCurrentStream": lambda index: describe(streams.current(index)),
        "_cuda_getCurrentRawStream": lambda index: streams.current(index).stream_id,
        "_cuda_getDefaultStream": lambda index: (0, gpus.resolve(index).index, _CUDA),
        "_cuda_setStream": streams.choose,
        "_accelerator_getStream": streams.current,
        "_accelerator_setStream": lambda stream: streams.choose(*describe(stream)),
    }
    patches.provide(internals.native, native)
    patches.around("torch.Tensor.record_stream", _record_stream)
    patches.replace("torch.nn.parallel._functions._streams", None)
