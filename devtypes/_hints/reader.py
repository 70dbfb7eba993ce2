"""Turns an annotation into the tree of nodes that checks values against it."""

import contextlib
import dataclasses
import enum
import typing
from collections import abc
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import typing_extensions as extensions

from devtypes._core.errors import AnnotationError
from devtypes._core.spec import DeviceSpec
from devtypes._core.tags import ANYWHERE, BATCH_VARIABLES, DeviceTag, FrameworkTag
from devtypes._frameworks import lookup
from devtypes._frameworks.torch_internals import is_legacy_tensor_type
from devtypes._hints import containers, nodes, shapes
from devtypes._hints.beartype_internals import BeartypeValidator
from devtypes._hints.kinds import ArrayKind, Tag, is_bare_tag
from devtypes._hints.nodes import Node
from devtypes._hints.plain import UNIONS, Plain, plain, spell
from devtypes._hints.scope import NAMES_A_TAG, Scope, UnresolvedAnnotationError
from devtypes._hints.written import annotations_of

_QUALIFIERS = (typing.Final, typing.ClassVar, extensions.Required, extensions.NotRequired, extensions.ReadOnly)
_UNPACKS = (typing.Unpack, extensions.Unpack)
_LIBRARIES = ("builtins", "torch", "numpy", "jax", "tensorflow", "typing", "collections", "abc", "pydantic")
"""The packages whose classes have no tagged fields."""

TENSORS = "__devtypes_tensors__"
"""The attribute of a class that holds the tag of its untagged tensors, from `@devchecked(tensors=...)`."""


class NotYet(Exception):
    """Raised when an annotation holds a string, whose names may be bound later, so it must be
    read at the first call.
    """


class Reader:
    """Turns the annotations of one function or class into trees of checks, and collects their device tags."""

    def __init__(self, evaluate_strings: bool = True, devices_only: bool = False) -> None:
        self._devices_only = devices_only
        self.tags: set[DeviceTag | FrameworkTag] = set()
        self._evaluate_strings = evaluate_strings
        self._open: dict[int, nodes.Recursion] = {}
        self.keeps_frameworks = False
        """Whether frameworks are checked even with `devices_only`."""
        self.tensors: DeviceTag | None = None
        """The tag that the tensors which have none are given."""

    def read(self, hint: Any, scope: Scope) -> Node:
        if not self._devices_only:
            return self._read_exactly(hint, scope)
        node = self._read_exactly(hint, scope, is_arm=False) if self.is_tagged(hint, scope) else nodes.ANYTHING
        return nodes.ANYTHING if node is nodes.ANYTHING or isinstance(node, Plain) else nodes.DevicesOnly(node)

    def _read_exactly(self, hint: Any, scope: Scope, is_arm: bool = True) -> Node:
        """Return the check for `hint`, including its type checks even when only devices were asked for.

        The type of a value is what picks its arm of a union.
        """
        hint = self.resolve(hint, scope)
        if isinstance(hint, Tag) or is_bare_tag(hint):
            tag = repr(hint) if isinstance(hint, Tag) else f"{hint.__name__}[...]"
            raise AnnotationError(f"{tag} is a tag, not a type; write Tensor[{tag}, ...] or Annotated[T, {tag}]")
        if not self.is_tagged(hint, scope):
            return plain(self._without_strings(hint, scope, ()))
        if id(hint) in self._open:
            return self._open[id(hint)]
        recursion = self._open[id(hint)] = nodes.Recursion()
        try:
            recursion.target = self._read_tagged(hint, scope, is_loose=not is_arm)
        finally:
            del self._open[id(hint)]
        return recursion.target

    def resolve(self, hint: Any, scope: Scope) -> Any:
        """Return `hint` with its outer strings, aliases and qualifiers resolved."""
        for _ in range(64):
            origin = typing.get_origin(hint)
            if isinstance(hint, (str, typing.ForwardRef)) or _is_alias(origin or hint):
                if not self._evaluate_strings:
                    raise NotYet
                hint = _alias_value(hint) if _is_alias(origin or hint) else scope.evaluate_quoted(hint)
            elif origin in _QUALIFIERS:
                hint = typing.get_args(hint)[0]
            elif isinstance(hint, dataclasses.InitVar):
                hint = hint.type
            elif isinstance(hint, typing.NewType):
                hint = hint.__supertype__
            elif isinstance(hint, typing.TypeVar):
                hint = hint.__bound__ or (_union(hint.__constraints__) if hint.__constraints__ else Any)
            elif is_legacy_tensor_type(hint):
                # `torch.FloatTensor` is written for tensors on any device, but only those on the CPU are instances.
                return lookup.TORCH.loaded().Tensor
            else:
                return hint
        raise UnresolvedAnnotationError(f"the annotation {hint!r} is defined as itself")

    def is_tagged(self, hint: Any, scope: Scope, seen: dict[int, Any] | None = None) -> bool:
        """Return whether `hint` mentions a device, a framework or a shape anywhere that a check can reach."""
        seen = {} if seen is None else seen
        if id(hint) in seen:
            return False
        seen[id(hint)] = hint  # Holding it keeps its id from being used again.
        hint = self.resolve(hint, scope)
        if _is_tagged_itself(hint) or (self.tensors is not None and _is_untagged_tensor(hint)):
            return True
        origin, args = typing.get_origin(hint), typing.get_args(hint)
        if origin is Annotated:
            marks = args[1:]
            if any(isinstance(mark, Tag) or is_bare_tag(mark) for mark in marks):
                return True
            args = args[:1]
        elif origin not in (*UNIONS, *_UNPACKS) and isinstance(origin or hint, type) and not _is_container(origin):
            with self._tagging(getattr(origin or hint, TENSORS, None)):
                return any(self.is_tagged(field, inner, seen) for _, field, inner in self.fields(hint, scope))
        elif origin not in (*UNIONS, *_UNPACKS) and not _is_container(origin):
            return False
        return any(self.is_tagged(arg, scope, seen) for arg in args)

    @contextlib.contextmanager
    def _tagging(self, tag: DeviceTag | None) -> Iterator[None]:
        """Within the `with` block, read a bare `Tensor` annotation as having the device tag `tag`, or none if None."""
        outer, self.tensors = self.tensors, tag
        try:
            yield
        finally:
            self.tensors = outer

    def fields(self, owner: Any, scope: Scope) -> Iterator[tuple[str, Any, Scope]]:
        """Yield the name, annotation and scope of each field of a class, with a generic one's arguments filled in.

        Of a class that is no TypedDict, NamedTuple or dataclass, only the fields that may hold a tag are given.
        """
        cls = typing.get_origin(owner) or owner
        given = (
            zip(getattr(cls, "__parameters__", ()), typing.get_args(owner), strict=False) if cls is not owner else ()
        )
        arguments = {key: self.resolve(hint, scope) for key, hint in given if scope.may_have_tag(hint)}
        declared = (
            declared_fields(cls, scope) if _is_record(cls) else possibly_tagged_fields(cls, scope, bool(arguments))
        )
        for name, (hint, inner) in declared.items():
            try:
                self._without_strings(hint, inner, ())
            except UnresolvedAnnotationError:
                # A class from a library may use names that exist only for type checkers.
                if NAMES_A_TAG.search(str(hint)):
                    raise
                continue
            yield name, self._filled(hint, inner, arguments) if arguments else hint, inner

    def _filled(self, hint: Any, inner: Scope, tagged: dict[Any, Any]) -> Any:
        """Return a field's annotation with its type variables replaced by the tagged arguments of its class."""
        if isinstance(hint, (str, typing.ForwardRef)):
            hint = inner.evaluate(_text(hint))
        if isinstance(hint, typing.TypeVar):
            return tagged.get(hint, hint)
        parameters = () if isinstance(hint, type) else getattr(hint, "__parameters__", ())
        if not any(parameter in tagged for parameter in parameters):
            return hint
        return hint[tuple(tagged.get(parameter, parameter) for parameter in parameters)]

    def _read_tagged(self, hint: Any, scope: Scope, is_loose: bool) -> Node:
        """Return the node for a hint that mentions a device, a framework or a shape.

        With `is_loose`, it also looks into a container of a similar type, such as a tuple where a list is written.
        """
        origin, args = typing.get_origin(hint), typing.get_args(hint)
        if self.tensors is not None and _is_untagged_tensor(hint):
            return nodes.Tagged(plain(lookup.TORCH.loaded().Tensor), self._use((self.tensors,)))
        if isinstance(hint, ArrayKind):
            return nodes.ArrayNode(hint, self._use(hint.tags))
        if shapes.is_array_hint(hint):
            return self._read_shaped(hint, scope)
        if shapes.is_pytree_hint(hint):
            return nodes.PyTree(hint, self._read_exactly(hint.leaftype, scope), self._devices_only)
        if origin is Annotated:
            return self._read_annotated(args[0], args[1:], scope, is_loose)
        if origin in UNIONS:
            return self._read_union(hint, scope, is_loose)
        if origin in _UNPACKS:
            return self.read(args[0], scope)
        cls = origin or hint
        if extensions.is_typeddict(cls):
            with self._tagging(None):
                return self.read_typeddict(hint, scope, is_loose)
        if _is_container(cls):
            return self._read_container(cls, args, scope, is_loose)
        with self._tagging(getattr(cls, TENSORS, None)):
            fields = containers.Fields(object if extensions.is_protocol(cls) else cls, self.tagged_fields(hint, scope))
        # An object with methods keeps its variables for as long as it lives, and "self" is its own device.
        return fields if _is_record(cls) else containers.OwnVariables(fields, (), shared=("same",))

    def _read_shaped(self, hint: Any, scope: Scope) -> Node:
        if hint.array_type is Annotated:
            raise AnnotationError(
                "jaxtyping drops the tags of an Annotated[...] inside it; "
                f'write Annotated[{hint.dtype.__name__}[T, "{hint.dim_str}"], Device[...]]'
            )
        array = self._read_exactly(hint.array_type, scope)
        return array if self._devices_only else nodes.Shaped(array, hint)

    def _read_union(self, hint: Any, scope: Scope, is_loose: bool) -> Node:
        arms = typing.get_args(hint)
        union = nodes.OneOf([self._read_exactly(arm, scope) for arm in arms], spell(hint))
        tagged = [arm for arm in arms if self.is_tagged(arm, scope)] if is_loose else []
        return nodes.Otherwise(union, self.read(tagged[0], scope)) if len(tagged) == 1 else union

    def _read_container(self, origin: type, args: tuple[Any, ...], scope: Scope, is_loose: bool) -> Node:
        if origin is tuple and args[-1] is not ...:
            return self._read_tuple(args, scope, (tuple, list) if is_loose else (tuple,))
        if issubclass(origin, abc.Mapping) and len(args) == 2:
            key, value = self.read(args[0], scope), self.read(args[1], scope)
            return containers.Entries(abc.Mapping if is_loose else origin, key, value)
        if origin is abc.ItemsView:
            return containers.Elements(origin, self._read_tuple(args, scope))
        return containers.Elements(abc.Iterable if is_loose else origin, self.read(args[0], scope))

    def tagged_fields(self, cls: Any, scope: Scope) -> dict[str, Node]:
        return {
            name: self.read(hint, inner) for name, hint, inner in self.fields(cls, scope) if self.is_tagged(hint, inner)
        }

    def read_typeddict(self, owner: Any, scope: Scope, is_loose: bool) -> Node:
        cls = typing.get_origin(owner) or owner
        keys, required = {}, []
        for name, hint, inner in self.fields(owner, scope):
            keys[name] = self.read(hint, inner)
            # The class cannot see a `NotRequired` inside a string.
            written = inner.evaluate(_text(hint)) if isinstance(hint, (str, typing.ForwardRef)) else hint
            if name in cls.__required_keys__ and "NotRequired[" not in repr(written):
                required.append(name)
        return containers.Keys(cls.__name__, keys, () if is_loose else tuple(required))

    def _read_annotated(self, base: Any, marks: tuple[Any, ...], scope: Scope, is_loose: bool) -> Node:
        for mark in marks:
            if is_bare_tag(mark):
                raise AnnotationError(f'{mark.__name__} needs a name; write {mark.__name__}["same"]')
        meanings = [mark.meaning for mark in marks if isinstance(mark, Tag)]
        devices = tuple(tag for tag in meanings if isinstance(tag, DeviceTag))
        outer_tags, self.tags = self.tags, set()
        with self._tagging(None if devices else self.tensors):
            node = self.read(base, scope) if is_loose else self._read_exactly(base, scope)
        inner_tags, self.tags = self.tags, outer_tags
        if devices and (placed := self._as_batch(node, base, scope, devices, inner_tags)) is not None:
            node, meanings = placed, [tag for tag in meanings if tag not in devices]
            inner_tags = {*devices, *(tag for tag in inner_tags if isinstance(tag, FrameworkTag))}
        self.tags |= inner_tags
        validators = [mark for mark in marks if isinstance(mark, BeartypeValidator) and not isinstance(mark, Tag)]
        if validators and not self._devices_only:
            node = nodes.AllOf(node, plain(Annotated[(object, *validators)]))
        tags = self._use(meanings)
        return nodes.Tagged(node, tags, self._is_device_type(base, scope)) if tags else node

    def _as_batch(
        self, node: Node, base: Any, scope: Scope, tags: tuple[DeviceTag, ...], inner: set[DeviceTag | FrameworkTag]
    ) -> Node | None:
        """Return a check that applies an object's device tags to fields marked `Device["same"]` or `Device["self"]`.

        Return None if it has no such fields and is not tagged `Anywhere`, or if it is not an object with tagged fields.
        """
        says_so = any(isinstance(tag, DeviceTag) and tag.variable in BATCH_VARIABLES for tag in inner)
        if not self._holds_objects(base, scope) or not (says_so or tags == (ANYWHERE,)):
            return None
        return containers.OwnVariables(node, tags)

    def _holds_objects(self, hint: Any, scope: Scope, depth: int = 4) -> bool:
        """Return whether `hint` is a class with tagged fields, or a union or a container of such."""
        hint = self.resolve(hint, scope)
        origin = typing.get_origin(hint)
        if origin in UNIONS or _is_container(origin):
            return depth > 0 and any(self._holds_objects(arg, scope, depth - 1) for arg in typing.get_args(hint))
        is_array = isinstance(hint, ArrayKind) or shapes.is_array_hint(hint) or shapes.is_pytree_hint(hint)
        return origin is not Annotated and not is_array and self.is_tagged(hint, scope)

    def _is_device_type(self, hint: Any, scope: Scope) -> bool:
        """Return whether every arm of `hint` is a way to name a device, as in `torch.device | str | int`."""
        hint = self.resolve(hint, scope)
        if typing.get_origin(hint) in UNIONS:
            return all(self._is_device_type(arm, scope) for arm in typing.get_args(hint))
        if typing.get_origin(hint) is typing.Literal or hint in (int, str, None, type(None), DeviceSpec):
            return True
        return isinstance(hint, enum.EnumMeta) or hint is getattr(lookup.TORCH.loaded(), "device", str)

    def _use(self, tags: Iterable[DeviceTag | FrameworkTag]) -> tuple[DeviceTag | FrameworkTag, ...]:
        used = tuple(
            tag for tag in tags if isinstance(tag, DeviceTag) or not self._devices_only or self.keeps_frameworks
        )
        self.tags.update(used)
        return used

    def _read_tuple(self, args: tuple[Any, ...], scope: Scope, kinds: tuple[type, ...] = (tuple,)) -> Node:
        members, variadic = [], None
        for arg in args:
            if is_unpacked(arg):
                inner = typing.get_args(typing.get_args(arg)[0] if typing.get_origin(arg) in _UNPACKS else arg)
                if inner and inner[-1] is not ...:
                    members += [self.read(member, scope) for member in inner]
                    continue
                variadic, arg = len(members), inner[0] if inner else Any
            members.append(self.read(arg, scope))
        return containers.Members(members, variadic, kinds)

    def _without_strings(self, hint: Any, scope: Scope, enclosing: tuple[Any, ...]) -> Any:
        """Return `hint` with its strings evaluated, so that beartype can read it with no scope.

        A recursive use becomes Any.
        """
        if any(hint is outer for outer in enclosing) or len(enclosing) > 32:
            return Any
        enclosing = (*enclosing, hint)
        hint = self.resolve(hint, scope)
        origin, args = typing.get_origin(hint), typing.get_args(hint)
        if origin is None or origin is typing.Literal:
            return hint
        if origin is Annotated:
            base = self._without_strings(args[0], scope, enclosing)
            validators = [mark for mark in args[1:] if isinstance(mark, BeartypeValidator)]
            return Annotated[(base, *validators)] if validators else base
        if origin not in (*UNIONS, type) and not _is_container(origin):
            # A call cannot see into a Callable or a generic class, so their arguments need not even resolve.
            return origin if isinstance(origin, type) else hint
        if not args or any(map(is_unpacked, args)):
            return origin
        args = tuple(self._without_strings(arg, scope, enclosing) for arg in args)
        return _union(args) if origin in UNIONS else origin[args]


def declared_fields(cls: type, scope: Scope) -> dict[str, tuple[Any, Scope]]:
    """Return each field's annotation as it is written, with the scope of the class that declares it."""
    declared = {}
    for base in reversed(cls.__mro__[:-1]):
        scopes: dict[str | None, Scope] = {}
        for name, hint in annotations_of(base).items():
            module = getattr(hint, "__forward_module__", None)  # A TypedDict copies the fields of its bases.
            if module not in scopes:
                scopes[module] = scope.of_class(base, module)
            declared[name] = (hint, scopes[module])
    if extensions.is_typeddict(cls) and any(isinstance(hint, str) for hint, _ in declared.values()):
        # Lazy annotations that came as strings have lost their modules.
        for base in getattr(cls, "__orig_bases__", ()):
            if extensions.is_typeddict(base := typing.get_origin(base) or base):
                declared |= declared_fields(base, scope)
    if dataclasses.is_dataclass(cls):
        known = cls.__dataclass_fields__
        return {name: field for name, field in declared.items() if name in known and "ClassVar" not in str(field[0])}
    return declared


def possibly_tagged_fields(cls: type, scope: Scope, has_tagged_arguments: bool = False) -> dict[str, tuple[Any, Scope]]:
    """Return those annotated attributes of any class that may hold a device tag, without evaluating a string.

    The others were never meant to be read at run time, and doing so might import what is there only for type checkers.
    """
    found: dict[str, tuple[Any, Scope]] = {}
    for base in reversed(cls.__mro__):
        if base.__module__.partition(".")[0] in _LIBRARIES or not (written := annotations_of(base)):
            continue
        inner = scope.of_class(base)
        is_open = TENSORS in vars(base) or has_tagged_arguments
        for name, hint in written.items():
            if (is_open or inner.may_have_tag(hint)) and "ClassVar" not in str(hint):
                found[name] = (hint, inner)
    return found


def _is_tagged_itself(hint: object) -> bool:
    """Return whether `hint` is a tag, or an array annotation of devtypes or jaxtyping."""
    is_ours = isinstance(hint, (ArrayKind, Tag)) or is_bare_tag(hint)
    return is_ours or shapes.is_array_hint(hint) or shapes.is_pytree_hint(hint)


def is_unpacked(hint: object) -> bool:
    return typing.get_origin(hint) in _UNPACKS or getattr(hint, "__unpacked__", False) is True


def is_namedtuple(hint: object) -> bool:
    return isinstance(hint, type) and issubclass(hint, tuple) and hasattr(hint, "_fields")


def _is_untagged_tensor(hint: object) -> bool:
    if isinstance(hint, ArrayKind):
        return hint.torch_only and not (hint.tags or hint.scalar)
    return hint is getattr(lookup.TORCH.loaded(), "Tensor", ArrayKind)


def _is_record(hint: object) -> bool:
    return isinstance(hint, type) and (
        extensions.is_typeddict(hint) or dataclasses.is_dataclass(hint) or is_namedtuple(hint)
    )


def _is_container(origin: object) -> bool:
    """Return whether `origin` is a standard container class.

    A user's generic class may mean anything by its arguments.
    """
    return (
        isinstance(origin, type)
        and origin.__module__ in ("builtins", "collections", "collections.abc")
        and issubclass(origin, abc.Iterable)
    )


def _is_alias(hint: object) -> bool:
    return type(hint).__name__ == "TypeAliasType"


def _alias_value(hint: Any) -> Any:
    alias, args = typing.get_origin(hint) or hint, typing.get_args(hint)
    try:
        value = alias.__value__
    except NameError as error:
        raise UnresolvedAnnotationError(f"the annotation {alias.__name__!r} cannot be resolved: {error}") from error
    given = dict(zip(alias.__type_params__, args, strict=False))
    if isinstance(value, typing.TypeVar):
        return given.get(value, value)
    parameters = () if isinstance(value, type) else getattr(value, "__parameters__", ())
    return value[tuple(given.get(parameter, Any) for parameter in parameters)] if given and parameters else value


def _text(hint: str | typing.ForwardRef) -> str:
    return hint if isinstance(hint, str) else hint.__forward_arg__


def _union(arms: tuple[Any, ...]) -> Any:
    return typing.Union[arms]  # noqa: UP007
