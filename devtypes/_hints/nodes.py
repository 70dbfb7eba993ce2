"""Defines the tree of checks that an annotation is read into, with one class of node for each kind of annotation."""

import enum
import sys
from collections import abc, deque
from typing import Any

from devtypes._core.errors import DeviceMismatchError, FrameworkMismatchError
from devtypes._core.tags import ANYWHERE, WITHOUT_DEVICE, DeviceTag, FrameworkTag
from devtypes._frameworks import lookup
from devtypes._frameworks.tracing import is_tracer_placeholder
from devtypes._hints import shapes
from devtypes._hints.bindings import Bindings
from devtypes._hints.depth import descend
from devtypes._hints.kinds import ArrayKind
from devtypes._hints.violations import Use, Violation, WrongContent, WrongFramework, WrongType

_TORCH = FrameworkTag(names=("torch",))


class Node:
    """Checks values against one annotation. This base class accepts anything."""

    binds = False
    """Whether a check may bind a device or framework variable."""

    def check(self, value: Any, path: str, call: Bindings) -> Violation | None:
        return None


ANYTHING = Node()


def wrong_type(path: str, value: object, expected: str) -> Violation | None:
    return None if is_tracer_placeholder(value) else WrongType(path, value, expected)


class ArrayNode(Node):
    """Checks that a value is the array that `Tensor[...]` or `Array[...]` asks for, on the right device."""

    def __init__(self, hint: ArrayKind, tags: tuple[DeviceTag | FrameworkTag, ...]) -> None:
        self.torch_only, self.scalar, self.noun = hint.torch_only, hint.scalar, hint.noun()
        self.tags = frameworks_first(tags)
        self.binds = any(tag.variable for tag in self.tags)
        first = self.tags[0] if self.tags and not self.scalar else None
        self._lone_tag = first if isinstance(first, DeviceTag) else None

    def check(self, value: Any, path: str, call: Bindings) -> Violation | None:
        if self._lone_tag is not None and lookup.is_tensor(value):  # Most elements of most containers.
            return call.apply_device(self._lone_tag, value, path, value.device)
        framework = lookup.array_framework(value)
        if framework is None:
            return wrong_type(path, value, self.noun)
        if self.torch_only and framework != "torch":
            return WrongFramework(Use(path, value, framework), _TORCH, is_wrong_type=True)
        if self.scalar and value.dim() != 0:
            return WrongContent(path, f"must be {self.noun}", is_wrong_type=True)
        for tag in self.tags:
            if (violation := call.apply(tag, value, path)) is not None:
                return violation
        return None


class Tagged(Node):
    """Checks a value against `Annotated[T, Device[...], Framework[...]]`.

    On a container, the tags hold for everything in it.
    """

    def __init__(self, inner: Node, tags: tuple[DeviceTag | FrameworkTag, ...], takes_index: bool = False) -> None:
        self.inner, self.tags = inner, frameworks_first(tuple(tag for tag in tags if tag != ANYWHERE))
        self.takes_index = takes_index
        """Whether the annotated type is that of a device, so that an integer is the index of a GPU."""
        self.binds = inner.binds or any(tag.variable for tag in tags)

    def check(self, value: Any, path: str, call: Bindings) -> Violation | None:
        if (violation := self.inner.check(value, path, call)) is not None:
            return violation
        if self.takes_index and type(value) is int:
            for tag in self.tags:
                if isinstance(tag, DeviceTag):
                    violation = violation or call.apply_device(tag, value, path, lookup.gpu_at(value))
            return violation
        return self._apply(value, path, call, is_inner=False)

    def _apply(self, value: Any, path: str, call: Bindings, is_inner: bool) -> Violation | None:
        is_plain = isinstance(value, WITHOUT_DEVICE) and not isinstance(value, enum.Enum)
        if value is None or is_plain or is_tracer_placeholder(value):
            return None
        if isinstance(value, (str, bytes, enum.Enum)) and is_inner:
            return None  # A label in a batch, not a device.
        if isinstance(value, tuple) and type(value).__name__ == "PackedSequence":
            return self._apply(value[0], f"{path}.data", call, is_inner=True)  # Its batch sizes stay on the CPU.
        if isinstance(value, (list, tuple, set, frozenset, deque, abc.Mapping)) and not hasattr(value, "device"):
            if not is_inner:
                return self._apply_to_items(value, path, call)
            return descend(self._apply_to_items, self, value, path, call)
        for tag in self.tags:
            if (violation := call.apply(tag, value, path, warns=call.thorough and not is_inner)) is not None:
                return violation
        return None

    def _apply_to_items(self, value: Any, path: str, call: Bindings) -> Violation | None:
        for key, item in value.items() if isinstance(value, abc.Mapping) else enumerate(value):
            if (violation := self._apply(item, index(path, key), call, is_inner=True)) is not None:
                return violation
        return None


class Shaped(Node):
    """Checks an array's shape and dtype against a jaxtyping annotation such as `Float[T, "b c"]`."""

    def __init__(self, inner: Node, hint: Any) -> None:
        self.inner, self.rule, self.binds = inner, shapes.ShapeRule(hint), inner.binds
        self.wanted = f'{hint.dtype.__name__}[..., "{hint.dim_str}"]'

    def check(self, value: Any, path: str, call: Bindings) -> Violation | None:
        if (violation := self.inner.check(value, path, call)) is not None:
            return violation
        if not call.thorough or is_tracer_placeholder(value):
            return None
        if getattr(value, "is_nested", False) is True:
            return None  # A nested tensor has no one shape.
        if not (hasattr(value, "shape") and hasattr(value, "dtype")):
            return WrongType(path, value, "an array")
        if not shapes.has_known_shape(value):
            return None
        outcome = self.rule.check(call.axes, value, call.names, call.values)
        if isinstance(outcome, str):
            return WrongContent(path, f"has shape {tuple(value.shape)} and is not {self.wanted}: {outcome}")
        call.axes = outcome
        return None


class PyTree(Node):
    """Checks the devices of the leaves of a jaxtyping `PyTree[T]`, and has jaxtyping check its structure and shapes."""

    def __init__(self, hint: Any, leaf: Node, devices_only: bool) -> None:
        self._leaf_check = DevicesOnly(leaf) if devices_only else leaf
        self.hint, self.leaf, self.binds = hint, leaf, leaf.binds

    def check(self, value: Any, path: str, call: Bindings) -> Violation | None:
        if not call.thorough:
            return None
        trees = sys.modules["jax.tree_util"]

        def is_leaf(item: object) -> bool:
            violation = self.leaf.check(item, path, Bindings(thorough=False))
            return violation is None or not violation.is_wrong_type

        call.thorough = False
        try:
            for keys, item in trees.tree_leaves_with_path(value, is_leaf=is_leaf):
                if (violation := self._leaf_check.check(item, path + trees.keystr(keys), call)) is not None:
                    return violation
        finally:
            call.thorough = True
        if self._leaf_check is not self.leaf:
            return None
        outcome = shapes.ask_jaxtyping(self.hint, call.axes, value, dict(zip(call.names, call.values, strict=True)))
        if isinstance(outcome, str):
            return WrongContent(path, f"is not {self.hint.__name__}: {outcome}")
        call.axes = outcome
        return None


class AllOf(Node):
    """Runs several annotation checks on one value, and returns the first violation."""

    def __init__(self, *parts: Node) -> None:
        self.parts, self.binds = parts, any(part.binds for part in parts)

    def check(self, value: Any, path: str, call: Bindings) -> Violation | None:
        for part in self.parts:
            if (violation := part.check(value, path, call)) is not None:
                return violation
        return None


class OneOf(Node):
    """Checks that a value fits at least one arm of a union."""

    def __init__(self, arms: list[Node], name: str) -> None:
        # A value that an arm exempts, as in `Tensor[Same] | CpuScalar`, must not bind the other arm's variable.
        self.arms = tuple(sorted(arms, key=lambda arm: arm.binds))
        self.name, self.binds = name, any(arm.binds for arm in arms)

    def check(self, value: Any, path: str, call: Bindings) -> Violation | None:
        nearest: Violation | None = None
        devices, frameworks, axes = call.devices, call.frameworks, call.axes
        walk = call.walk
        mark = None if walk is None else walk.mark()
        for position, arm in enumerate(self.arms):
            call.devices, call.frameworks, call.axes = dict(devices), dict(frameworks), axes
            violation = arm.check(value, path, call)
            if walk is not None and violation is None:
                walk.commit(mark, [rival.check for rival in self.arms[position + 1 :]], value, path, call)
            elif walk is not None:
                walk.roll_back(mark)
            if violation is None:
                return None
            says_more = violation.path != path or not isinstance(violation, WrongType)
            if not violation.is_wrong_type or (says_more and (nearest is None or nearest.is_wrong_type)):
                nearest = violation
        call.devices, call.frameworks, call.axes = devices, frameworks, axes
        return WrongType(path, value, self.name) if nearest is None else nearest


class Otherwise(Node):
    """Checks a value against a union, or against `fallback` if its type fits no arm of the union."""

    def __init__(self, union: Node, fallback: Node) -> None:
        self.union, self.fallback, self.binds = union, fallback, union.binds

    def check(self, value: Any, path: str, call: Bindings) -> Violation | None:
        violation = self.union.check(value, path, call)
        return (
            self.fallback.check(value, path, call) if violation is not None and violation.is_wrong_type else violation
        )


class Recursion(Node):
    """Checks a value against an annotation that appears inside its own definition."""

    binds = True
    target = ANYTHING

    def check(self, value: Any, path: str, call: Bindings) -> Violation | None:
        return descend(self.target.check, self, value, path, call)


class DevicesOnly(Node):
    """Wraps an annotation's check so that it reports only wrong devices and frameworks, not wrong types or shapes.

    The values beside one of a wrong type are then still checked.
    """

    def __init__(self, inner: Node) -> None:
        self.inner, self.binds = inner, inner.binds

    def check(self, value: Any, path: str, call: Bindings) -> Violation | None:
        violation = self.inner.check(value, path, call)
        if violation is None or violation.is_wrong_type:
            return None
        return violation if violation.error in (DeviceMismatchError, FrameworkMismatchError) else None


def index(path: str, key: object) -> str:
    if isinstance(key, str):
        return f"{path}['{key}']"
    return f"{path}[{key}]" if isinstance(key, int) else f"{path}[...]"


def frameworks_first(tags: tuple[DeviceTag | FrameworkTag, ...]) -> tuple[DeviceTag | FrameworkTag, ...]:
    """Return the tags with the framework tags first.

    Where both differ, the framework is the cause: no move would fix it.
    """
    return tuple(sorted(tags, key=lambda tag: isinstance(tag, DeviceTag)))
