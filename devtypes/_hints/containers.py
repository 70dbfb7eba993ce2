"""Checks containers against their annotations. Every element is checked, where beartype would look at one."""

from collections import abc, deque
from typing import Any

from devtypes._core.tags import BATCH_VARIABLES, DeviceTag
from devtypes._frameworks import lookup
from devtypes._hints.bindings import Bindings
from devtypes._hints.nodes import Node, index, wrong_type
from devtypes._hints.shapes import NO_AXES
from devtypes._hints.violations import Use, Violation, WrongContent


class Elements(Node):
    """Checks every element of a collection annotated as `list[T]`, `Sequence[T]`, `tuple[T, ...]` or the like."""

    def __init__(self, kind: type, element: Node) -> None:
        self.kind, self.element, self.binds = kind, element, element.binds

    def check(self, value: Any, path: str, call: Bindings) -> Violation | None:
        if isinstance(value, (list, tuple)):
            fits = isinstance(value, self.kind)
        elif _is_torch_list(value):
            fits = self.kind is abc.Sequence or isinstance(value, self.kind)  # They are sequences in all but name.
        else:
            fits = isinstance(value, self.kind) and not isinstance(value, str)
            # Going through anything else might use it up, or load a whole data set.
            if fits and not isinstance(value, (deque, abc.Sequence, abc.Set, abc.MappingView)):
                return None
        if not fits:
            return wrong_type(path, value, f"a {self.kind.__name__}")
        for position, item in enumerate(value):
            if (violation := self.element.check(item, f"{path}[{position}]", call)) is not None:
                return violation
        return None


class Members(Node):
    """Checks each member of a fixed-length tuple such as `tuple[A, B]`.

    At most one member is variadic, as in `tuple[A, *tuple[B, ...]]`.
    """

    def __init__(self, members: list[Node], variadic: int | None, kinds: tuple[type, ...]) -> None:
        self.members, self.variadic, self.kinds = tuple(members), variadic, kinds
        self.binds = any(member.binds for member in members)

    def check(self, value: Any, path: str, call: Bindings) -> Violation | None:
        if not isinstance(value, self.kinds):
            return wrong_type(path, value, "a tuple")
        members, at = self.members, self.variadic
        assert isinstance(value, (tuple, list))
        if at is not None:
            members = members[:at] + members[at : at + 1] * max(len(value) - len(members) + 1, 0) + members[at + 1 :]
        if len(value) != len(members):
            return WrongContent(path, f"must have {len(members)} members, not {len(value)}", is_wrong_type=True)
        for position, member in enumerate(members):
            if (violation := member.check(value[position], f"{path}[{position}]", call)) is not None:
                return violation
        return None


class Entries(Node):
    """Checks every key and value of a mapping annotated as `dict[K, V]`, `Mapping[K, V]` or the like."""

    def __init__(self, kind: type, key: Node, item: Node) -> None:
        self.kind, self.key, self.item, self.binds = kind, key, item, key.binds or item.binds

    def check(self, value: Any, path: str, call: Bindings) -> Violation | None:
        if not isinstance(value, self.kind) and not (self.kind is abc.Mapping and _is_torch_dict(value)):
            return wrong_type(path, value, f"a {self.kind.__name__}")
        mapping: Any = value
        for key, item in mapping.items():
            if (violation := self.key.check(key, f"the key of {index(path, key)}", call)) is not None:
                return violation
            if (violation := self.item.check(item, index(path, key), call)) is not None:
                return violation
        return None


class Keys(Node):
    """Checks that a dict has the required keys of a TypedDict, and that each value fits its annotation."""

    def __init__(self, name: str, keys: dict[str, Node], required: tuple[str, ...]) -> None:
        self.name, self.keys, self.required = name, keys, required
        self.binds = any(node.binds for node in keys.values())

    def check(self, value: Any, path: str, call: Bindings) -> Violation | None:
        if not isinstance(value, abc.Mapping):
            return wrong_type(path, value, f"a dict ({self.name})")
        for key in self.required:
            if key not in value:
                return WrongContent(path, f"lacks the key '{key}' of {self.name}", is_wrong_type=True)
        for key, node in self.keys.items():
            if key in value and (violation := node.check(value[key], index(path, key), call)) is not None:
                return violation
        return None


class Fields(Node):
    """Checks each annotated field of an object, such as a dataclass or a NamedTuple.

    A name such as "d" in `Device["d"]` is shared with the function's signature. Axis names are the object's own, as
    they are to jaxtyping, so two batches may differ in size.
    """

    def __init__(self, kind: type, fields: dict[str, Node]) -> None:
        self.kind, self.fields = kind, fields
        self.binds = any(node.binds for node in fields.values())

    def check(self, value: Any, path: str, call: Bindings) -> Violation | None:
        if not isinstance(value, self.kind):
            return wrong_type(path, value, self.kind.__name__)
        axes, call.axes = call.axes, NO_AXES
        violation = check_fields(self.fields, value, f"{path}.", call)
        call.axes = axes
        return violation


class OwnVariables(Node):
    """Checks an object's fields so that a name such as "d" in `Device["d"]` is local to it, unless it is in `shared`.

    The `tags` on the object as a whole then hold for the fields tagged `Device["same"]` or `Device["self"]`.
    """

    def __init__(self, inner: Node, tags: tuple[DeviceTag, ...], shared: tuple[str, ...] = ()) -> None:
        self.inner, self.tags, self.shared = inner, tags, shared
        self.binds = bool(shared) or any(tag.variable for tag in tags)

    def check(self, value: Any, path: str, call: Bindings) -> Violation | None:
        outer = call.devices
        call.devices = {name: outer[name] for name in self.shared if name in outer}
        if (home := lookup.own_device(value)) is not None:
            call.devices["self"] = (Use(path, value, home),)
        violation = self.inner.check(value, path, call)
        own, call.devices = call.devices, outer
        for name in self.shared:
            if name in own:
                outer[name] = own[name]
        for name in BATCH_VARIABLES:
            for use in own.get(name, ()):
                for tag in self.tags:
                    violation = violation or call.apply_device(tag, use.value, use.path, use.found)
        return violation


def check_fields(fields: dict[str, Node], owner: object, prefix: str, call: Bindings) -> Violation | None:
    """Check the attributes of `owner` against `fields`, and return the first violation.

    None and unset ones are skipped.
    """
    for name, node in fields.items():
        item = getattr(owner, name, None)
        if item is not None and (violation := node.check(item, prefix + name, call)) is not None:
            return violation
    return None


def _is_torch_list(value: object) -> bool:
    torch = lookup.TORCH.loaded()
    return torch is not None and isinstance(value, (torch.nn.ParameterList, torch.nn.ModuleList, torch.nn.Sequential))


def _is_torch_dict(value: object) -> bool:
    torch = lookup.TORCH.loaded()
    return torch is not None and isinstance(value, (torch.nn.ParameterDict, torch.nn.ModuleDict))
