"""Infers what a parameter takes from how the code uses it, and from its docstring and comments."""

import ast
import functools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import torch

from devtypes._scenarios.probing.reading.tensor_lines import places_tensor
from devtypes._scenarios.probing.values import SIZE
from devtypes._source.syntax import Definition, last_name

_OF_TEXT = frozenset({"lower", "upper", "startswith", "endswith", "strip"})
_OF_LIST = frozenset({"append", "insert", "extend", "pop", "copy"})
_OF_MODULE = frozenset({"parameters", "children", "modules", "eval", "forward", "state_dict", "expansion"})
_OF_TENSOR = frozenset(dir(torch.Tensor)) - {"type", "name", "names", "mode", "dim", "stride", "device", "dtype"}
_TAKE_SEQUENCES = frozenset({"len", "zip", "enumerate", "list", "tuple", "sum", "reversed", "cat", "stack"})
_TAKE_SIZES = frozenset({"zeros", "ones", "empty", "eye", "arange", "rand", "randn", "randperm", "randint"})
_TAKE_DEVICES = frozenset({"to", "cuda", "device", "set_device"})
_OF_ARRAY = frozenset({"astype", "tobytes", "flags", "strides"})
_KINDS = {
    "tensor": r"\w*tensor|variable",
    "items": r"list|tuple|sequence|iterable",
    "record": r"dict|namespace",
    "layer": r"(nn\.)?module|callable|function",
    "int": r"int|integer",
    "float": r"float",
    "bool": r"bool|boolean",
    "str": r"str|string",
}
Role = Literal["called", "tested", "operand", "device", "optional", "sizes"]
"""What code does with a value: calls it, tests its truth, computes with it, passes it to torch as a device, compares it
with None, or unpacks it as the sizes of a new tensor."""


@dataclass
class Clues:
    """What is known of one parameter's value."""

    kinds: list[str] = field(default_factory=list)
    """Its kinds, the likeliest first: "tensor", "items", "record", "layer", "int", "float", "bool" or "str"."""
    choices: list[object] = field(default_factory=list)
    """The constants that it is compared with."""
    length: int | None = None
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    is_numpy: bool = False
    has_texts: bool = False
    """Whether it is said to be a list of strings."""
    is_said_to_be_tensor: bool = False
    """Whether a docstring or an `isinstance` test speaks of it as a tensor."""
    attributes: set[str] = field(default_factory=set)
    """The attributes that are read from it."""
    class_names: list[str] = field(default_factory=list)
    """The words in its description that may name its class."""
    roles: set[Role] = field(default_factory=set)

    def rank(self, rank: int) -> None:
        """Note that the value is a tensor with this many axes."""
        self.kinds.insert(0, "tensor")
        self.shape = self.shape or (SIZE,) * rank


class _Index:
    """The uses of each variable and attribute in one function."""

    def __init__(self, function: Definition) -> None:
        self.parents: dict[ast.AST, ast.AST] = {}
        self.variables: dict[str, list[ast.Name]] = {}
        self.fields: dict[str, list[ast.expr]] = {}
        for node in ast.walk(function):
            self.parents.update((child, node) for child in ast.iter_child_nodes(node))
            match node:
                case ast.Name(name):
                    self.variables.setdefault(name, []).append(node)
                case ast.Attribute(_, name, ast.Load()) | ast.Subscript(_, ast.Constant(str(name)), ast.Load()):
                    self.fields.setdefault(name, []).append(node)


index_of = functools.cache(_Index)
"""Return a function's index. One that is made before a fork serves every child."""


class Usage:
    """An index of the uses of each variable and attribute in some functions."""

    def __init__(self, functions: Iterable[Definition]) -> None:
        self._parents: dict[ast.AST, ast.AST] = {}
        self._indexes: dict[Definition, _Index] = {}
        self.add(functions)

    def add(self, functions: Iterable[Definition]) -> None:
        """Index more functions."""
        for function in functions:
            if function not in self._indexes:
                self._indexes[function] = index_of(function)
                self._parents |= self._indexes[function].parents

    def _fields(self, name: str) -> list[ast.expr]:
        return [node for index in self._indexes.values() for node in index.fields.get(name, ())]

    def of_parameter(self, function: Definition | None, name: str) -> Clues:
        """Return the clues from a parameter's uses, up to the line that first assigns to it."""
        return self._read(self._uses(function, name))

    def of_namesakes(self, name: str) -> Clues:
        """Return the clues from every parameter of this name, since a value is mostly handed on under its name."""
        return self._read([use for function in self._indexes for use in self._uses(function, name)])

    def of_attribute(self, name: str) -> Clues:
        """Return the clues from the uses of an attribute of `self`."""
        return self._read([node for node in self._fields(name) if _receiver(node) == "self"])

    def _uses(self, function: Definition | None, name: str) -> list[ast.expr]:
        found = self._indexes[function].variables.get(name, []) if function in self._indexes else []
        rebound = [node for node in found if isinstance(node.ctx, ast.Store)]
        last = min((getattr(self._parents[node], "end_lineno", None) or node.lineno for node in rebound), default=None)
        reads = [node for node in found if isinstance(node.ctx, ast.Load)]
        uses: list[ast.expr] = [node for node in reads if last is None or node.lineno <= last]
        return sorted(uses, key=lambda node: node.lineno)

    def of_field(self, name: str) -> Clues:
        """Return the clues from the uses of an attribute or a key of this name, on anything but `self`."""
        return self._read([node for node in self._fields(name) if _receiver(node) not in ("self", "nn", "F")])

    def _read(self, uses: list[ast.expr]) -> Clues:
        clues, weak = Clues(), list[str]()
        for use in (*uses, *self._aliases(uses)):
            weak += self._note(use, clues)
            clues.roles.update(self._roles(use))
        clues.kinds += weak
        return clues

    def _roles(self, use: ast.expr) -> Iterator[Role]:
        match self._parents[use]:
            case ast.Call(func) if func is use:
                yield "called"
            case ast.Call(func) if last_name(func) in _TAKE_DEVICES:
                yield "device"
            case ast.keyword("device"):
                yield "device"
            case ast.If() | ast.BoolOp() | ast.UnaryOp(ast.Not()) | ast.Assert():
                yield "tested"
            case ast.IfExp(test) if test is use:
                yield "tested"
            case ast.Compare(_, [ast.Is() | ast.IsNot()], [ast.Constant(None)]):
                yield "optional"
            case ast.Starred() as starred if places_tensor(self._parents[starred]):
                yield "sizes"
            case ast.BinOp() | ast.AugAssign():
                yield "operand"
            case ast.Attribute(attr=name) if name in _OF_TENSOR:
                yield "operand"

    def _aliases(self, uses: list[ast.expr]) -> Iterator[ast.expr]:
        """Yield the uses of each attribute of `self` in which the value is stored."""
        for use in uses:
            match self._parents[use]:
                case ast.Assign([ast.Attribute(ast.Name("self"), name)]):
                    yield from (node for node in self._fields(name) if _receiver(node) == "self")

    def _note(self, use: ast.expr, clues: Clues) -> list[str]:
        """Add to `clues` what one use of a value proves, and return the kinds of value that it only suggests."""
        parent = self._parents[use]
        match parent:
            case ast.Attribute(attr=name):
                self._note_attribute(parent, name, clues)
            case ast.Call(func) if func is use:
                clues.kinds.append("layer")
            case ast.Call(func) if last_name(func) == "range":
                clues.kinds.append("int")
            case ast.Call(func, [first, *_]) if last_name(func) == "from_numpy" and first is use:
                clues.kinds.append("tensor")
                clues.is_numpy = True
            case ast.Call(func, [first, *others]) if last_name(func) in ("isinstance", "is_tensor") and first is use:
                tested = " ".join(map(ast.unparse, others))
                clues.is_said_to_be_tensor |= not others or "Tensor" in tested
                clues.class_names += re.findall(r"(?<!torch\.)\b[A-Z]\w+", tested)
            case ast.Call(func) if last_name(func) in _TAKE_SIZES:
                return ["int"]
            case ast.Call(func, [first, *_]) if last_name(func) in ("cat", "stack") and first is use:
                clues.kinds.append("items")
            case ast.Call(func) if last_name(func) in _TAKE_SEQUENCES and isinstance(func, ast.Name):
                return ["items"]
            case ast.Call(func, [first, ast.Constant(str(pattern)), *_]) if "->" in pattern and first is use:
                if "..." not in (left := pattern.partition("->")[0]):
                    clues.rank(len(re.findall(r"\([^)]*\)|\w+", left)))
            case ast.Call(ast.Name("getattr"), [first, *_]):
                clues.kinds.append("record" if first is use else "str")
            case ast.Subscript(value, ast.Constant(str())) if value is use:
                clues.kinds.append("record")
            case ast.Subscript(value, ast.Tuple() | ast.Compare()) if value is use:
                clues.kinds.append("tensor")
            case ast.Subscript(value) | ast.For(iter=value) | ast.comprehension(iter=value) | ast.Starred(value):
                return ["items"] if value is use else []
            case ast.Assign([ast.Tuple(targets) | ast.List(targets)]):
                clues.kinds.append("items")
                clues.length = len(targets)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() | ast.In() | ast.NotIn()], [right]):
                with suppress(ValueError, TypeError):
                    other = ast.literal_eval(right if left is use else left)
                    members = sorted(other, key=repr) if isinstance(other, set | dict) else other
                    members = members if isinstance(members, list | tuple) else [members]
                    if texts := [member for member in members if type(member) is str]:
                        clues.choices += texts
                        clues.kinds.append("str")
            case ast.If(test) | ast.IfExp(test) | ast.UnaryOp(ast.Not(), test) if test is use:
                return ["bool"]
        return []

    def _note_attribute(self, node: ast.Attribute, name: str, clues: Clues) -> None:
        """Add to the clues what reading this attribute of the value proves."""
        above = self._parents[node]
        clues.attributes.add(name)
        if name in _OF_ARRAY:
            clues.kinds.append("tensor")
            clues.is_numpy = True
            return
        call = above if isinstance(above, ast.Call) and above.func is node else None
        if name == "shape" or (name == "size" and call and not call.args):
            match self._parents[call or node]:
                case ast.Assign([ast.Tuple(targets) | ast.List(targets)]):
                    if not any(isinstance(target, ast.Starred) for target in targets):
                        clues.rank(len(targets))
        elif name == "permute" and call and len(call.args) > 1:
            clues.rank(len(call.args))
        for kind, names in (("str", _OF_TEXT), ("items", _OF_LIST), ("layer", _OF_MODULE), ("tensor", _OF_TENSOR)):
            if name in names:
                clues.kinds.append(kind)
                return
        if name not in ("device", "dtype") and not (call and name in ("dim", "type")):
            clues.kinds.insert(0, "record")


def _receiver(node: ast.expr) -> str:
    return node.value.id if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) else ""


def add_prose(clues: Clues, prose: str, name: str) -> None:
    """Add the clues from lines of prose such as "x (LongTensor): of shape [batch, 3, height, width]"."""
    head = rf"^[\s*`-]*(?::param\s+|:type\s+|@param\s+)?{re.escape(name)}[*`]*\s*(?=[-:(\[=]|shape|size)"
    typed = re.findall(rf"^\s*:param\s+([^:\n]+?)\s+{re.escape(name)}:(.*(?:\n\s+[^:\s].*)*)", prose, re.MULTILINE)
    lines = [" ".join(f"({kind}): {text}".split()) for kind, text in typed]
    for line in (*lines, *re.findall(rf"{head}(.*)", prose, re.MULTILINE)):
        start = re.match(r"[\s:(`~]*(?:obj:`)?(?:optional\[)?(?:torch\.)?([\w.]+)", line.lower())
        clues.kinds += [kind for kind, words in _KINDS.items() if start and re.fullmatch(words, start[1])]
        clues.class_names += re.findall(r"(?<!torch\.)\b[A-Z]\w+", line)[:3]
        clues.has_texts |= re.match(r"(?i)[\s:(`~]*(list|tuple|sequence)(\[| of |\()str", line) is not None
        if clues.kinds[:1] == ["str"]:
            clues.choices += re.findall(r"""['"`]([A-Za-z][\w.-]*)['"`]""", line)
        if re.search(r"(?i)tensor", line):
            clues.is_said_to_be_tensor = True
        elif re.search(r"(?i)ndarray|numpy|np\.array", line):
            clues.kinds.append("tensor")
            clues.is_numpy = True
        if re.search(r"LongTensor|IntTensor|torch\.long|int64", line):
            clues.dtype = "int64"
        elif re.search(r"BoolTensor|torch\.bool", line):
            clues.dtype = "bool"
        one_size = r"[\w*/+' -]+"
        listed = re.findall(rf"[(\[]({one_size}(?:,{one_size})+),?[)\]]", line) or re.findall(
            r"(\w+(?: [x*] \w+)+)", line
        )
        for text in listed:
            sizes = [size.strip() for size in re.split(r"," if "," in text else r" [x*] ", text)]
            if not re.search(r"(?i)optional|tensor|default|\b(int|float|str|bool)\b", text) and len(sizes) <= 6:
                shape = tuple(min(int(size), 1024) or 1 if size.isdecimal() else SIZE for size in sizes)
                clues.shape = shape if clues.shape is None or len(clues.shape) == len(shape) else clues.shape
                break
