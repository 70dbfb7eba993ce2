"""Says how much of a project a run has taken to a GPU, and which of the functions that place tensors it has not."""

import ast
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from devtypes._core.sources import Source
from devtypes._diagnostics.display import count, printable, shown
from devtypes._ops import Role, RuleBook

_SHOWN = 10
_MOVES = frozenset({"to", "cuda", "cpu", "type_as"})
_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class _Missed:
    has_run: bool
    label: str


class Coverage:
    def __init__(self, book: RuleBook) -> None:
        self._book = book
        self._lines = self._functions = self._reached = 0
        self._missed: list[_Missed] = []

    @property
    def is_empty(self) -> bool:
        return not self._lines

    def add(self, path: Path, source: Source, on_gpu: set[int], on_cpu: set[int]) -> None:
        self._lines += len(on_gpu)
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source.text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return
        names = _torch_names(tree)
        for name, function in _functions(tree, ""):
            body = list(_own_nodes(function))
            lines = {each.lineno for each in body if isinstance(each, ast.expr | ast.stmt)}
            is_reached, has_run = bool(lines & on_gpu), bool(lines & on_cpu)
            self._functions += 1
            self._reached += is_reached
            # A module is built on the CPU and moved afterwards, and so is a dataset's item.
            if (
                not is_reached
                and not (has_run and function.name in ("__init__", "__getitem__"))
                and self._places(body, names)
            ):
                place = source.place(function.lineno)
                where = f"{shown(path)}:{'' if place.cell is None else f'cell {place.cell}:'}{place.line}"
                self._missed.append(_Missed(has_run, f"{where}: {printable(name)}"))

    def describe(self, advice: str, in_full: bool, how_to_see_all: str) -> list[str]:
        """`advice` is for a run in which nothing was on a GPU."""
        if self.is_empty:
            lines = [f"devtypes: WARNING: none of your code ran on a GPU, so none of it was checked. {advice}"]
        else:
            reached = f"{self._reached} of {count(self._functions, 'function')}"
            lines = [f"devtypes: {f'{reached} and ' * bool(self._functions)}{count(self._lines, 'line')} ran on a GPU"]
        if missed := sorted(self._missed, key=lambda each: each.has_run):
            verbs = "makes or moves" if len(missed) == 1 else "make or move"
            lines.append(f"Not checked: {count(len(missed), 'function')} that {verbs} tensors never ran on a GPU")
            listed = missed if in_full else missed[:_SHOWN]
            lines += [f"  {each.label}{' (ran on the CPU only)' * each.has_run}" for each in listed]
            lines += [f"  and {len(missed) - len(listed)} more, which {how_to_see_all} lists"] * (listed != missed)
        return lines

    def _places(self, nodes: Iterable[ast.AST], names: dict[str, str]) -> bool:
        for call in (each for each in nodes if isinstance(each, ast.Call) and names):
            if isinstance(call.func, ast.Attribute) and (call.func.attr in _MOVES or call.func.attr.startswith("new_")):
                return True
            first, dot, rest = _dotted(call.func).partition(".")
            if first in names and (name := names[first] + dot + rest):
                takes_device = any(
                    each.role is Role.DEVICE for rule in self._book.lookup(name) for each in rule.parameters
                )
                if takes_device or name.endswith(("Tensor", ".from_numpy", "torch.load")):
                    return True
        return False


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _torch_names(tree: ast.Module) -> dict[str, str]:
    """What a file imports of torch, by the name that it gives it."""
    names: dict[str, str] = {}
    for node in _statements(tree):
        if isinstance(node, ast.Import):
            names |= {
                each.asname or "torch": each.name if each.asname else "torch"
                for each in node.names
                if _is_torch(each.name)
            }
        elif isinstance(node, ast.ImportFrom) and _is_torch(node.module or ""):
            names |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
    return names


def _is_torch(module: str) -> bool:
    return module.partition(".")[0] == "torch"


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)


def _functions(node: ast.AST, prefix: str) -> Iterator[tuple[str, _Function]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Function):
            yield prefix + child.name, child
        if not isinstance(child, ast.expr):
            yield from _functions(
                child, f"{prefix}{child.name}." if isinstance(child, _Function | ast.ClassDef) else prefix
            )


def _own_nodes(function: _Function) -> Iterator[ast.AST]:
    """Without those of the functions inside it."""
    pending: list[ast.AST] = [*function.body]
    while pending:
        if not isinstance(node := pending.pop(), _Function):
            yield node
            pending += ast.iter_child_nodes(node)
