"""Runs the full checks around a function's calls, whenever its generated wrapper cannot settle a call inline."""

import inspect
import types
import warnings
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from devtypes._calls import streams
from devtypes._core.errors import AnnotationError
from devtypes._core.tags import DeviceTag
from devtypes._diagnostics.emit import emit
from devtypes._frameworks import lookup
from devtypes._frameworks.torch_internals import run_while_compiling
from devtypes._frameworks.tracing import is_compiling, not_for_autograph
from devtypes._hints.bindings import Bindings
from devtypes._hints.contract import Contract, Definition
from devtypes._hints.nodes import Node
from devtypes._hints.reader import NotYet
from devtypes._hints.shapes import Axes, has_known_shape, remember
from devtypes._hints.violation_event import ViolationEvent
from devtypes._hints.violations import Use, Violation
from devtypes._source.inheritance import defining_class

_MAX_CACHED_SHAPES = 512

_by_id: weakref.WeakValueDictionary[int, "CallCheck"] = weakref.WeakValueDictionary()


class CallCheck:
    """Checks the arguments and result of each call of one function against its annotations.

    Annotations that hold strings are read at the first call. So are those of a method whose class may add to them.
    """

    contract: Contract
    binder: Callable[..., tuple[Any, ...]]
    """A function with the same parameters that returns their values.

    Only a function beneath another decorator has one.
    """

    def __init__(self, definition: Definition, guard: DeviceTag | None, demand_guard: bool, enforce: bool) -> None:
        self.guard, self.enforce, self._demand_guard = guard, enforce, demand_guard
        self.signature = definition.signature
        self.passed_shapes: dict[tuple[Any, ...], Axes] = {}
        """The shapes and dtypes that have passed, under the keys that the wrapper makes."""
        self.on_ready: Callable[[], None] | None = None
        self._definition: Definition | None = definition
        self._id = id(self)
        _by_id[self._id] = self
        try:
            self._read(evaluate_strings=False)
        except NotYet:
            fields = [hint for hint, _ in definition.overrides.values()]
            definition.scope.capture(definition.name, f"{definition.signature} {fields}")

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, after reading the annotations, since their scope cannot be pickled.

        cloudpickle gets here when it copies a local function with its closure.
        """
        self._read()
        return vars(self) | {"on_ready": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _id=id(self))
        _by_id[self._id] = self

    @property
    def is_ready(self) -> bool:
        return self._definition is None

    def _read(self, evaluate_strings: bool = True, receiver: type | None = None) -> None:
        """Read the annotations, or raise NotYet. `receiver` is the class of the first call's first argument."""
        if (definition := self._definition) is None:
            return
        if definition.owner is None and receiver is not None:
            definition.owner = defining_class(receiver, definition.name)
        contract = Contract(definition, evaluate_strings)
        variable = None if self.guard is None else self.guard.variable
        if variable == "self" and contract.is_method:
            contract.own_device = True
        elif variable is not None and variable not in contract.variables and self._demand_guard:
            raise AnnotationError(
                f'{contract.name}() has guard="{variable}", but no parameter binds that variable; '
                f'annotate one with Device["{variable}"]'
            )
        if contract.depends_on_class and definition.owner is None and not evaluate_strings:
            raise NotYet
        self.contract = contract
        self._definition = None

    @not_for_autograph
    def enter(self, values: tuple[Any, ...] | None) -> Bindings | None:
        """Check a call's arguments, given in the signature's order, and return their devices and axis sizes.

        None, in or out, stands for a call that does not fit the signature.
        """
        __tracebackhide__ = True
        compiling = is_compiling()
        if compiling:
            _read_for_dynamo(self._id, _receiver_class(values))
        elif self._definition is not None:
            self._read(receiver=_receiver_class(values))
            if self.on_ready is not None:
                self.on_ready()
        if values is None:
            return None
        call = self.contract.start(values, self.enforce and not compiling)
        if not self.enforce:
            self.contract.bind_arguments(call)
        else:
            self.contract.check_arguments(call, self.report)
        return call

    @not_for_autograph
    def leave(self, call: Bindings | None, result: Any) -> Any:
        """Check the call's result, and return it."""
        __tracebackhide__ = True
        if call is None:
            message = f"{self.contract.name}() is not checked: a decorator beneath @devchecked changes its parameters"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        elif self.contract.stream is not None and isinstance(result, types.GeneratorType):
            return streams.watch_generator(self, call, result)
        elif self.enforce and (violation := self.contract.check_result(call, result)) is not None:
            self.report(violation, call)
        return result

    @not_for_autograph
    def current(self, call: Bindings | None) -> AbstractContextManager[Any]:
        """Return a context manager that makes the device named by `@devchecked(guard=...)` the current one."""
        if self.guard is None or call is None:
            return nullcontext()
        if self.guard.variable is None:
            return lookup.make_current(lookup.locate(self.guard.specs[0]))
        return lookup.make_current(call.place_of(self.guard.variable))

    def check_item(self, node: Node, value: object, path: str, call: Bindings) -> None:
        """Check a yielded, sent or local value. Each may give a new axis a size of its own, as a last batch does."""
        __tracebackhide__ = True
        axes = call.axes
        violation = self.contract.check_later(node, value, path, call) if self.enforce else None
        call.axes = axes
        if violation is not None:
            self.report(violation, call)

    def report(self, violation: Violation, call: Bindings) -> None:
        """Raise the error for a violation, unless a run that records findings lets the call go on."""
        __tracebackhide__ = True
        event = ViolationEvent(self.contract.name, violation)
        if is_compiling():  # A listener cannot be traced. It gets the event when Dynamo falls back to running the code.
            raise event.exception()
        emit(event)
        call.has_reported = True

    @not_for_autograph
    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
        """Return the arguments in the signature's order, or None if they do not fit it.

        This is for a function that is hidden beneath another decorator.
        """
        try:
            return self.binder(*args, **kwargs)
        except TypeError:
            return None

    # What follows serves the inline checks, when they cannot settle a question themselves.

    @not_for_autograph
    def learn_shapes(self, key: tuple[Any, ...], values: tuple[Any, ...], tensors: tuple[Any, ...]) -> Axes:
        """Check arguments whose shapes have not been seen before, cache the outcome, and return the axis sizes."""
        __tracebackhide__ = True
        call = self.enter(values)
        assert call is not None
        self._remember(key, tensors, call, call.axes)
        return call.axes

    @not_for_autograph
    def finish(
        self, result: Any, values: tuple[Any, ...], bound: tuple[tuple[str, int, Any], ...], axes: Axes | None
    ) -> Any:
        """Fully check and return a function's result that the wrapper's fast inline checks could not accept.

        `bound` has each name such as "d" in `Device["d"]`, the position of a parameter that bound it, and its device.
        """
        __tracebackhide__ = True
        call = self.contract.start(values, not is_compiling())
        for variable, position, device in bound:
            if device is not None and variable not in call.devices:
                call.devices[variable] = (Use(call.names[position], values[position], device),)
        if axes is None:
            return self.leave(call, result)
        call.axes = axes
        result = self.leave(call, result)
        if lookup.is_tensor(result) and not result.is_nested:
            self._remember((axes, result.shape, result.dtype), (result,), call, axes)
        return result

    @not_for_autograph
    def refuse(self, position: int, value: object) -> bool:
        """Report an argument that beartype has rejected, unless it is the parameter's default. Always return True."""
        __tracebackhide__ = True
        node: Any = self.contract.nodes[position]
        if value is not self.contract.defaults[position] and (
            violation := node.refuse(value, self.contract.names[position])
        ):
            emit(ViolationEvent(self.contract.name, violation))
        return True

    def _remember(self, key: tuple[Any, ...], tensors: tuple[Any, ...], call: Bindings, axes: Axes) -> None:
        # The shape of a tensor on a wrong device has not been checked.
        if key and not call.has_reported and all(tensor is None or has_known_shape(tensor) for tensor in tensors):
            remember(self.passed_shapes, key, axes, _MAX_CACHED_SHAPES)

    # A decorator beneath @devchecked may make a plain function of an asynchronous one.

    @not_for_autograph
    def leave_any(self, call: Bindings | None, result: Any) -> Any:
        __tracebackhide__ = True
        if call is not None and inspect.iscoroutine(result):
            return streams.watch_coroutine(self, call, result)
        return self.leave(call, result)


def _receiver_class(values: tuple[Any, ...] | None) -> type | None:
    return type(values[0]) if values else None


@run_while_compiling
def _read_for_dynamo(key: int, receiver: type | None) -> None:
    """Read a function's annotations outside Dynamo's trace.

    The wrapper keeps its code, as a change would make Dynamo recompile.
    """
    _by_id[key]._read(receiver=receiver)
