"""Handles the operations that take a `device` argument, such as `torch.zeros` and `torch.zeros_like`."""

from typing import Any

from torch import Tensor

from devtypes._core import codes
from devtypes._ops import Role, Rule
from devtypes._runtime.base.mode import HANDLER_DEPTH, Args, Handler, Kwargs
from devtypes._runtime.device import gpus, randomness, requests, waits
from devtypes._runtime.events import faults, policy
from devtypes._runtime.handlers import host, moves, wording
from devtypes._runtime.handlers.calls import bind
from devtypes._runtime.handlers.general import Operation
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import (
    CPU,
    PlacedBy,
    Placement,
    inherit,
    is_misplaced,
    placement_of,
    quick_placement,
    tensors_in,
)

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_TAKE_DATA = ("tensor", "as_tensor", "asarray", "new_tensor")
_SHARE_DATA = ("as_tensor", "asarray")
"""These return their argument's memory when they can."""
_DEFAULT = PlacedBy.DEFAULT
SIMPLE_KEYWORDS = frozenset({"device", "dtype", "requires_grad", "size", "memory_format"})


def takes_device(rule: Rule) -> bool:
    return any(parameter.role is Role.DEVICE for parameter in rule.parameters)


def create_plain(function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Call a tensor constructor that copies its data, such as `torch.range`, and record the result's device.

    Without a `device` argument, that is the device of the first tensor argument.
    """
    if kwargs.get("device") is not None:
        place = requests.destination(kwargs["device"])
    else:
        place = next((placement_of(tensor).followed() for tensor in tensors_in(args)), None) or requests.default_place()
    result = function(*args, **kwargs | {"device": CPU if place.simulated else place.device})
    inherit(result, place)
    return result


class Factory:
    """Runs calls of one torch function that creates a tensor, and places the result on the requested device."""

    def __init__(self, operation: Operation, takes_default: bool = False) -> None:
        self.operation = operation
        self._takes_default = takes_default
        name = operation.short_name
        self._data = int(name == "new_tensor") if name in _TAKE_DATA else None
        """The position of the argument that holds the new tensor's contents."""
        self._is_sparse = name.startswith("sparse_")
        self._has_other_overloads = not all(map(takes_device, operation.rules))
        """Whether it also has overloads that follow their operands, as `torch.normal` does."""
        self.is_simple = self._data is None and not self._is_sparse and not self._has_other_overloads
        self.is_simple &= not operation.is_special
        self._followed: tuple[int, str] | None = None if operation.rules else (0, "input")
        """The position and name of the tensor whose device is the default."""
        for rule in operation.rules:
            names = [parameter.name for parameter in rule.parameters]
            for parameter in rule.parameters:
                if parameter.role is Role.DEVICE and parameter.default in names:
                    self._followed = names.index(parameter.default), parameter.default
        self.follows = self._followed is not None
        self.is_like = self._followed is not None and self._followed[0] == 0 and not takes_default

    def run(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        if not self.is_simple or policy.current.careful or not SIMPLE_KEYWORDS.issuperset(kwargs):
            return self._run_in_full(function, args, kwargs)
        if type(request := kwargs.get("device")) in requests.DEVICE_TYPES:
            place = requests.destination(request, HANDLER_DEPTH)
            kwargs = kwargs | {"device": CPU} if place.simulated else kwargs
        elif request is None and self.is_like and args and isinstance(args[0], Tensor):
            place = quick_placement(args[0]).followed(HANDLER_DEPTH)
        elif request is None and self._followed is None and requests.has_no_default():
            place = Placement(CPU, False, _DEFAULT, HANDLER_DEPTH)
        else:
            return self._run_in_full(function, args, kwargs)
        try:
            result = function(*args, **kwargs)
        except RuntimeError as error:
            result = self.operation.recover(error, function, args, kwargs, place)
        inherit(result, place)
        return result

    def _run_in_full(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        operation = self.operation
        if self._has_other_overloads and "device" not in kwargs:
            call = bind(operation.rules, args, kwargs)
            if call is None or not takes_device(call.rule):
                return operation.run(function, args, kwargs)
        request = kwargs.get("device")
        if request is not None and not isinstance(request, requests.DEVICE_TYPES):
            return function(*args, **kwargs)  # A tracer's proxy, or a mistake for torch to name.

        place = self._place(request, args, kwargs)
        pinned = self._should_pin(args, kwargs)
        if kwargs:
            kwargs = self._check_keywords(kwargs, place, pinned)
        if gpus.simulated is not None and (place.simulated or request is not None):
            kwargs = kwargs | {"device": CPU if place.simulated else place.device}
        if self._data is not None or self._is_sparse:
            args, kwargs = self._bring_data(args, kwargs, place)
        elif policy.current.careful:
            self._report_numbers_read(args)

        try:
            result = operation.compute(function, args, kwargs, place)
        except RuntimeError as error:
            if (generator := kwargs.get("generator")) is not None:
                randomness.explain(error, generator, FaultOperand("the new tensor", place))
            raise
        if self._data is not None and place.on_gpu and not isinstance(self._data_in(args, kwargs), Tensor):
            result = self._copied_to_gpu(result, place)
        inherit(result, place)
        if pinned:
            host.pin(result)
        return result

    def _should_pin(self, args: Args, kwargs: Kwargs) -> bool:
        """Return whether the simulation must mark the result as pinned, in place of torch pinning it."""
        if gpus.simulated is None or not kwargs.get("pin_memory"):
            return False
        # torch refuses to pin an array or a tensor, with or without a GPU.
        return self._data is None or not hasattr(self._data_in(args, kwargs), "__array__")

    def _report_numbers_read(self, args: Args) -> None:
        """Report a wait for each GPU tensor that is passed as a number, such as a size."""
        for number in tensors_in(args[1:] if self.follows else args):
            waits.read(number, f"{self.operation.short_name}() reads a number")

    def _copied_to_gpu(self, result: Tensor, place: Placement) -> Tensor:
        """Report the copy of a list or array to a GPU, and return a result that shares no memory with it."""
        if place.simulated and self.operation.short_name in _SHARE_DATA:
            result = result.detach().clone().requires_grad_(result.requires_grad)
        waits.copied(CPU, place.device, result)
        return result

    def _place(self, request: Any, args: Args, kwargs: Kwargs) -> Placement:
        if request is not None:
            return requests.destination(request, HANDLER_DEPTH)
        if kwargs and isinstance(out := kwargs.get("out"), Tensor):
            return placement_of(out)
        if self._followed is not None:
            position, name = self._followed
            model = args[position] if position < len(args) else kwargs.get(name)
            if isinstance(model, Tensor):
                default = requests.default_place(self._takes_default) if self._takes_default else None
                is_overridden = default is not None and default.cause is not PlacedBy.DEFAULT
                return default if default and is_overridden else placement_of(model).followed()
        return requests.default_place(self._takes_default)

    def _check_keywords(self, kwargs: Kwargs, place: Placement, pinned: bool) -> Kwargs:
        operand = FaultOperand("the new tensor", place)
        randomness.check(kwargs.get("generator"), operand)
        if isinstance(out := kwargs.get("out"), Tensor):
            target = FaultOperand.of('"out"', out)
            if target.place.device is not place.device and (target.place.simulated or place.simulated):
                faults.fail(wording.different_devices(place.device, target.place.device), [target, operand])
        if pinned and place.simulated:
            faults.fail(
                RuntimeError("Only dense CPU tensors can be pinned"), [operand], "drop pin_memory=True", codes.HOST_ONLY
            )
        return kwargs | {"pin_memory": False} if pinned else kwargs

    def _data_in(self, args: Args, kwargs: Kwargs) -> Any:
        position = self._data or 0
        return args[position] if position < len(args) else kwargs.get("data", kwargs.get("obj"))

    def _bring_data(self, args: Args, kwargs: Kwargs, place: Placement) -> tuple[Args, Kwargs]:
        """Return the arguments of a call such as `torch.as_tensor(x)` with their tensors moved to the requested device.

        Without that move, the result on the CPU might share their memory.
        """

        def brought(value: Any) -> Any:
            if isinstance(value, Tensor):
                if kwargs.get("copy") is False and is_misplaced(value, place):
                    operand = FaultOperand.of("the data", value)
                    error = ValueError(f"can't alias tensor from device '{operand.place.device}' to '{place.device}'.")
                    faults.fail(error, [operand, FaultOperand("the new tensor", place)], "drop copy=False")
                return moves.move(value, place, lambda tensor: tensor.to(CPU if place.simulated else place.device))
            if policy.current.careful and isinstance(value, (list, tuple)):
                for element in tensors_in(value):
                    waits.read(element, "a list of GPU tensors is read element by element")
            return value

        first = self._data or 0
        return (*args[:first], *map(brought, args[first:])), {name: brought(value) for name, value in kwargs.items()}


def check_legacy_device(expected: str, request: Any) -> None:
    """Report a fault if a legacy constructor gets another type of device (tensor_new.cpp check_legacy_ctor_device)."""
    if request is not None and (given := requests.parse(request).type) != expected:
        error = RuntimeError(f"legacy constructor expects device type: {expected} but device type: {given} was passed")
        faults.fail(error, (), "use torch.tensor() or new_tensor(), which take any device")


def _check_legacy_source(source: Tensor, place: Placement) -> None:
    """Report a fault if `x.new(source)` gets a tensor of another device type (tensor_new.cpp legacy_tensor_ctor)."""
    operand = FaultOperand.of("the argument", source)
    if is_misplaced(source, place) and operand.place.device.type != place.device.type:
        error = TypeError(f"expected TensorOptions(device={place.device.type}) (got device={operand.place.device})")
        faults.fail(error, [operand, FaultOperand("the tensor", place)])


def _new(function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Handle `x.new()`, whose result has the device type of `x` whatever its `device` argument says."""
    place = quick_placement(args[0])
    request = kwargs.get("device")
    if len(args) == 2 and isinstance(args[1], Tensor):
        _check_legacy_source(args[1], place)
    if gpus.simulated is not None and isinstance(request, requests.DEVICE_TYPES):
        check_legacy_device(place.device.type, request)
        place, kwargs = requests.destination(request), kwargs | {"device": None}
    result = function(*args, **kwargs)
    inherit(result, place)
    return result


HANDLERS: dict[str, Handler] = {"torch.Tensor.new": _new}
