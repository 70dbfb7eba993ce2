"""Chooses the files that may define a module, without running any, and imports one as its project would."""

import ast
import builtins
import importlib
import importlib.machinery
import importlib.util
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from devtypes._core.sources import decode_python, read_bytes
from devtypes._source.syntax import last_name

_NO_MODULES = frozenset(
    {*vars(builtins), "ABC", "Generic", "Protocol", "NamedTuple", "TypedDict", "Enum", "IntEnum", "StrEnum", "Flag"}
    | {"Thread", "Process", "OrderedDict", "TestCase", "Function", "Optimizer", "LRScheduler", "_LRScheduler"}
    | {"Dataset", "IterableDataset", "DataLoader", "Sampler", "BatchSampler", "Tensor", "Parameter"}
)
"""The base classes that are known to be no modules, and so are no reason to import a file."""


@dataclass(frozen=True)
class Target:
    """A file to probe, and how to import it."""

    file: Path
    name: str
    """The dotted name under which to import it."""
    path: tuple[Path, ...]
    """What goes in front of `sys.path`. Files that share it can share a process."""


def parse(file: Path) -> ast.Module:
    """Return a file's syntax tree."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(decode_python(read_bytes(file)).text)


def classes_in(node: ast.AST, prefix: str = "") -> Iterator[tuple[str, ast.ClassDef]]:
    """Yield every class statement under a node, with its qualified name."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ClassDef):
            yield prefix + child.name, child
            yield from classes_in(child, f"{prefix}{child.name}.")
        elif isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from classes_in(child, f"{prefix}{child.name}.<locals>.")
        elif not isinstance(child, ast.expr):
            yield from classes_in(child, prefix)


def targets(trees: Mapping[Path, ast.Module], roots: Sequence[Path]) -> list[Target]:
    """Return the files with a class that could be a module. Importing any other might only start its training."""
    classes = {file: [node for _, node in classes_in(tree)] for file, tree in trees.items()}
    everything = [node for found in classes.values() for node in found]
    doubtful = set(everything)
    while True:
        plain = (_NO_MODULES | {node.name for node in everything}) - {node.name for node in doubtful} - {"Module"}
        left = {node for node in doubtful if not plain.issuperset(map(_base_name, node.bases))}
        if left == doubtful:
            return [_target(file, trees[file], roots) for file, found in classes.items() if doubtful & set(found)]
        doubtful = left


def _base_name(base: ast.expr) -> str:
    return last_name(base.value if isinstance(base, ast.Subscript) else base)


def _target(file: Path, tree: ast.Module, roots: Sequence[Path]) -> Target:
    """Work out a file's dotted name and search path from its packages and its own imports."""
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    depth = max((node.level for node in imports if isinstance(node, ast.ImportFrom)), default=0)
    firsts = {
        name.partition(".")[0]
        for node in imports
        for name in ([node.module or ""] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names])
    }
    top = file.parent
    while top != top.parent and ((top / "__init__.py").exists() or len(file.relative_to(top).parts) <= depth):
        top = top.parent
    # A folder with no __init__.py is a package all the same, if its own files import it by name.
    for root in roots:
        if top != root and top.is_relative_to(root) and (first := top.relative_to(root).parts[0]) in firsts:
            top = top if any((top / name).exists() for name in (first, f"{first}.py")) else root
    parts = file.with_suffix("").relative_to(top).parts
    name = ".".join(parts[:-1] if parts[-1] == "__init__" else parts)
    return Target(file, name, tuple(dict.fromkeys((top, *roots))))


def load(target: Target) -> ModuleType:
    """Import a file, and return its module."""
    sys.argv = [str(target.file)]  # For a file that reads its flags as it is imported.
    # A script in a package imports its neighbours by their bare names.
    if str(target.file.parent) not in sys.path:
        sys.path.append(str(target.file.parent))
    if target.file.suffix == ".py" and "." not in target.file.stem:
        spec = importlib.util.find_spec(target.name)
        if spec is not None and spec.origin is not None and target.file.resolve() == Path(spec.origin).resolve():
            return importlib.import_module(target.name)
    # No import statement can name it, or its name is taken, as that of "code.py" is.
    name = f"{target.name.replace('.', '_')}_{len(sys.modules)}"
    loader = importlib.machinery.SourceFileLoader(name, str(target.file))
    spec = importlib.util.spec_from_file_location(name, target.file, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
