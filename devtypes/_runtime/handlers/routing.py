"""Chooses the handler for each torch function, from the function's name and its device rules."""

from types import MethodWrapperType
from typing import Any

import torch

from devtypes._ops import RuleBook
from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.mode import Args, Handler, Kwargs
from devtypes._runtime.device import gpus, limits, races
from devtypes._runtime.events import policy
from devtypes._runtime.handlers import factories, foreign, gradients, host, indexing, moves, overrides, shortcuts
from devtypes._runtime.handlers.general import Operation
from devtypes._runtime.tracking.coverage import Coverage
from devtypes._runtime.tracking.placement import inherit, placement_of, tensors_in

_HANDLERS = moves.HANDLERS | host.HANDLERS | indexing.HANDLERS | gradients.HANDLERS | factories.HANDLERS

_PUBLIC_MODULES = {"torch.functional": "torch"} | internals.PUBLIC_MODULES
_METADATA = internals.METADATA_FUNCTIONS | {
    f"torch.Tensor.{name}"
    for name in (
        *("size", "dim", "numel", "stride", "__len__", "ndimension", "nelement", "element_size", "data_ptr"),
        *("is_contiguous", "is_floating_point", "is_complex", "requires_grad_", "untyped_storage"),
    )
}
"""Frequent calls that have nothing to do with devices."""


def name_of(function: Any) -> str:
    """Return the dotted name under which the stubs list a function. That of a property's setter ends in "="."""
    if isinstance(function, internals.OPERATOR_TYPES):
        return "torch.ops." + internals.operator_name(function).replace("::", ".")
    name = getattr(function, "__name__", "")
    if isinstance(function, MethodWrapperType):
        descriptor = function.__self__
        attribute = getattr(getattr(descriptor, "fget", descriptor), "__name__", "")
        return f"torch.Tensor.{attribute}" + ("" if name == "__get__" else "=")
    if getattr(function, "__qualname__", "").startswith(("Tensor.", "TensorBase.")):
        return f"torch.Tensor.{name}"
    module = getattr(function, "__module__", None) or "torch"
    public = _PUBLIC_MODULES.get(module, module)
    family = public.removeprefix("torch.")
    return f"{public}.{name.removeprefix(f'{family}_').removeprefix(f'_{family}_')}"


def _concerns_placement(function: Any) -> bool:
    name = name_of(function)
    return isinstance(function, MethodWrapperType) or (name in _HANDLERS and name not in indexing.HANDLERS)


def _run_traced(function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Run an operator that traces its function arguments, such as `flex_attention`, unchecked, and place its result."""
    place = next((candidate for candidate in map(placement_of, tensors_in([args, kwargs])) if candidate.on_gpu), None)
    result = function(*args, **kwargs)
    races.settle()
    if place is not None:
        policy.current.say_once(f"{function.name()} runs unchecked: devtypes sees no operation inside it")
        inherit(result, place)
    return result


class Router:
    """Chooses, for each intercepted torch function, the handler that runs its calls and checks their devices."""

    def __init__(self, book: RuleBook, coverage: Coverage | None = None) -> None:
        self._book = book
        self._coverage = coverage

    def handler_for(self, function: Any) -> Handler:
        handler = self._choose(function)
        if gpus.simulated is not None and gpus.simulated.kind.lacked_dtypes and handler is not mode.run_plainly:
            handler = limits.refusing_dtypes(gpus.simulated.kind, handler)
        return handler if self._coverage is None or handler is mode.run_plainly else self._coverage.around(handler)

    def note_constructor(self) -> None:
        if self._coverage is not None:
            self._coverage.note_constructor()

    def _choose(self, function: Any) -> Handler:
        name = name_of(function)
        if name in _HANDLERS:
            return _HANDLERS[name]
        if isinstance(function, internals.HigherOrderOperator):
            return _run_traced
        if name.startswith("torch.ops.aten."):
            name = self._python_name(name.removeprefix("torch.ops.aten."))
        rules = self._book.lookup(name)
        if name in _METADATA or (isinstance(function, MethodWrapperType) and not rules):
            return mode.run_plainly
        if not rules and mode.can_look_inside(function) and not name.startswith("torch.Tensor."):
            return mode.look_inside
        operation = Operation(name, rules, lambda itself: factories.Factory(itself).run)
        if any(map(factories.takes_device, rules)):
            return shortcuts.for_factory(factories.Factory(operation, function in internals.default_device_takers()))
        if operation.short_name in foreign.OPERATORS and name.startswith("torch.Tensor."):
            return foreign.checking_operands(shortcuts.for_operation(operation))
        if operation.short_name == "clone":
            return moves.noting_copies(shortcuts.for_operation(operation))
        return shortcuts.for_operation(operation)

    def offer(self, function: Any, types: tuple[type, ...], args: Args, kwargs: Kwargs) -> Any:
        return overrides.offer(function, types, args, kwargs, _concerns_placement)

    def _python_name(self, operator: str) -> str:
        family, _, rest = operator.partition("_")
        names = [f"torch.{family}.{rest}"] if family in ("linalg", "fft", "special") else []
        # The Python functions of the same name take their arguments in another order.
        if not isinstance(getattr(torch, operator, None), type(name_of)):
            names += [f"torch.{operator}", f"{internals.NATIVE_NN}.{operator}", f"torch.Tensor.{operator}"]
        return next((name for name in names if self._book.lookup(name)), f"torch.ops.aten.{operator}")
