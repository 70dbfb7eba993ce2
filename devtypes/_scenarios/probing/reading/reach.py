"""Follows a function into those that it calls, and gathers what they do with tensors and attributes."""

import ast
import functools
import inspect
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from types import FunctionType, ModuleType

import torch

from devtypes._rules import guesses
from devtypes._scenarios.probing.reading import code, tensor_lines
from devtypes._source.syntax import Definition, device_argument, keyword, last_name, parameters

_MOST_FUNCTIONS = 48
_CHANGING_METHODS = frozenset({"append", "extend", "update", "add", "insert", "setdefault"})


@dataclass(eq=False)
class Body:
    """Facts from one function's source: its tensor calls, its names, and the attributes that it reads and writes."""

    function: FunctionType
    node: Definition
    placing: list[ast.Call] = field(default_factory=list)
    """Its calls that make, move or convert tensors."""
    words: set[str] = field(default_factory=set)
    """Every name and attribute in it."""
    reads: dict[str, None] = field(default_factory=dict)
    """The attributes of `self` that it reads, in order. Methods are among them."""
    writes: set[str] = field(default_factory=set)
    """The attributes of `self` that it gives a value other than None or an empty container, or adds to."""
    inherited: list[str] = field(default_factory=list)
    """The methods that it calls on `super()`, or on a base class by its name."""
    globals: list[object] = field(default_factory=list)
    """The global values that it names."""
    computes: bool = False
    """Whether it has an operator or a call."""

    @property
    def file(self) -> str:
        return self.function.__code__.co_filename

    @property
    def has_tensor_code(self) -> bool:
        """Whether it places or converts a tensor, or uses one that was made on import."""
        uses_global = any(issubclass(type(value), torch.Tensor) for value in self.globals)
        return bool(self.placing) or uses_global or _mixes_numpy(self.node)


_mixes_numpy = functools.cache(tensor_lines.mixes_numpy_and_torch)


@functools.cache
def body_of(function: FunctionType) -> Body | None:
    """Return the tensor calls, names and attributes in a function's source, or None if it has no source."""
    if (node := code.node_of(function)) is None:
        return None
    body = Body(function, node)
    for part in (part for statement in node.body for part in ast.walk(statement)):
        body.words.add(last_name(part))
        if isinstance(named := device_argument(part), ast.Constant):  # `.to("cpu")` says what `.cpu()` does.
            body.words.add(str(named.value).partition(":")[0])
        body.computes |= isinstance(part, ast.BinOp | ast.Call | ast.AugAssign)
        if isinstance(part, ast.Call) and tensor_lines.places_tensor(part):
            body.placing.append(part)
        _note_names(body, part)
        body.writes.update(_written(part))
    return body


def _note_names(body: Body, node: ast.AST) -> None:
    scope = body.function.__globals__
    match node:
        case ast.Attribute(ast.Name("self" | "cls"), name, ast.Load()):
            body.reads[name] = None
        case ast.Call(ast.Name("self")):
            body.reads |= {"forward": None, "__call__": None}
        case ast.Call(ast.Name("hasattr" | "getattr"), [ast.Name("self"), ast.Constant(str(name)), *_]):
            body.reads[name] = None
        case ast.Attribute(ast.Call(ast.Name("super")), name):
            body.inherited.append(name)
        case ast.Call(ast.Attribute(ast.Name(), name), [ast.Name("self"), *_]):  # As in `Base.__init__(self)`.
            body.inherited.append(name)
        case ast.Attribute(ast.Name(owner), name) if issubclass(type(scope.get(owner)), ModuleType | type):
            body.globals.append(vars(scope[owner]).get(name))
        case ast.Name(name, ast.Load()) if name in scope and name not in body.function.__code__.co_varnames:
            body.globals.append(scope[name])


def _written(node: ast.AST) -> Iterator[str]:
    """Yield the attributes of `self` to which one node gives a real value."""
    match node:
        case ast.Assign(targets, value) if not _is_blank(value):
            yield from (name for target in targets for name in _attributes_in(target))
        case ast.AnnAssign(target, _, ast.expr() as value) | ast.AugAssign(target, _, value) if not _is_blank(value):
            yield from _attributes_in(target)
        case ast.Call(ast.Attribute(ast.Attribute(ast.Name("self"), name), method)) if method in _CHANGING_METHODS:
            yield name
        case ast.Call(ast.Attribute(_, "register_buffer" | "register_parameter"), [ast.Constant(str(name)), value, *_]):
            yield from () if _is_blank(value) else [name]


def _attributes_in(target: ast.expr) -> Iterator[str]:
    match target:
        case ast.Attribute(ast.Name("self"), name):
            yield name
        case ast.Subscript(inner) | ast.Attribute(inner):
            yield from _attributes_in(inner)
        case ast.Tuple(items) | ast.List(items):
            yield from (name for item in items for name in _attributes_in(item))


def _is_blank(value: ast.expr) -> bool:
    match value:
        case ast.Constant(None | False) | ast.List([]) | ast.Dict([]) | ast.Call(ast.Name("list" | "dict"), [], []):
            return True
    return False


class Reach:
    """The project's functions that one call may run, as far as their names show."""

    def __init__(self, home: object, attribute: str, project_files: Container[str]) -> None:
        self._kind, self._files = home if isinstance(home, type) else None, project_files
        self.close: list[Body] = []
        """The function itself, and then the methods of its object and the private functions that it leads to."""
        self.all: list[Body] = []
        """Those, and then the public functions, the constructors and the other objects' methods that they call."""
        self.is_method: set[Body] = set()
        """The bodies whose `self` is the callee's own object."""
        entry = self._body(inspect.getattr_static(home, attribute, None))
        if entry is not None:
            self.close.append(entry)
            self.is_method.update([entry] if self._kind else [])
            self._follow(self.close, only_close=True)
            self.all += self.close
            self._follow(self.all, only_close=False)

    @property
    def reads(self) -> set[str]:
        """The attributes of the object that the call may read."""
        return {name for body in self.is_method for name in body.reads}

    @property
    def writes(self) -> set[str]:
        """The attributes of the object that the call may set."""
        return {name for body in self.is_method for name in body.writes}

    def mentions(self, *words: str) -> bool:
        """Return whether any of the functions has one of these names or attributes."""
        return any(not body.words.isdisjoint(words) for body in self.all)

    def calls_torch(self, name: str) -> bool:
        """Return whether any of the functions calls `torch.load` or `torch.save`, whichever is named."""
        return any(last_name(call.func) == name for body in self.all for call in body.placing)

    def hands_on_device(self) -> bool:
        """Return whether the function gives its `**kwargs` to one that takes a `device`."""
        if not self.close or (keywords := self.close[0].node.args.kwarg) is None:
            return False
        takers = {body.node.name for body in self.all[1:] if "device" in parameters(body.node)}
        for call in ast.walk(self.close[0].node):
            if isinstance(call, ast.Call) and last_name(keyword(call, None)) == keywords.arg:
                is_taker = last_name(call.func) in takers or call in self.close[0].placing
                return is_taker and keyword(call, "device") is None
        return False

    def _follow(self, found: list[Body], only_close: bool) -> None:
        for body in found:  # It grows meanwhile.
            methods = list(self._methods_called(body)) if body in self.is_method else []
            self.is_method.update(methods)
            functions = [called for value in body.globals if (called := self._body(value))]
            if only_close:
                functions = [called for called in functions if guesses.names_private(called.node.name)]
            else:
                functions += self._methods_of_helpers(body)
            for called in (*methods, *functions):
                if called not in found and len(found) < _MOST_FUNCTIONS:
                    found.append(called)

    def _methods_called(self, body: Body) -> Iterator[Body]:
        assert self._kind is not None
        owner = body.function.__qualname__.rpartition(".")[0].rpartition(".")[2].lstrip("_")
        names = (f"_{owner}{name}" if re.fullmatch(r"__.*(?<!__)", name) else name for name in body.reads)
        members = [inspect.getattr_static(self._kind, name, None) for name in names]
        assigned = (inspect.getattr_static(self._kind, name, None) for name in sorted(body.writes))
        members += [member.fset for member in assigned if isinstance(member, property)]
        members += [vars(base).get(name) for name in body.inherited for base in self._kind.__mro__[1:]]
        return (called for member in members if not isinstance(member, type) and (called := self._body(member)))

    def _methods_of_helpers(self, body: Body) -> Iterator[Body]:
        """Yield the methods that a function may call on objects of the project's classes which it names."""
        for kind in dict.fromkeys(value for value in body.globals if issubclass(type(value), type)):
            members = (
                inspect.getattr_static(kind, name, None) for name in (*sorted(body.words), "forward", "__call__")
            )
            yield from (called for member in members if (called := self._body(member)))

    def _body(self, value: object) -> Body | None:
        if issubclass(type(value), type):
            value = inspect.getattr_static(value, "__init__", None)
        function = code.function_of(value)
        return body_of(function) if function and function.__code__.co_filename in self._files else None
