"""Checks the calls of a function against the device and framework tags of its `@overload` signatures."""

import functools
import inspect
import typing
from typing import Any

from devtypes._core.errors import DeviceMismatchError
from devtypes._diagnostics.emit import emit
from devtypes._frameworks.tracing import is_compiling
from devtypes._hints.bindings import Bindings
from devtypes._hints.contract import Contract, Definition
from devtypes._hints.violation_event import ViolationEvent
from devtypes._hints.violations import Violation

_MARK = "__devtypes_overloads__"


def check_overloads(function: Any, devices_only: bool) -> Any:
    """Return a wrapper that checks each call against the overloads of `function`, or itself if none has a tag.

    A call must fit one of them. If its types fit none, that is left to the implementation.
    """
    inner = inspect.unwrap(function)
    if hasattr(function, _MARK) or inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        return function
    definitions = [Definition.of(inspect.unwrap(variant)) for variant in typing.get_overloads(inner)]
    if not any(map(_may_have_tags, definitions)) or _may_have_tags(Definition.of(inner)):
        return function
    for definition in definitions:
        definition.lenient = True
        definition.scope.capture(definition.name, str(definition.signature))
    overloads = _Overloads(definitions, devices_only)

    def checked(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if is_compiling():
            return function(*args, **kwargs)
        chosen = overloads.choose(args, kwargs)
        return overloads.check_result(chosen, function(*args, **kwargs))

    async def checked_coroutine(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        chosen = overloads.choose(args, kwargs)
        return overloads.check_result(chosen, await function(*args, **kwargs))

    wrapper = functools.wraps(function)(checked_coroutine if inspect.iscoroutinefunction(function) else checked)
    setattr(wrapper, _MARK, True)
    return wrapper


class _Overloads:
    """The contracts of one function's overloads, which are read at its first call."""

    def __init__(self, definitions: list[Definition], devices_only: bool) -> None:
        self._definitions, self._devices_only = definitions, devices_only

    @functools.cached_property
    def _contracts(self) -> list[tuple[inspect.Signature, Contract]]:
        return [(definition.signature, Contract(definition)) for definition in self._definitions]

    def choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Contract, Bindings] | None:
        """Return the first overload that a call fits. Else report the first to fail only on device or framework."""
        __tracebackhide__ = True
        nearest: tuple[Contract, Violation] | None = None
        for signature, contract in self._contracts:
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError:
                continue
            bound.apply_defaults()
            call = contract.start(tuple(bound.arguments.values()), thorough=True)
            violations = _violations(contract, call)
            if not violations:
                return contract, call
            if nearest is None and not any(violation.is_wrong_type for violation in violations):
                nearest = contract, violations[0]
        if nearest is not None:
            self._report(*nearest)
        return None

    def check_result(self, chosen: tuple[Contract, Bindings] | None, result: Any) -> Any:
        """Check a result against the overload that the call's arguments chose, and return it."""
        __tracebackhide__ = True
        if chosen is not None and (violation := chosen[0].check_result(chosen[1], result)) is not None:
            self._report(chosen[0], violation)
        return result

    def _report(self, contract: Contract, violation: Violation) -> None:
        __tracebackhide__ = True
        if not violation.is_wrong_type and (violation.error is DeviceMismatchError or not self._devices_only):
            emit(ViolationEvent(contract.name, violation))


def _violations(contract: Contract, call: Bindings) -> list[Violation]:
    found: list[Violation] = []
    contract.check_arguments(call, lambda violation, _: found.append(violation))
    return found


def _may_have_tags(definition: Definition) -> bool:
    signature = definition.signature
    hints = [signature.return_annotation, *(parameter.annotation for parameter in signature.parameters.values())]
    return any(definition.scope.may_have_tag(hint) for hint in hints)
