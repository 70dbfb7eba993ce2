"""Reads annotations for the static analysis: devtypes' tags, and what ordinary hints say about a value's kind."""

from __future__ import annotations

import ast
from dataclasses import replace

from devtypes._core.errors import AnnotationError
from devtypes._core.tags import ALIASES, DeviceTag, FrameworkTag, parse_device, parse_framework
from devtypes._source.syntax import callee_name, keyword, last_name
from devtypes._static.domain.queries import string
from devtypes._static.domain.references import Alias, External
from devtypes._static.domain.structures import UNKNOWN, Value
from devtypes._static.domain.values import Class, DeviceValue, Scope
from devtypes._static.resolve import classes, hints
from devtypes._static.resolve.hints import ANY, RECURSION, Hint, Tag
from devtypes._static.resolve.resolver import Resolver

DECLARERS = ("typing.TypeVar", "typing.NewType", "typing.TypeAliasType", "typing.TypedDict")
"""The functions whose result is a type."""
_TENSOR = Hint("array", "torch")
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


def read(resolver: Resolver, node: ast.expr | None, scope: Scope, owner: Class | None = None) -> Hint:
    """Return the parsed form of an annotation that is written in `scope`, or there in the body of `owner`."""
    if node is None:
        return ANY
    hint: Hint | None = resolver.memo.get(node)
    if hint is None:
        resolver.memo[node] = RECURSION
        hint = resolver.memo[node] = _Reader(resolver, scope, owner=owner).hint(node)
    return hint


def fields_of(resolver: Resolver, cls: Class) -> dict[str, Hint]:
    """Return the hints of the annotated attributes of a class and its bases."""
    key = ("fields", cls)
    if key not in resolver.memo:
        resolver.memo[key] = {}  # A class whose fields lead back to itself ends here.
        found = {}
        for base, line, name in classes.fields(resolver, cls):
            hint, tag = read(resolver, line.annotation, base.scope, base), tag_of_tensors(resolver, base)
            found[name] = hint if tag is None else hints.with_tensors_on(hint, tag)
        resolver.memo[key] = found
    fields: dict[str, Hint] = resolver.memo[key]
    return fields


def tag_of_tensors(resolver: Resolver, cls: Class | None) -> DeviceTag | None:
    """Return the tag that `@devchecked(tensors=...)` gives the untagged tensors of a class."""
    for decorator in cls.node.decorator_list if cls else ():
        if cls and callee_name(decorator) == "devchecked" and (written := keyword(decorator, "tensors")) is not None:
            tag = _Reader(resolver, cls.scope).tag(written)
            return tag if isinstance(tag, DeviceTag) else None
    return None


def is_module(resolver: Resolver, hint: Hint) -> bool:
    """Return whether a hint declares a torch module."""
    if hint.cls is not None:
        return resolver.reads_devtypes and classes.is_module(resolver, hint.cls)
    return hint.kind == "any" and hint.name.startswith("torch.nn.") and ".utils." not in hint.name


def _parameter_names(cls: Class) -> list[str]:
    """Return the names of a generic class's type parameters, in the order in which its arguments give them."""
    generic = (base for base in cls.node.bases if isinstance(base, ast.Subscript))
    listed = next((base.slice for base in generic if last_name(base.value) in ("Generic", "Protocol")), None)
    if listed is not None:
        return [last_name(item) for item in getattr(listed, "elts", [listed])]
    return [parameter.name for parameter in getattr(cls.node, "type_params", ())]


def check(resolver: Resolver, node: ast.expr) -> None:
    """Report anything that is malformed in an annotation, wherever in the file it stands."""
    _Reader(resolver, resolver.ctx.scope).hint(node)


class _Reader:
    def __init__(
        self, resolver: Resolver, scope: Scope, quoted: ast.expr | None = None, owner: Class | None = None
    ) -> None:
        self._owner = owner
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
        if self._owner is not None and node is root and _is_alias_in(self._owner, root.id):
            return classes.find(self._resolver, self._owner, root.id) or UNKNOWN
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
            return hints.union([self.hint(node.left), self.hint(node.right)])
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
            return self._class(value, [])
        if type(value) is External:
            return _SIMPLE.get(value.name) or (Hint(name=value.name) if value.name.startswith("torch.nn.") else ANY)
        # The parameters of `class Box[T]` and `type Pair[T]` are bound by no statement.
        is_parameter = type(node) is ast.Name and self._resolver.reads_devtypes and not self._is_bound(node.id)
        return Hint("parameter", name=last_name(node)) if is_parameter else ANY

    def _is_bound(self, name: str) -> bool:
        return bool(self._scope.source.bound(name) or self._scope.source.bound("*"))

    def _declared(self, node: ast.Call) -> Hint:
        """Return the hint for a type that is made by a call, such as `TypeVar(...)` or `TypedDict(...)`."""
        kind, given = last_name(node.func), [*node.args[1:], *(k.value for k in node.keywords if k.arg == "bound")]
        if kind == "TypedDict" and given and type(keys := given[0]) is ast.Dict:
            pairs = zip(keys.keys, keys.values, strict=True)
            return Hint("record", fields={str(getattr(key, "value", "")): self.hint(value) for key, value in pairs})
        if kind == "TypeVar" and not given:
            return Hint("parameter", name=str(getattr(node.args[0], "value", "")) if node.args else "")
        return hints.union([*map(self.hint, given)]) if given and f"typing.{kind}" in DECLARERS else ANY

    def _literal(self, node: ast.Constant) -> Hint:
        if not isinstance(node.value, str) or self._quoted is not None:
            return Hint("none") if node.value is None else ANY
        try:
            inner = ast.parse(node.value.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError):
            return ANY
        return _Reader(self._resolver, self._scope, node, self._owner).hint(inner)

    def _class(self, cls: Class, arguments: list[ast.expr]) -> Hint:
        """Return the hint for one of the program's classes, with the arguments of a generic one."""
        resolver = self._resolver
        if not resolver.reads_devtypes and not any("TypedDict" in ast.unparse(base) for base in cls.node.bases):
            return Hint(cls=cls)
        has_keys = classes.library_base(resolver, cls) == "typing.TypedDict"
        hint = Hint("record", fields=fields_of(resolver, cls), cls=None if has_keys else cls)
        if arguments:
            hint = hints.filled(hint, dict(zip(_parameter_names(cls), map(self.hint, arguments), strict=False)))
        if has_keys or (hint.is_contract and classes.is_record(resolver, cls)):
            return hint
        # Of any other object's variables, only "same" is shared with the call. The rest last as long as the object.
        return Hint(cls=cls, fields={name: part for name, part in hint.fields.items() if _is_shared(part)})

    def _generic(self, node: ast.Subscript) -> Hint:
        base = self._resolve(node.value)
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if type(base) is Class:
            return self._class(base, items)
        if type(base) is Alias:
            return self._applied(base, items)
        if type(base) is not External or not items:
            return ANY
        if base.name in ("devtypes.Tensor", "devtypes.Array"):
            return self._array(node, base.name == "devtypes.Tensor", items)
        if base.name in ("devtypes.Device", "devtypes.Framework"):
            self.tag(node)
            return ANY
        if base.name == "jaxtyping.PyTree":
            return replace(self.hint(items[0]), kind="any")
        return self._typing_form(base.name, items)

    def _typing_form(self, name: str, items: list[ast.expr]) -> Hint:
        """Return the hint for a subscripted library name, such as `Optional[...]`, `list[...]` or `Float[...]`."""
        package, short = name.partition(".")[0], name.rpartition(".")[2].lower()
        if short == "unpack":
            return replace(self.hint(items[0]), is_unpacked=True)
        if package == "jaxtyping" or short in _TRANSPARENT:
            return self.hint(items[0])
        if short == "annotated":
            return hints.tagged(self.hint(items[0]), tuple(filter(None, map(self.tag, items[1:]))))
        if short == "callable" and self._resolver.reads_devtypes:
            call = tuple(map(self.hint, [*getattr(items[0], "elts", ()), items[-1]]))
            return Hint(call=call) if any(hint.is_contract or hint.declares_type for hint in call) else ANY
        if short == "type" and self._resolver.reads_devtypes:
            return (
                Hint(call=(built,), is_class=True) if is_module(self._resolver, built := self.hint(items[0])) else ANY
            )
        if short in ("optional", "union"):
            return hints.union([*map(self.hint, items), *([Hint("none")] if short == "optional" else [])])
        if short == "tuple" and getattr(items[-1], "value", None) is not Ellipsis:
            return hints.tuple_of([*map(self.hint, items)])
        if short == "tuple" or short in _SEQUENCES:
            return Hint("sequence", inner=(self.hint(items[0]),))
        if short in _MAPPINGS:
            return Hint("mapping", inner=(self.hint(items[-1]),))
        return Hint("plain") if short == "literal" else _SIMPLE.get(name, ANY)

    def _applied(self, alias: Alias, items: list[ast.expr]) -> Hint:
        """Return the hint for a subscripted generic alias, whose parameters are in their order of appearance."""
        hint = read(self._resolver, alias.node, alias.scope)
        names = dict.fromkeys(part.name for part in hints.parts(hint) if part.kind == "parameter")
        return (
            hints.filled(hint, dict(zip(names, map(self.hint, items), strict=True)))
            if len(names) == len(items)
            else hint
        )

    def _array(self, node: ast.Subscript, is_tensor: bool, items: list[ast.expr]) -> Hint:
        tags = [self.tag(item) for item in items]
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

    def tag(self, node: ast.expr) -> Tag | None:
        """Return the tag that `node` spells, or None if it is anything else."""
        value = self._resolve(node.value if isinstance(node, ast.Subscript) else node)
        if type(value) is Alias and not isinstance(node, ast.Subscript) and value.node is not node:
            return (
                _Reader(self._resolver, value.scope).tag(value.node) if isinstance(value.node, ast.Subscript) else None
            )
        if type(value) is not External or not value.name.startswith("devtypes."):
            return None
        kind = value.name.rpartition(".")[2]
        if kind in ALIASES:
            return parse_device(ALIASES[kind])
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
        """Return the string inside `Device[...]` or `Framework[...]`, or None if it is only known at run time."""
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


def _is_shared(field: Hint) -> bool:
    variables = {tag.variable for part in hints.parts(field) for tag in part.tags if isinstance(tag, DeviceTag)}
    return field.is_contract and variables <= {"same", None}


def _is_alias_in(cls: Class, name: str) -> bool:
    """Return whether a class body defines `name` as a type alias, as in `Pair = tuple[int, int]`."""
    return isinstance(classes.members(cls).get(name), (ast.Subscript, ast.BinOp, Alias))
