"""Reads a function's annotations into a contract, and checks a call's arguments and result against it."""

import dis
import inspect
import typing
import warnings
from collections import abc
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from devtypes._core.errors import AnnotationError
from devtypes._core.tags import BATCH_VARIABLES, DeviceTag, FrameworkTag
from devtypes._frameworks import lookup
from devtypes._hints import containers
from devtypes._hints.bindings import Bindings
from devtypes._hints.nodes import ANYTHING, AllOf, Node
from devtypes._hints.plain import Plain, spell
from devtypes._hints.reader import TENSORS, Reader, is_unpacked, possibly_tagged_fields
from devtypes._hints.scope import Scope, UnresolvedAnnotationError
from devtypes._hints.violations import RESULT, Use, Violation
from devtypes._hints.written import LazyLocals, signature_of
from devtypes._source import inheritance

_EMPTY = inspect.Parameter.empty
_STREAMS = (abc.Generator, abc.Iterator, abc.Iterable, abc.AsyncGenerator, abc.AsyncIterator, abc.AsyncIterable)


@dataclass
class Definition:
    """Describes a function to be checked: its name, its signature and the scope in which its annotations are read."""

    name: str
    signature: inspect.Signature
    scope: Scope
    is_method: bool = False
    yields: bool = False
    overrides: Mapping[str, tuple[Any, Scope]] = field(default_factory=dict)
    """For a generated constructor, the annotations of the class's fields."""
    late_fields: tuple[str, ...] = ()
    """The overrides that the function itself may set, and that are therefore checked on `self` after it.

    One that is no parameter of the function, whatever its name, is called "self.name".
    """
    replaced: frozenset[str] = frozenset()
    """The late fields that may be given one value and keep another. A tagged one is checked only afterwards."""
    lenient: bool = False
    """Whether an annotation that does not resolve is a warning instead of an error."""
    devices_only: bool = False
    keeps_frameworks: bool = False
    """Whether frameworks are checked even with `devices_only`."""
    owner: type | None = None
    """The class that defines the method, once that is known."""
    assigns: frozenset[str] = frozenset()
    """The attributes that a public method assigns. Those that are tagged fields are checked when it returns."""

    @classmethod
    def of(cls, function: Any) -> "Definition":
        inner = inspect.unwrap(function)
        signature = signature_of(function)
        scope = Scope(inner.__globals__, inner.__code__.co_filename)
        scope.layers.append({parameter.__name__: parameter for parameter in getattr(inner, "__type_params__", ())})
        scope.lazy_locals = LazyLocals(inner)
        first = next(iter(signature.parameters.values()), None)
        in_class = inner.__qualname__.split(".")[-2:-1] not in ([], ["<locals>"])
        is_method = first is not None and (
            first.name == "self"
            or (in_class and first.annotation is _EMPTY and first.name != "cls" and first.kind < first.VAR_POSITIONAL)
        )
        yields = inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)
        return cls(inner.__qualname__, signature, scope, is_method, yields, assigns=assigned_attributes(inner))


class Contract:
    """Holds the checks for a function's parameters and result, and runs them on a call."""

    def __init__(self, definition: Definition, evaluate_strings: bool = True) -> None:
        self.name, self.devices_only = definition.name, definition.devices_only
        self._reader, self._definition = Reader(evaluate_strings, definition.devices_only), definition
        self._reader.keeps_frameworks = definition.keeps_frameworks
        self._reader.tensors = vars(definition.owner).get(TENSORS) if definition.owner else None
        parameters = definition.signature.parameters.values()
        self.names = tuple(parameter.name for parameter in parameters)
        self.defaults = tuple(parameter.default for parameter in parameters)
        self.nodes = tuple(self._read(parameter.name, self._parameter, parameter) for parameter in parameters)
        self.variables = {tag.variable for tag in self._reader.tags if isinstance(tag, DeviceTag)}
        """The device variables that the arguments can bind."""
        self.stream: tuple[Node, Node, Node] | None = None
        """If the result is a generator: what it yields, is sent and returns."""
        self.result = self._read("return", self._result, definition.signature.return_annotation)
        self.late_fields = {
            name.removeprefix("self."): self._read(name, self._tagged_only, *definition.overrides[name])
            for name in definition.late_fields
        }
        self.is_method = definition.is_method
        self.says_devices = bool(self._reader.tags)
        """Whether the function's own annotations have a device or a framework tag."""
        if definition.owner is not None and not self.says_devices:
            self._inherit(definition.owner, evaluate_strings)
        used = {tag.variable for tag in self._reader.tags if isinstance(tag, DeviceTag)} - {None, *BATCH_VARIABLES}
        self.depends_on_class = self.is_method and (bool(used or definition.assigns) or not self.says_devices)
        """Whether the class may add to the contract: by what the method overrides, or by the tags of fields."""
        self.lasting = self._lasting(definition.owner, used, evaluate_strings) if definition.owner and used else {}
        """The checks of the object's fields that have variables which the method uses, and so bind them."""
        self.assigned = self._assigned(definition.owner, evaluate_strings) if definition.owner else {}
        """The checks of the tagged fields that the method assigns, and of those that share a variable with them."""
        self.own_device = self.is_method and DeviceTag("self") in self._reader.tags
        self.own_framework = self.is_method and FrameworkTag("self") in self._reader.tags
        self.tags = frozenset(self._reader.tags)
        del self._reader, self._definition  # The scope may hold a frame, with all its locals.

    def _inherit(self, owner: type, evaluate_strings: bool) -> None:
        """Add the device checks of the method that this one overrides. Types and shapes stay the override's own."""
        for base, function in inheritance.overridden(owner, self.name.rpartition(".")[2]):
            definition = Definition.of(function)
            definition.scope.classes += [vars(base), {base.__name__: base}]
            definition.owner, definition.lenient = base, True
            definition.devices_only, definition.keeps_frameworks = True, not self.devices_only
            with warnings.catch_warnings(action="ignore"):  # What does not resolve there is not this method's fault.
                inherited = Contract(definition, evaluate_strings)
            if inherited.tags:
                positions = inheritance.positions(self._definition.signature, definition.signature)
                extra = [ANYTHING if at is None else inherited.nodes[at] for at in positions]
                self.nodes = tuple(map(_both, self.nodes, extra))
                self.result, self.stream = _both(self.result, inherited.result), inherited.stream or self.stream
                self._reader.tags |= inherited.tags
                self.variables |= inherited.variables
                return

    def _lasting(self, owner: type, used: set[str | None], evaluate_strings: bool) -> dict[str, Node]:
        found = {}
        for name, (hint, scope) in possibly_tagged_fields(owner, self._definition.scope).items():
            reader = Reader(evaluate_strings, devices_only=True)
            node = self._read(name, reader.read, hint, scope)
            if any(tag.variable in used for tag in reader.tags):
                found[name] = node
        return found if self.is_method else {}

    def _assigned(self, owner: type, evaluate_strings: bool) -> dict[str, Node]:
        declared = possibly_tagged_fields(owner, self._definition.scope) if self._definition.assigns else {}
        found: dict[str, Node] = {}
        variables: set[str | None] = set()
        for name in sorted(self._definition.assigns & declared.keys()) if self.is_method else ():
            reader = Reader(evaluate_strings, devices_only=True)
            reader.tensors = vars(owner).get(TENSORS)
            if (node := self._read(name, reader.read, *declared[name])) is not ANYTHING:
                found[name] = node
                variables.update(tag.variable for tag in reader.tags)
        variables -= {None, *BATCH_VARIABLES}
        related = self._lasting(owner, variables, evaluate_strings) if variables else {}
        return {name: node for name, node in related.items() if name not in found} | found

    def start(self, values: tuple[Any, ...], thorough: bool) -> Bindings:
        call = Bindings(thorough)
        call.names, call.values = self.names, values
        self.bind_owner(call)
        return call

    def check_arguments(self, call: Bindings, report: abc.Callable[[Violation, Bindings], None]) -> None:
        __tracebackhide__ = True
        for position, node in enumerate(self.nodes):
            if node is ANYTHING or (not call.thorough and isinstance(node, Plain)):
                continue
            value = call.values[position]
            violation = node.check(value, self.names[position], call)
            # A default of another type, such as None or a sentinel, stands for "not given".
            if violation is not None and not (violation.is_wrong_type and value is self.defaults[position]):
                report(violation, call)

    def bind_arguments(self, call: Bindings) -> None:
        """Record the arguments' devices in `call` without reporting violations.

        That is all that `@devchecked(guard=...)` needs when checks are off.
        """
        for node, value, name in zip(self.nodes, call.values, self.names, strict=True):
            if node.binds:
                node.check(value, name, call)

    def check_result(self, call: Bindings, result: object) -> Violation | None:
        if self.late_fields:
            self.bind_owner(call)
        if self.late_fields and (violation := containers.check_fields(self.late_fields, call.values[0], "", call)):
            return violation
        if self.assigned and (violation := self._check_assigned(call)):
            return violation
        if self.result is ANYTHING or result is NotImplemented:
            return None
        if not call.thorough and isinstance(self.result, Plain):
            return None
        return self.check_later(self.result, result, RESULT, call)

    def _check_assigned(self, call: Bindings) -> Violation | None:
        """Check the fields that the method assigns. Their variables are the object's, and not those of this call."""
        of_object, owner = Bindings(call.thorough), call.values[0]
        if (where := lookup.own_device(owner)) is not None:
            of_object.devices["self"] = (Use(self.names[0], owner, where),)
        return containers.check_fields(self.assigned, owner, f"{self.names[0]}.", of_object)

    def check_later(self, node: Node, value: object, path: str, call: Bindings) -> Violation | None:
        """Check a value that the function's body has made, allowing for the body having moved
        `self` to another device.
        """
        violation = node.check(value, path, call)
        if violation is not None and (self.own_device or self.own_framework):
            self.bind_owner(call)
            return node.check(value, path, call)
        return violation

    def bind_owner(self, call: Bindings, device: bool = False) -> None:
        """Record the current device and framework of the method's `self` as the meaning of `Device["self"]` in `call`.

        `device` binds the device even if the signature does not mention it.
        """
        if (device or self.own_device) and (where := lookup.own_device(call.values[0])) is not None:
            call.devices["self"] = (Use(self.names[0], call.values[0], where),)
        for field_name, node in self.lasting.items():
            containers.check_fields({field_name: node}, call.values[0], f"{self.names[0]}.", call)
        if self.own_framework and (name := lookup.own_framework(call.values[0])) is not None:
            call.frameworks["self"] = Use(self.names[0], call.values[0], name)

    def _read(self, name: str, read: abc.Callable[..., Node], *arguments: Any) -> Node:
        try:
            return read(*arguments)
        except AnnotationError as error:
            what = "the return value" if name == "return" else f'"{name}"'
            if self._definition.lenient and isinstance(error, UnresolvedAnnotationError):
                warnings.warn(f"{self.name}(): {what} is not checked: {error}", RuntimeWarning, stacklevel=1)
                return ANYTHING
            raise AnnotationError(f"{self.name}(), {what}: {error}") from error.__cause__

    def _parameter(self, parameter: inspect.Parameter) -> Node:
        hint, scope = self._definition.overrides.get(parameter.name, (parameter.annotation, self._definition.scope))
        if hint is _EMPTY or (parameter.name in self._definition.replaced and self._reader.is_tagged(hint, scope)):
            return ANYTHING
        hint = self._reader.resolve(hint, scope)
        if is_unpacked(hint):
            return self._tagged_only(tuple[hint] if parameter.kind is parameter.VAR_POSITIONAL else hint, scope)  # type: ignore[valid-type]
        node = self._reader.read(hint, scope)
        if node is not ANYTHING and parameter.kind is parameter.VAR_POSITIONAL:
            return containers.Elements(tuple, node)
        if node is not ANYTHING and parameter.kind is parameter.VAR_KEYWORD:
            return containers.Entries(dict, ANYTHING, node)
        return node

    def _tagged_only(self, hint: Any, scope: Scope) -> Node:
        return self._reader.read(hint, scope) if self._reader.is_tagged(hint, scope) else ANYTHING

    def _result(self, hint: Any) -> Node:
        if hint is _EMPTY:
            return ANYTHING
        reader, scope, yields = self._reader, self._definition.scope, self._definition.yields
        hint = reader.resolve(hint, scope)
        if typing.get_origin(hint) in _STREAMS:
            parts = (*typing.get_args(hint), Any, Any, Any)[:3]
            if yields or any(reader.is_tagged(part, scope) for part in parts):
                self.stream = (reader.read(parts[0], scope), reader.read(parts[1], scope), reader.read(parts[2], scope))
        elif yields and reader.is_tagged(hint, scope):
            raise AnnotationError(f"this is a generator; write Iterator[{spell(hint)}] for what it yields")
        return ANYTHING if yields else reader.read(hint, scope)


def assigned_attributes(function: Any) -> frozenset[str]:
    """Return the names of the attributes that a public function assigns, and none for a private one.

    A private method may be one step of a move, after which its object is not yet in order.
    """
    code = function.__code__
    return frozenset() if code.co_name.startswith("_") else stored_attributes(code)


def stored_attributes(code: CodeType) -> frozenset[str]:
    """Return the names of the attributes that some code assigns, on any object."""
    if dis.opmap["STORE_ATTR"] not in code.co_code[::2]:
        return frozenset()
    return frozenset(step.argval for step in dis.get_instructions(code) if step.opname == "STORE_ATTR")


def _both(own: Node, inherited: Node) -> Node:
    if own is ANYTHING or inherited is ANYTHING:
        return inherited if own is ANYTHING else own
    return AllOf(own, inherited)
