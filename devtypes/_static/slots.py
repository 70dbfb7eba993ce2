"""Lists the parameters, results and fields that `devtypes annotate` may tag, and where in each the tag would go."""

import ast
from collections.abc import Iterator

from devtypes._core.tags import ALIASES, parse_device
from devtypes._source import imports
from devtypes._source.syntax import Definition, end, last_name, start
from devtypes._static.domain.values import Class, Scope
from devtypes._static.inferred import RESULT, Leaf, Slot
from devtypes._static.resolve import annotations, hints
from devtypes._static.resolve.hints import Hint
from devtypes._static.resolve.resolver import Resolver

_QUALIFIERS = ("ClassVar", "Final", "InitVar")
"""The forms that must be outermost in a field's annotation."""


class SlotReader:
    """Reads the annotations that are written in one scope, or there in the body of `owner`."""

    def __init__(self, resolver: Resolver, scope: Scope, owner: Class | None) -> None:
        self._resolver, self._scope, self._owner = resolver, scope, owner

    def of_function(self, node: Definition, has_receiver: bool) -> Iterator[Slot]:
        """Yield the parameters and results that hold tensors, name a device, or do not say what they are."""
        spec = node.args
        for parameter in [*(spec.posonlyargs + spec.args)[has_receiver:], *spec.kwonlyargs]:
            if (slot := self._slot(parameter.arg, parameter.annotation)) is not None:
                yield slot
        written = node.returns
        members = {RESULT: written}
        is_tuple = isinstance(written, ast.Subscript) and last_name(written.value).lower() == "tuple"
        if isinstance(written, ast.Subscript) and is_tuple and self._read(written).kind == "tuple":
            items = getattr(written.slice, "elts", [written.slice])
            members = {f"{RESULT}.{position}": item for position, item in enumerate(items)}
        for name, member in members.items():
            if (slot := self._slot(name, member)) is not None and slot.kind != "device":
                yield slot

    def of_fields(self, node: ast.ClassDef) -> Iterator[Slot]:
        """Yield the annotated fields of a class's own body that hold tensors, or an object that may have a device."""
        for statement in node.body:
            if not isinstance(statement, ast.AnnAssign) or not isinstance(statement.target, ast.Name):
                continue
            name, written = statement.target.id, statement.annotation
            if any(qualifier in ast.unparse(written) for qualifier in _QUALIFIERS):
                continue
            hint = self._read(written)
            if hint.is_contract or _has_tensors(hint):
                yield self._of_tensors(name, written, hint)
            elif hint.declares_type and not hint.inner and not hint.call:
                yield Slot(name, "object", whole=_leaf(written))

    def _read(self, annotation: ast.expr) -> Hint:
        return annotations.read(self._resolver, annotation, self._scope, self._owner)

    def _slot(self, name: str, written: ast.expr | None) -> Slot | None:
        if written is None:
            return Slot(name, "unannotated")
        hint = self._read(written)
        if hint.kind in ("any", "parameter") and not (hint.is_contract or hint.declares_type):
            return Slot(name, "any", whole=_leaf(written))
        if annotations.is_module(self._resolver, hint) and (hint.is_contract or name == RESULT):
            return Slot(name, "object", tag=_alias_of(hint), whole=_leaf(written))
        if hint.kind == "device":
            return Slot(name, "device", (_leaf(written),), tag=_alias_of(hint))
        return self._of_tensors(name, written, hint) if hint.is_contract or _has_tensors(hint) else None

    def _of_tensors(self, name: str, written: ast.expr, hint: Hint) -> Slot:
        parts = list(hints.parts(hint))
        if hint.is_contract and any(part.fields for part in parts):
            return Slot(name, "batch", tag="Same" if _alias_of(hint) == "Same" else "?")
        leaves = list(self._leaves(written))
        has_other_arrays = any(part.kind == "array" and not part.is_tensor for part in parts)
        return Slot(
            name,
            "tensors",
            () if None in leaves else tuple(filter(None, leaves)),
            tag=_alias_of(hint),
            whole=None if has_other_arrays else _leaf(written),
        )

    def _leaves(self, node: ast.expr) -> Iterator[Leaf | None]:
        """Yield the parts of an annotation that can take a `Device[...]` tag, and None for tensor parts that cannot."""
        hint = self._read(node)
        if not _has_tensors(hint):
            return
        if isinstance(node, ast.BinOp):
            inner = [node.left, node.right]
        elif isinstance(node, ast.Subscript) and not (
            hint.is_tensor and last_name(node.value) not in ("Optional", "Union")
        ):
            inner = getattr(node.slice, "elts", [node.slice])
            inner = inner[:1] if last_name(node.value) == "Annotated" else inner
        else:
            # A tag on an alias holds for all that is in the value, so that must be nothing but tensors and plain data.
            is_pure = all(
                part.is_tensor or part.inner or part.kind in ("number", "plain") for part in hints.parts(hint)
            )
            yield _leaf(node, imports.meaning(self._scope.source, node) == "torch.Tensor") if is_pure else None
            return
        leaves = [leaf for part in inner for leaf in self._leaves(part)]
        yield from leaves or [None]


def _leaf(node: ast.expr, is_plain: bool = False) -> Leaf:
    return Leaf(start(node), end(node), is_plain)


def _alias_of(hint: Hint) -> str:
    """Return the name of the shorthand for an annotation's only device tag: "" if untagged, "?" if there is none.

    Several different tags also give "?".
    """
    tags = {tag for part in hints.parts(hint) for tag in part.tags}
    aliases = [alias for alias, text in ALIASES.items() if tags == {parse_device(text)}]
    return "" if not tags else aliases[0] if aliases else "?"


def _has_tensors(hint: Hint) -> bool:
    return hint.is_tensor or any(map(_has_tensors, hint.inner))
