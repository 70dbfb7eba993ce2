"""Chooses the files that have something to probe, without running any, and imports one as its project would."""

import ast
import builtins
import functools
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

from devtypes._core.sources import SourceError, decode_python, read_bytes
from devtypes._scenarios.probing.reading.tensor_lines import has_tensor_code
from devtypes._source.syntax import LOOPS, Definition, last_name

_NO_MODULES = frozenset(
    {*vars(builtins), "ABC", "Generic", "Protocol", "NamedTuple", "TypedDict", "Enum", "IntEnum", "StrEnum", "Flag"}
    | {"Thread", "Process", "OrderedDict", "TestCase", "Function", "Optimizer", "LRScheduler", "_LRScheduler"}
    | {"Dataset", "IterableDataset", "DataLoader", "Sampler", "BatchSampler", "Tensor", "Parameter"}
)
"""The base classes that are known to be no modules, and so are no reason to import a file."""
_WORK = frozenset({"backward", "fit", "train", "main", "DataLoader"})
"""The calls that show a file's top level to be a program."""


@dataclass(frozen=True)
class Target:
    """A file to probe, and how to import it."""

    file: Path
    name: str
    """The dotted name under which to import it."""
    path: tuple[Path, ...]
    """What goes in front of `sys.path`. Files that share it can share a process."""
    has_modules: bool = True
    """Whether one of its classes could be a module."""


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
    """Return the files with a class that could be a module, or with a function that handles tensors."""
    with_modules = _files_with_modules(trees)
    return [
        replace(_target(file, tree, roots), has_modules=file in with_modules)
        for file, tree in trees.items()
        if file in with_modules or has_tensor_code(tree)
    ]


def _files_with_modules(trees: Mapping[Path, ast.Module]) -> set[Path]:
    classes = {file: [node for _, node in classes_in(tree)] for file, tree in trees.items()}
    everything = [node for found in classes.values() for node in found]
    doubtful = set(everything)
    while True:
        plain = (_NO_MODULES | {node.name for node in everything}) - {node.name for node in doubtful} - {"Module"}
        left = {node for node in doubtful if not plain.issuperset(map(_base_name, node.bases))}
        if left == doubtful:
            return {file for file, found in classes.items() if doubtful & set(found)}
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
        if len(file.relative_to(top).parts) > depth + (file.name == "__init__.py") and _is_imported_from(top, file):
            break  # The __init__.py of this folder is a stray one.
        top = top.parent
    # A folder with no __init__.py is a package all the same, if its own files import it by name.
    for root in roots:
        if top != root and top.is_relative_to(root) and (first := top.relative_to(root).parts[0]) in firsts:
            top = top if any((top / name).exists() for name in (first, f"{first}.py")) else root
    parts = file.with_suffix("").relative_to(top).parts
    name = ".".join(parts[:-1] if parts[-1] == "__init__" else parts)
    return Target(file, name, tuple(dict.fromkeys((top, *roots))))


def _is_imported_from(folder: Path, file: Path) -> bool:
    """Return whether a file's package, which lies in a folder, imports itself without that folder's name."""
    package, *rest = file.relative_to(folder).parts
    return bool(rest) and _imports_itself(folder / package) and not _imports_itself(folder)


@functools.cache
def _imports_itself(package: Path) -> bool:
    pattern = re.compile(rb"^\s*(from|import)\s+%s\b" % re.escape(os.fsencode(package.name)), re.MULTILINE)
    has_namesake = (package / package.name).is_dir() or (package / f"{package.name}.py").exists()
    for file in () if has_namesake or not (package / "__init__.py").exists() else package.rglob("*.py"):
        with suppress(SourceError):
            if pattern.search(read_bytes(file)):
                return True
    return False


def work_starts_at(tree: ast.Module) -> int | None:
    """Return the position of the first statement of a script that does its work, or None for any other file.

    That is a loop that calls something, or a bare call, if it uses one of the file's own functions or trains.
    """
    own = {node.name for node in tree.body if isinstance(node, Definition)}
    for position, statement in enumerate(tree.body):
        if isinstance(statement, (ast.Expr, ast.With, ast.Assign, *LOOPS)):
            called = {last_name(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call)}
            if called & _WORK or (called & own and not isinstance(statement, ast.Assign)):
                return position
    return None


def load_definitions(target: Target, tree: ast.Module, end: int) -> ModuleType:
    """Return a module with a script's definitions. From position `end` on, no other statement of it is run."""
    _prepare_import(target)
    name = f"{target.name.replace('.', '_')}_{len(sys.modules)}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__package__ = str(target.file), target.name.rpartition(".")[0]
    future = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    for position, statement in enumerate(tree.body):
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        if position < end or is_import or isinstance(statement, Definition | ast.ClassDef):
            code = compile(ast.Module([*future, statement], []), target.file, "exec", dont_inherit=True)
            # What needs the script's data or its flags is left undefined, and few functions miss it.
            with suppress(*(() if is_import else (Exception, SystemExit))):
                exec(code, vars(module))
    return module


def _prepare_import(target: Target) -> None:
    sys.argv = [str(target.file)]  # For a file that reads its flags as it is imported.
    # A script in a package imports its neighbours by their bare names.
    if str(target.file.parent) not in sys.path:
        sys.path.append(str(target.file.parent))


def load(target: Target) -> ModuleType:
    """Import a file, and return its module."""
    _prepare_import(target)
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
