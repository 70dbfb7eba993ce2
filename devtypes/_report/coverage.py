"""Measure how much of a project a run has taken to a GPU."""

import ast
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from devtypes._core.sources import Source
from devtypes._diagnostics.display import printable, shown

_MOVES = frozenset({"to", "cuda", "cpu", "type_as"})
_RUN_ON_CPU_BY_DESIGN = ("__init__", "__getitem__")
"""A module is built on the CPU and moved afterwards, and so is a dataset's item."""
_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Function:
    """One function in the coverage report: its lines, and whether it ran on a GPU or on the CPU."""

    name: str
    """Its dotted name within its file."""
    lines: range
    label: str
    """Its place and its name, as a summary lists them."""
    ran_on_gpu: bool
    ran_on_cpu: bool
    places_tensors: bool
    """Whether some line of it makes or moves a tensor."""
    handles_tensors: bool
    """Whether it does that, has worked on tensors, is a layer's `forward`, or uses something of torch's."""


@dataclass
class CoveredFile:
    """One file in the coverage report: its functions and tensor lines, and which of them ran on a GPU."""

    source: Source
    functions: list[Function] = field(default_factory=list)
    """Its functions, without those that rightly ran on the CPU only."""
    placing_lines: dict[int, bool] = field(default_factory=dict)
    """Its lines that make or move tensors, each with whether it counts as run on a GPU."""


class Coverage:
    """The counts of a project's functions, and of its lines that make or move tensors.

    Such a line counts as run on a GPU if it ran at all in a function that did. A line that rightly makes a CPU
    tensor could never count otherwise.
    """

    def __init__(self, stubs: Sequence[Path]) -> None:
        from devtypes._ops import Role, RuleBook  # A check that the cache serves starts faster without them.

        self._book, self._device_role = RuleBook(stubs), Role.DEVICE
        self.functions = self.functions_run = 0
        self.lines = self.lines_run = 0
        self.is_empty = True
        """Whether no line at all of the added files ran on a GPU."""
        self.files: dict[Path, CoveredFile] = {}

    @property
    def missed(self) -> list[Function]:
        """The functions that make or move tensors, and that never ran on a GPU."""
        functions = (function for file in self.files.values() for function in file.functions)
        return [function for function in functions if function.places_tensors and not function.ran_on_gpu]

    @property
    def percent(self) -> float:
        """The percentage of the lines that make or move tensors which ran on a GPU."""
        if not self.lines:
            return 0 if self.is_empty else 100
        return 100 * self.lines_run / self.lines

    def add(self, path: Path, source: Source, on_gpu: set[int], on_cpu: set[int]) -> None:
        """Count one file, given its lines that worked on GPU tensors and those that worked on others."""
        self.is_empty = self.is_empty and not on_gpu
        file = self.files[path] = CoveredFile(source)
        tree = _parse(source)
        torch_names = _torch_names(tree)
        for name, scope in (("", tree), *_functions(tree, "")):
            nodes = list(_own_nodes(scope))
            lines = _lines_of(nodes)
            ran_on_gpu, ran_on_cpu = not lines.isdisjoint(on_gpu), not lines.isdisjoint(on_cpu)
            placing = self._placing_lines(nodes, torch_names)
            if isinstance(scope, _Function):
                self.functions += 1
                self.functions_run += ran_on_gpu
                if ran_on_cpu and not ran_on_gpu and scope.name in _RUN_ON_CPU_BY_DESIGN:
                    continue
                handles = bool(placing) or ran_on_gpu or ran_on_cpu or _looks_like_tensor_code(scope, torch_names)
                extent = range(scope.lineno, (scope.end_lineno or scope.lineno) + 1)
                label = _label(path, source, scope.lineno, name)
                file.functions.append(Function(name, extent, label, ran_on_gpu, ran_on_cpu, bool(placing), handles))
            for span in placing:
                has_run = ran_on_gpu and any(line in on_gpu or line in on_cpu for line in span)
                file.placing_lines[span.start] = has_run
                self.lines += 1
                self.lines_run += has_run

    def _placing_lines(self, nodes: list[ast.AST], torch_names: dict[str, str]) -> list[range]:
        """Return each line on which a call that makes or moves a tensor starts, with the further lines of that call."""
        ends: dict[int, int] = {}
        for node in nodes if torch_names else ():
            if isinstance(node, ast.Call) and self._places_tensor(node, torch_names):
                ends[node.lineno] = max(ends.get(node.lineno, 0), node.end_lineno or node.lineno)
        return [range(start, end + 1) for start, end in ends.items()]

    def _places_tensor(self, call: ast.Call, torch_names: dict[str, str]) -> bool:
        if isinstance(call.func, ast.Attribute) and (call.func.attr in _MOVES or call.func.attr.startswith("new_")):
            return True
        first, dot, rest = _dotted(call.func).partition(".")
        if first not in torch_names:
            return False
        name = torch_names[first] + dot + rest
        parameters = (parameter for rule in self._book.lookup(name) for parameter in rule.parameters)
        takes_device = any(parameter.role is self._device_role for parameter in parameters)
        return takes_device or name.endswith(("Tensor", ".from_numpy", "torch.load"))


def lines_in_functions_with(source: Source, lines: set[int]) -> set[int]:
    """Return all the lines of each function that holds one of `lines`. The top level counts as a function."""
    tree = _parse(source)
    scopes: list[ast.Module | _Function] = [tree, *(function for _, function in _functions(tree, ""))]
    bodies = (_lines_of(list(_own_nodes(scope))) for scope in scopes)
    return {line for body in bodies if not body.isdisjoint(lines) for line in body}


def _looks_like_tensor_code(function: _Function, torch_names: dict[str, str]) -> bool:
    """Return whether a function is a `forward` or names something of torch's, and does more than declare itself."""
    if not torch_names or function.name in _RUN_ON_CPU_BY_DESIGN:
        return False
    steps = [step for step in function.body if not isinstance(step, ast.Pass | ast.Raise) and not _is_constant(step)]
    names = (node.id for node in ast.walk(function) if isinstance(node, ast.Name))
    return bool(steps) and (function.name == "forward" or not torch_names.keys().isdisjoint(names))


def _is_constant(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _parse(source: Source) -> ast.Module:
    """Return the file's tree, or an empty one if it has none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source.text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def _label(path: Path, source: Source, line: int, name: str) -> str:
    place = source.place(line)
    cell = "" if place.cell is None else f"cell {place.cell}:"
    return f"{shown(path)}:{cell}{place.line}: {printable(name)}"


def _lines_of(nodes: list[ast.AST]) -> set[int]:
    return {node.lineno for node in nodes if isinstance(node, ast.expr | ast.stmt)}


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _torch_names(tree: ast.Module) -> dict[str, str]:
    """Return the full names of what a file imports from torch, by the names that the file gives them."""
    names: dict[str, str] = {}
    for node in _statements(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                if _is_torch(alias.name):
                    names[alias.asname or "torch"] = alias.name if alias.asname else "torch"
        elif isinstance(node, ast.ImportFrom) and _is_torch(node.module or ""):
            names |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    return names


def _is_torch(module: str) -> bool:
    return module.partition(".")[0] == "torch"


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)


def _functions(node: ast.AST, prefix: str) -> Iterator[tuple[str, _Function]]:
    """Yield each function within a node, with its dotted name."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Function):
            yield prefix + child.name, child
        if isinstance(child, _Function | ast.ClassDef):
            yield from _functions(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from _functions(child, prefix)


def _own_nodes(scope: ast.Module | _Function) -> Iterator[ast.AST]:
    """Yield the nodes of a scope's body, without those of the functions inside it."""
    pending: list[ast.AST] = [*scope.body]
    while pending:
        if not isinstance(node := pending.pop(), _Function):
            yield node
            pending += ast.iter_child_nodes(node)
