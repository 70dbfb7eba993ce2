"""Enforces device and framework tags in functions that have plain `@beartype` instead of `@devchecked`.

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
from devtypes._hints.contract import Contract, Definition
from devtypes._hints.nodes import ANYTHING, Tagged
from devtypes._hints.violation_event import ViolationEvent
from devtypes._hints.violations import Violation

_STATE = "__devtypes_call"
_PASSED_THROUGH = ("beartype", "jaxtyping", "devtypes._hints", "typing", "abc")


@dataclass
class _Wrapper:
    """Holds the signature and contract of a function that beartype has wrapped."""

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
    """Holds the bindings of one call of a function that beartype has wrapped, and how far it has been checked."""

    wrapper: _Wrapper
    call: Bindings
    conf: BeartypeConf
    returned: bool = False

    def report(self, violation: Violation, call: Bindings) -> None:
        """Raise or warn about a violation, as beartype is configured to.

        Left to itself, beartype would blame the value in hand, without the reason.
        """
        if not violation.is_wrong_type:  # A value of the wrong type is for beartype to describe.
            kind = self.conf.violation_return_type if self.returned else self.conf.violation_param_type
            arguments = [(violation.path,)] if issubclass(kind, BeartypeCallHintViolation) else []
            emit(ViolationEvent(self.wrapper.contract.name, violation, kind, *arguments), _warned)
            call.has_reported = True


_wrappers: weakref.WeakKeyDictionary[Any, _Wrapper] = weakref.WeakKeyDictionary()
_warned: dict[Any, Any] = {}


def problem_with(value: object, tags: tuple[DeviceTag | FrameworkTag, ...]) -> str:
    """Return why `value` breaks these device or framework tags, or "" if it does not.

    If beartype is checking a function call, check all of that call's arguments first.
    """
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
    """Return the frame of beartype's generated wrapper, or None if the check comes from a user's own `isinstance`."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        if is_generated(frame.f_code):
            return frame
        if not frame.f_globals.get("__name__", "").startswith(_PASSED_THROUGH):
            return None
        frame = frame.f_back
    return None


def _check_call(frame: FrameType, names: dict[str, Any]) -> bool:
    """Check the wrapped call's arguments, or its result once there is one, and return whether a violation was reported.

    Each is checked once, when beartype first asks about it.
    """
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
    return state.call.has_reported


def _wrapper(function: Any, code: CodeType) -> _Wrapper:
    if function not in _wrappers:
        definition = Definition.of(function)
        definition.lenient = True
        definition.scope.capture(definition.name, str(definition.signature))
        calls = [step.offset for step in dis.get_instructions(code) if step.argval == FUNCTION]
        offset = calls[-1] if calls else len(code.co_code)
        parameters = definition.signature.parameters.values()
        positional = (
            len(parameters) if all(parameter.kind < parameter.VAR_POSITIONAL for parameter in parameters) else None
        )
        _wrappers[function] = _Wrapper(definition.signature, Contract(definition), offset, positional)
    return _wrappers[function]
