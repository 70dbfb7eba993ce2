"""Reads annotations for the static analysis: devtypes' tags, and what ordinary hints say about a value's kind."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field, replace
from typing import Literal

from devtypes._core.errors import AnnotationError
from devtypes._core.tags import DeviceTag, FrameworkTag, parse_device, parse_framework
from devtypes._source.syntax import last_name
from devtypes._static.domain.queries import string
from devtypes._static.domain.references import Alias, External
from devtypes._static.domain.structures import UNKNOWN, Value
from devtypes._static.domain.values import Class, DeviceValue, Scope
from devtypes._static.resolve import classes
from devtypes._static.resolve.resolver import Resolver

HintKind = Literal[
    "any", "parameter", "none", "array", "scalar", "device", "number", "plain", "sequence", "tuple", "mapping", "record"
]
Tag = DeviceTag | FrameworkTag


@dataclass(frozen=True, slots=True)
class Hint:
    """The parsed form of an annotation: the kind of value that it describes, and its device and framework tags.

    A "sequence" or a "mapping" has one inner hint, and a "tuple" one for each member.
    """

    kind: HintKind = "any"
    framework: str | None = None
    tags: tuple[Tag, ...] = ()
    inner: tuple[Hint, ...] = ()
    fields: dict[str, Hint] = field(default_factory=dict)
    cls: Class | None = None
    """The class of a "record" whose fields are attributes."""
    optional: bool = False
    is_unpacked: bool = False
    """Whether it describes all of `*args` or `**kwargs`, and not each of them."""
    or_scalar: bool = False
    """Whether a 0-dim tensor from elsewhere is accepted too."""

    @property
    def is_contract(self) -> bool:
        return bool(self.tags) or any(hint.is_contract for hint in (*self.inner, *self.fields.values()))


ANY = Hint()
DECLARERS = ("typing.TypeVar", "typing.NewType", "typing.TypeAliasType", "typing.TypedDict")
"""The functions whose result is a type."""
_TENSOR = Hint("array", "torch")
_TAG_ALIASES = {"Same": "same", "CPU": "cpu", "CUDA": "cuda", "Own": "self"}
_SIMPLE = {
    **dict.fromkeys(("torch.Tensor", "devtypes.Tensor", "torch.FloatTensor", "torch.LongTensor"), _TENSOR),
    **dict.fromkeys(("torch.BoolTensor", "torch.IntTensor", "torch.nn.Parameter"), _TENSOR),
    **dict.fromkeys(("builtins.int", "builtins.float", "builtins.bool"), Hint("number")),
    **dict.fromkeys(("builtins.str", "torch.dtype", "torch.Size", "torch.Generator"), Hint("plain")),
    **dict.fromkeys(("numpy.ndarray", "numpy.typing.NDArray"), Hint("array", "numpy")),
    **dict.fromkeys(("devtypes.CpuScalar", "devtypes.AnyScalar"), Hint("scalar")),
    "devtypes.Array": Hint("array"),
    "jax.Array": Hint("array", "jax"),
    "jax.numpy.ndarray": Hint("array", "jax"),
    "tensorflow.Tensor": Hint("array", "tensorflow"),
    "torch.device": Hint("device"),
}
_SEQUENCES = frozenset({"list", "sequence", "mutablesequence", "iterable", "iterator", "collection", "generator"})
_SEQUENCES |= {
    "set",
    "frozenset",
    "deque",
    "asynciterator",
    "asyncgenerator",
    "asynciterable",
    "valuesview",
    "reversible",
}
_MAPPINGS = frozenset({"dict", "mapping", "mutablemapping", "ordereddict", "defaultdict", "chainmap"})
_TRANSPARENT = frozenset({"final", "classvar", "required", "notrequired", "readonly", "initvar"})


def read(resolver: Resolver, node: ast.expr | None, scope: Scope) -> Hint:
    """Return the parsed form of an annotation that is written in `scope`."""
    if node is None:
        return ANY
    hint: Hint | None = resolver.memo.get(node)
    if hint is None:
        resolver.memo[node] = ANY  # an alias that contains itself ends here
        hint = resolver.memo[node] = _Reader(resolver, scope).hint(node)
    return hint


def check(resolver: Resolver, node: ast.expr) -> None:
    """Report anything that is malformed in an annotation, wherever in the file it stands."""
    _Reader(resolver, resolver.ctx.scope).hint(node)


class _Reader:
    def __init__(self, resolver: Resolver, scope: Scope, quoted: ast.expr | None = None) -> None:
        self._resolver = resolver
        self._scope = scope
        self._quoted = quoted
        """The string that the annotation was parsed from, whose nodes have no position in the file."""

    def _resolve(self, node: ast.expr) -> Value:
        root = node
        while type(root) is ast.Attribute:
            root = root.value
        if type(root) is not ast.Name:
            return UNKNOWN
        value = self._resolver.ctx.detached(self._scope, lambda: self._resolver.evaluate(node))
        return External("torch.Tensor") if type(value) is DeviceValue and value.part == "tensor type" else value

    def _report(self, node: ast.expr, message: str) -> None:
        if self._scope.source is self._resolver.ctx.source:
            site = self._resolver.ctx.within(self._scope, lambda: self._resolver.ctx.site(self._quoted or node))
            self._resolver.complain(site, message)

    def hint(self, node: ast.expr) -> Hint:
        if isinstance(node, ast.Constant):
            return self._literal(node)
        if isinstance(node, ast.BinOp):
            return _union([self.hint(node.left), self.hint(node.right)])
        if isinstance(node, ast.Subscript):
            return self._generic(node)
        if isinstance(node, ast.Call):
            return self._declared(node)
        if isinstance(node, ast.Starred):
            return replace(self.hint(node.value), is_unpacked=True)
        value = self._resolve(node)
        if type(value) is Alias:
            return read(self._resolver, value.node, value.scope)
        if type(value) is Class:
            return self._record(value)
        return _SIMPLE.get(value.name, ANY) if type(value) is External else ANY

    def _declared(self, node: ast.Call) -> Hint:
        """Return the hint for a type that is made by a call, such as `TypeVar(...)` or `TypedDict(...)`."""
        kind, given = last_name(node.func), [*node.args[1:], *(k.value for k in node.keywords if k.arg == "bound")]
        if kind == "TypedDict" and given and type(keys := given[0]) is ast.Dict:
            pairs = zip(keys.keys, keys.values, strict=True)
            return Hint("record", fields={str(getattr(key, "value", "")): self.hint(value) for key, value in pairs})
        if kind == "TypeVar" and not given:
            return Hint("parameter")
        return _union([*map(self.hint, given)]) if given and f"typing.{kind}" in DECLARERS else ANY

    def _literal(self, node: ast.Constant) -> Hint:
        if not isinstance(node.value, str) or self._quoted is not None:
            return Hint("none") if node.value is None else ANY
        try:
            inner = ast.parse(node.value.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError):
            return ANY
        return _Reader(self._resolver, self._scope, node).hint(inner)

    def _record(self, cls: Class) -> Hint:
        resolver = self._resolver
        if not resolver.reads_devtypes and not any("TypedDict" in ast.unparse(base) for base in cls.node.bases):
            return ANY
        has_keys = classes.library_base(resolver, cls) == "typing.TypedDict"
        if not has_keys and not classes.is_record(resolver, cls):
            return ANY
        fields = {
            name: read(resolver, line.annotation, base.scope) for base, line, name in classes.fields(resolver, cls)
        }
        hint = Hint("record", fields=fields, cls=None if has_keys else cls)
        return hint if has_keys or hint.is_contract else ANY

    def _generic(self, node: ast.Subscript) -> Hint:
        base = self._resolve(node.value)
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if type(base) is Class:
            return self._record(base)
        if type(base) is Alias:
            return self._applied(base, items)
        if type(base) is not External or not items:
            return ANY
        package, short = base.name.partition(".")[0], base.name.rpartition(".")[2].lower()
        if base.name in ("devtypes.Tensor", "devtypes.Array"):
            return self._array(node, base.name == "devtypes.Tensor", items)
        if base.name in ("devtypes.Device", "devtypes.Framework"):
            self._tag(node)
            return ANY
        if base.name == "jaxtyping.PyTree":
            return replace(self.hint(items[0]), kind="any")
        if short == "unpack":
            return replace(self.hint(items[0]), is_unpacked=True)
        if package == "jaxtyping" or short in _TRANSPARENT:
            return self.hint(items[0])
        if short == "annotated":
            hint = self.hint(items[0])
            return replace(hint, tags=(*hint.tags, *filter(None, map(self._tag, items[1:]))))
        if short in ("optional", "union"):
            return _union([*map(self.hint, items), *([Hint("none")] if short == "optional" else [])])
        if short == "tuple" and getattr(items[-1], "value", None) is not Ellipsis:
            return _tuple([*map(self.hint, items)])
        if short == "tuple" or short in _SEQUENCES:
            return Hint("sequence", inner=(self.hint(items[0]),))
        if short in _MAPPINGS:
            return Hint("mapping", inner=(self.hint(items[-1]),))
        return Hint("plain") if short == "literal" else _SIMPLE.get(base.name, ANY)

    def _applied(self, alias: Alias, items: list[ast.expr]) -> Hint:
        """Return the hint for a subscripted generic alias. A single argument replaces the alias's type parameters."""
        hint = read(self._resolver, alias.node, alias.scope)
        return _filled(hint, self.hint(items[0])) if len(items) == 1 else hint

    def _array(self, node: ast.Subscript, is_tensor: bool, items: list[ast.expr]) -> Hint:
        tags = [self._tag(item) for item in items]
        first, rest = ast.unparse(items[0]), items[1:]
        if isinstance(items[0], ast.Constant):
            name = items[0].value if isinstance(items[0].value, str) and " " not in items[0].value else "same"
            spelling = f'Tensor[Device["{name}"], ...]' if is_tensor else f'Array[Device["{name}"]]'
            self._report(node, f"{first} is not a tag; write {spelling}")
        elif is_tensor and isinstance(tags[0], FrameworkTag):
            self._report(node, f"a Tensor is always torch's; write Array[{first}] to name a framework")
        elif is_tensor and any(tags[1:]):
            extras = ", ".join(map(ast.unparse, rest))
            self._report(node, f"Tensor[...] takes one tag; write Annotated[Tensor[{first}, ...], {extras}]")
        elif is_tensor and (len(rest) > 1 or (rest and getattr(rest[0], "value", None) is not Ellipsis)):
            shape = " ".join(str(getattr(item, "value", "...")) for item in rest)
            advice = f'write Float[Tensor[{first}], "{shape}"], with Float from jaxtyping'
            self._report(node, f"Tensor[...] takes no shape; {advice}")
        return Hint("array", "torch" if is_tensor else None, tuple(filter(None, tags)))

    def _tag(self, node: ast.expr) -> Tag | None:
        value = self._resolve(node.value if isinstance(node, ast.Subscript) else node)
        if type(value) is Alias and not isinstance(node, ast.Subscript) and value.node is not node:
            return (
                _Reader(self._resolver, value.scope)._tag(value.node) if isinstance(value.node, ast.Subscript) else None
            )
        if type(value) is not External or not value.name.startswith("devtypes."):
            return None
        kind = value.name.rpartition(".")[2]
        if kind in _TAG_ALIASES:
            return parse_device(_TAG_ALIASES[kind])
        if kind not in ("Device", "Framework"):
            return None
        if not isinstance(node, ast.Subscript):
            self._report(node, f'{kind} needs a name; write {kind}["same"]')
            return None
        texts = [self._text(kind, item) for item in getattr(node.slice, "elts", [node.slice])]
        try:
            return None if None in texts else (parse_device if kind == "Device" else parse_framework)(*texts)  # type: ignore[arg-type]
        except AnnotationError as error:
            self._report(node, str(error))
            return None

    def _text(self, kind: str, node: ast.expr) -> object:
        """Return the text of one item inside `Device[...]` or `Framework[...]`, or None if only a run could tell."""
        if isinstance(node, ast.Constant):
            return "" if node.value is None else node.value
        value = self._resolve(node)
        if isinstance(node, ast.Name) and value is UNKNOWN and not self._scope.source.assigns(node.id):
            self._report(
                node,
                f'{kind}[{node.id}] has no quotes; write {kind}["{node.id}"]. If ruff removed them (UP037), '
                "use the aliases Same, CPU, CUDA and Own, or turn that rule off",
            )
        return string(value)


def _filled(hint: Hint, argument: Hint) -> Hint:
    if hint.kind == "parameter":
        return replace(argument, tags=(*argument.tags, *hint.tags), optional=argument.optional or hint.optional)
    return replace(hint, inner=tuple(_filled(inner, argument) for inner in hint.inner))


def _tuple(members: list[Hint]) -> Hint:
    flat = [part for member in members for part in (member.inner if member.is_unpacked else (member,))]
    if all(member.kind == "tuple" for member in members if member.is_unpacked):
        return Hint("tuple", inner=tuple(flat))
    return Hint("sequence", inner=(flat[0],)) if flat and all(part == flat[0] for part in flat) else ANY


def _leaf_tags(hint: Hint) -> tuple[Tag, ...]:
    """Return the tags that hold for everything in a value, if they are the same throughout, and otherwise none."""
    inner = {_leaf_tags(member) for member in hint.inner}
    return hint.tags or (inner.pop() if len(inner) == 1 else ())


def _union(options: list[Hint]) -> Hint:
    """Return the hint for a union of `options`. None and the scalar types become flags of the result."""
    optional = any(option.kind == "none" or option.optional for option in options)
    or_scalar = any(option.kind == "scalar" or option.or_scalar for option in options)
    others = [option for option in options if option.kind not in ("none", "scalar")]
    return replace(_combined(others) if others else ANY, optional=optional, or_scalar=or_scalar)


def _combined(options: list[Hint]) -> Hint:
    """Return one hint that holds for each of `options`, or `ANY` if they have nothing useful in common."""
    kinds = {option.kind for option in options}
    if "device" in kinds and kinds <= {"device", "plain", "number"}:
        devices = [option for option in options if option.kind == "device"]
        return devices[0] if len(devices) == 1 else ANY
    if (contract := _combined_contract(options)) is not None:
        return contract
    if kinds <= {"number", "plain"}:
        return Hint("number" if kinds == {"number"} else "plain")
    return options[0] if all(option == options[0] for option in options) else ANY


def _combined_contract(options: list[Hint]) -> Hint | None:
    """Return the hint for a union whose tags hold whichever option a tensor takes, or None for any other union."""
    kinds = {option.kind for option in options}
    tagged = [option for option in options if option.is_contract]
    if len(tagged) == 1 and kinds <= {tagged[0].kind, "number", "plain"} and len(kinds) == len(options) > 1:
        return replace(tagged[0], kind="any", inner=(), fields={}) if tagged[0].tags else tagged[0]
    if len(tagged) == len(options) > 1:
        tags = {_leaf_tags(option) for option in options}
        if len(tags) == 1 and () not in tags:
            return options[0] if all(option == options[0] for option in options) else Hint(tags=tags.pop())
    return None
