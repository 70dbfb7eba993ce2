"""Describes what the probe can call, and lists it for an imported file."""

import ast
import functools
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, Literal

import torch
from torch import nn

from devtypes._rules import guesses
from devtypes._scenarios.probing import files
from devtypes._scenarios.probing.reading import code, signatures
from devtypes._scenarios.probing.reading.signatures import Slot
from devtypes._source.syntax import Definition, last_name, top_level

Style = Literal["module", "constructor", "method", "property", "function"]
"""How a callee is used. A static method and a class method count as functions, since they need no object."""

_CALLED_BY_PYTHON = frozenset(
    f"__{name}__"
    for name in (  # noqa: SIM905
        "init new del post_init init_subclass class_getitem getattr getattribute setattr delattr getstate setstate "
        "reduce reduce_ex copy deepcopy repr str format hash enter exit get set set_name torch_function torch_dispatch "
        "array array_ufunc array_function"
    ).split()
)
_UNNAMED = "it is defined in a function or in a branch that did not run, or its name is given to something else"
_OF_DATASET = "it belongs to a dataset, which runs on the CPU"


@dataclass(frozen=True)
class Callee:
    """One thing that the probe calls: a module, a constructor, a method, a property or a function."""

    file: Path
    line: int
    name: str
    """Its qualified name, such as "Net", "Net.sample" or "ramp"."""
    style: Style
    home: Any = None
    """The class, or for a plain function the module, of which it is an attribute."""
    attribute: str = ""
    obstacle: str = ""
    """Why it cannot be called, if that is known from the start."""

    @property
    def kind(self) -> type | None:
        """The class of which an object is needed for the call, if any."""
        return None if self.style == "function" else self.home

    @property
    def function(self) -> FunctionType | None:
        """The Python function that the call enters, without its decorators."""
        return code.function_of(inspect.getattr_static(self.home, self.attribute, None))

    @property
    def is_private(self) -> bool:
        """Whether its name or its class's name says that only the project itself calls it."""
        return any(map(guesses.names_private, self.name.split(".")))

    @property
    def is_autograd_function(self) -> bool:
        """Whether it is the `forward` of a custom autograd function, which is called as `apply`."""
        return self.attribute == "forward" and _is_a(self.home, torch.autograd.Function)

    def slots(self) -> list[Slot]:
        """Return the parameters of the call, without those of the object's constructor."""
        if self.style in ("constructor", "property"):
            return []
        if isinstance(self.home, ModuleType):
            function = getattr(self.home, self.attribute)
            return signatures.slots_of_function(code.unscripted(function))
        slots = signatures.slots_of(self.home, self.attribute)
        has_context = self.is_autograd_function and self.home.setup_context is torch.autograd.Function.setup_context
        return slots[1:] if has_context else slots

    def call(self, owner: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Make the call and return its result. `owner` is the object, where one is needed."""
        if self.style == "constructor":
            return None
        if self.style == "property":
            return getattr(owner, self.attribute)
        if self.style == "function":
            return getattr(self.home, "apply" if self.is_autograd_function else self.attribute)(*args, **kwargs)
        return (owner if self.style == "module" else getattr(owner, self.attribute))(*args, **kwargs)

    def sibling(self, attribute: str) -> "Callee":
        """Return another method of the same class, or another function of the same file."""
        if isinstance(self.home, ModuleType):
            return Callee(self.file, self.line, attribute, "function", self.home, attribute)
        return _member(self.file, self.line, self.home.__qualname__, self.home, attribute)


def is_module(kind: object) -> bool:
    """Return whether a value is a subclass of `nn.Module`."""
    return _is_a(kind, nn.Module)


def _is_a(kind: object, base: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)


def method_names(kind: type) -> list[str]:
    """Return the names of the methods and properties that a user can call, inherited ones too, unless from torch."""
    members = (pair for base in kind.__mro__ if code.is_projects(base) for pair in vars(base).items())
    names = (name for name, member in members if name not in _CALLED_BY_PYTHON and code.function_of(member))
    return [name for name in dict.fromkeys(names) if code.function_of(inspect.getattr_static(kind, name, None))]


def callees_in(file: Path, tree: ast.Module, module: ModuleType) -> Iterator[Callee]:
    """Yield all that a file defines, given its syntax tree and the module that importing it gave."""
    functions = {node.name: node for node in top_level(tree.body) if isinstance(node, Definition)}
    for name, node in functions.items():
        function = code.function_of(vars(module).get(name))
        if function is not None and function.__code__.co_filename == module.__file__:
            obstacle = "it is a coroutine" if isinstance(node, ast.AsyncFunctionDef) else ""
            yield Callee(file, (code.node_of(function) or node).lineno, name, "function", module, name, obstacle)
    defined = list(files.classes_in(tree))
    namesakes: dict[str, list[ast.ClassDef]] = {}
    for name, statement in defined:
        namesakes.setdefault(name, []).append(statement)
    for name, statement in defined:
        found: object = module
        for part in name.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        is_own = isinstance(found, type) and found.__module__ == module.__name__
        if isinstance(found, type) and is_own and statement is _definition(found, namesakes[name]):
            yield from _callees_of_class(file, statement.lineno, name, found)
        elif (is_own or not isinstance(found, type)) and "Module" in map(last_name, statement.bases):
            yield Callee(file, statement.lineno, name, "module", obstacle=_UNNAMED)


def _definition(kind: type, nodes: list[ast.ClassDef]) -> ast.ClassDef:
    """Return the one of several class statements with one name that made this class."""
    lines = [member.__code__.co_firstlineno for member in vars(kind).values() if inspect.isfunction(member)]
    return next((node for node in nodes if lines and node.lineno <= lines[0] <= (node.end_lineno or 0)), nodes[-1])


def _callees_of_class(file: Path, line: int, name: str, kind: type) -> Iterator[Callee]:
    """Yield the class itself, to be built, and then its methods."""
    if issubclass(kind, torch.autograd.Function):
        if "forward" in vars(kind):
            yield _member(file, line, name, kind, "forward")
        return
    forward = signatures.call_method(kind) if is_module(kind) else None
    is_dataset = not is_module(kind) and issubclass(kind, torch.utils.data.Dataset | torch.utils.data.Sampler)
    obstacle = _OF_DATASET if is_dataset else "it is abstract" if inspect.isabstract(kind) else ""
    yield Callee(file, line, name, "module" if forward else "constructor", kind, forward or "__init__", obstacle)
    for attribute in method_names(kind):
        if attribute != forward:
            yield _member(file, line, name, kind, attribute, _OF_DATASET if is_dataset else "")


def _member(file: Path, class_line: int, class_name: str, kind: type, attribute: str, obstacle: str = "") -> Callee:
    """Describe one method or property of a class as something to call. An inherited one has the class's line."""
    member = inspect.getattr_static(kind, attribute)
    style: Style = "method"
    if isinstance(member, staticmethod | classmethod):
        style = "function"
    elif isinstance(member, property | functools.cached_property):
        style = "property"
    elif is_module(kind) and attribute == signatures.call_method(kind):
        style = "module"
    node = code.node_of(code.function_of(member)) if attribute in vars(kind) else None
    if isinstance(node, ast.AsyncFunctionDef):
        obstacle = "it is a coroutine"
    name = class_name if style == "module" else f"{class_name}.{attribute}"
    return Callee(file, node.lineno if node else class_line, name, style, kind, attribute, obstacle)
