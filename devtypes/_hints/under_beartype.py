"""Enforcing tags under plain `@beartype`.

beartype asks about one value at a time, and about only one element of a container. So the first question of a call
is answered by checking the whole call, whose arguments are read from the frame of beartype's wrapper.
"""

import dis
import inspect
import sys
import weakref
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from beartype import BeartypeConf
from beartype.roar import BeartypeCallHintViolation

from devtypes._core.tags import DeviceTag, FrameworkTag
from devtypes._diagnostics.emit import emit
from devtypes._hints.beartype_internals import ARGS, CONF, FUNCTION, KWARGS, VALUE, is_generated
from devtypes._hints.bindings import Bindings
from devtypes._hints.breach import Breach
from devtypes._hints.contract import Contract, Definition
from devtypes._hints.nodes import ANYTHING, Tagged
from devtypes._hints.violations import Violation

_STATE = "__devtypes_call"
_PASSED_THROUGH = ("beartype", "jaxtyping", "devtypes._hints", "typing", "abc")


@dataclass
class _Wrapper:
    """What is known of one of beartype's wrappers."""

    signature: inspect.Signature
    contract: Contract
    call_offset: int
    """Where in its bytecode the function is called. Checks after that are of the result."""
    positional: int | None
    """The number of parameters, if each of them takes one positional argument."""

    def values(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
        if not kwargs and len(args) == self.positional:
            return args
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError:
            return None
        bound.apply_defaults()
        return tuple(bound.arguments.values())


@dataclass
class _State:
    wrapper: _Wrapper
    call: Bindings
    conf: BeartypeConf
    returned: bool = False

    def report(self, violation: Violation, call: Bindings) -> None:
        """Raise or warn as beartype is set to. Left to itself, it would blame the value in hand, without the reason."""
        if not violation.misfit:  # A value of the wrong type is for beartype to describe.
            kind = self.conf.violation_return_type if self.returned else self.conf.violation_param_type
            culprits = [(violation.path,)] if issubclass(kind, BeartypeCallHintViolation) else []
            emit(Breach(self.wrapper.contract.name, violation, kind, *culprits), _warned)
            call.was_spared = True


_wrappers: weakref.WeakKeyDictionary[Any, _Wrapper] = weakref.WeakKeyDictionary()
_warned: dict[Any, Any] = {}


def complaint(value: object, tags: tuple[DeviceTag | FrameworkTag, ...]) -> str:
    """Say what is wrong with `value`; an empty string means nothing. If it is part of a call, check that first."""
    frame = _checking_frame()
    call = None
    if frame is not None:
        names = frame.f_locals
        if FUNCTION not in names:
            call = names.setdefault(_STATE, Bindings(thorough=False))  # `beartype.door`: one question, one binding.
        elif _check_call(frame, names) or (len(tags) == 1 and tags[0].variable):
            return ""
    violation = Tagged(ANYTHING, tags).check(value, "the value", call or Bindings(thorough=False))
    return "" if violation is None else violation.message()


def _checking_frame() -> FrameType | None:
    """Find beartype's generated function, if it is that which asks, and not a user's own `isinstance`."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        if is_generated(frame.f_code):
            return frame
        if not frame.f_globals.get("__name__", "").startswith(_PASSED_THROUGH):
            return None
        frame = frame.f_back
    return None


def _check_call(frame: FrameType, names: dict[str, Any]) -> bool:
    """Check the arguments at the first question, and the result at the first after it. Say if either was reported."""
    state: _State | None = names.get(_STATE)
    if state is None:
        wrapper = _wrapper(names[FUNCTION], frame.f_code)
        values = wrapper.values(names[ARGS], names[KWARGS])
        if values is None:
            return False  # The call itself is about to fail.
        state = names[_STATE] = _State(wrapper, wrapper.contract.start(values, thorough=False), names[CONF])
        wrapper.contract.check_arguments(state.call, state.report)
    if frame.f_lasti > state.wrapper.call_offset and not state.returned:
        state.returned = True
        if (violation := state.wrapper.contract.check_result(state.call, names[VALUE])) is not None:
            state.report(violation, state.call)
    return state.call.was_spared


def _wrapper(function: Any, code: CodeType) -> _Wrapper:
    if function not in _wrappers:
        definition = Definition.of(function)
        definition.lenient = True
        definition.scope.capture(definition.name, str(definition.signature))
        calls = [step.offset for step in dis.get_instructions(code) if step.argval == FUNCTION]
        offset = calls[-1] if calls else len(code.co_code)
        parameters = definition.signature.parameters.values()
        positional = len(parameters) if all(each.kind < each.VAR_POSITIONAL for each in parameters) else None
        _wrappers[function] = _Wrapper(definition.signature, Contract(definition), offset, positional)
    return _wrappers[function]
