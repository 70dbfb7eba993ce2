"""Simulates GPU streams and events. All work is done by the time a call returns, so they only record their state."""

import itertools
import threading
import time
from collections.abc import Callable
from typing import Any

import torch

from devtypes._runtime.base import internals
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import races, requests, waits
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.tracking.placement import is_simulating

_CLASSES = {"cuda": (torch.cuda.Stream, torch.cuda.Event), "mps": (torch.Stream, torch.Event)}
_AnyStream, _AnyEvent = torch.Stream, torch.Event
_numbers = itertools.count(1)


class Streams(threading.local):
    """Creates simulated streams, and tracks the current stream of each GPU in each thread."""

    def __init__(self, gpus: Gpus) -> None:
        self.gpus = gpus
        self._chosen: dict[int, int] = {}

    def new(self, device: Any = None, priority: int = 0, **known: int) -> "Stream":
        if "stream_id" in known:
            return Stream(self, self.gpus.resolve(known["device_index"]), known["stream_id"])
        index = None if device is None else requests.parse(device).index
        return Stream(self, self.gpus.resolve(index), next(_numbers), priority)

    def current(self, index: int | None = None) -> "Stream":
        device = self.gpus.resolve(index)
        return Stream(self, device, self._chosen.get(device.index, 0))

    def choose(self, stream_id: int, device_index: int, device_type: int = 0) -> None:
        self.gpus.exchange(device_index)
        self._chosen[device_index] = stream_id


class Stream:
    """A simulated GPU stream, with the interface of `torch.cuda.Stream`."""

    def __init__(self, streams: Streams, device: torch.device, stream_id: int, priority: int = 0) -> None:
        self._streams = streams
        self._entered: list[tuple[Stream, Stream]] = []
        self.device, self.device_index, self.priority = device, device.index, priority
        self.device_type = streams.gpus.kind.code
        self.stream_id = self.cuda_stream = self.native_handle = stream_id

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Return torch's stream class, so that `isinstance(stream, torch.cuda.Stream)` holds.

        A real subclass would need the driver.
        """
        return _CLASSES[self.device.type][0]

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
        if self.device.type != "cuda":
            return f"torch.Stream device_type={self.device.type}, device_index=0, stream_id={self.stream_id}"
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.stream_id:#x}>"

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.stream_id

    def described(self) -> tuple[int, int, int]:
        return self.stream_id, self.device_index, self.device_type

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
        races.settle()
        return True

    def is_capturing(self) -> bool:
        return False

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3


class Event:
    """A simulated GPU event, with the interface of `torch.cuda.Event`. It measures wall-clock time."""

    def __init__(self, streams: Streams, enable_timing: bool = False, *options: bool, **named: bool) -> None:
        self._streams = streams
        self._is_timed = enable_timing
        self._time: float | None = None
        self.device: torch.device | None = None
        self.cuda_event = self.event_id = 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return _CLASSES[self._streams.gpus.kind.type][1]

    def record(self, stream: Stream | None = None) -> None:
        device = (stream or self._streams.current()).device
        if self.device not in (None, device):
            raise RuntimeError(f"Event device {self.device} does not match recording stream's device {device}.")
        self.device, self._time = device, time.perf_counter()
        self.cuda_event = self.event_id = self.event_id or next(_numbers)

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
        races.settle()
        return True


def _device_generic(real: type, simulated: type, make: Callable[..., Any]) -> type:
    """Build a replacement class for `torch.Stream` or `torch.Event`, which cannot be patched in place."""

    class Meta(type(real)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is not generic:
                return super().__call__(*args, **kwargs)
            request = args[0] if args else kwargs.get("device")
            if not is_simulating() or (request is not None and not requests.is_simulated(requests.parse(request))):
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


def install(patches: Patches, gpus: Gpus) -> Streams:
    streams = Streams(gpus)
    patches.replace("torch.Stream", _device_generic(_AnyStream, Stream, streams.new))
    patches.replace(
        "torch.Event", _device_generic(_AnyEvent, Event, lambda device, **options: Event(streams, **options))
    )
    native: dict[str, Callable[..., Any]] = {
        "_accelerator_getStream": streams.current,
        "_accelerator_setStream": lambda stream: streams.choose(*stream.described()),
    }
    patches.provide(internals.native, native)
    return streams
