"""Finds which files a source file imports, whether it is a script, and whether it may pick a GPU."""

import ast
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from devtypes._rules import guesses
from devtypes._source.syntax import keyword, last_name
from devtypes._static.source import api_names
from devtypes._static.source.index import Source
from devtypes._static.source.sources import Sources


def imported_files(source: Source, sources: Sources) -> tuple[str, ...]:
    """Return the files that a file's import statements name, wherever they stand. None of them is read."""
    found: set[Path] = set()
    for statement in source.nodes[ast.Import]:
        for alias in statement.names:
            found.update(_modules(sources, sources.roots(source.path), alias.name, ()))
    for statement in source.nodes[ast.ImportFrom]:
        level, members = statement.level, [alias.name for alias in statement.names]
        roots = source.path.parents[level - 1 : level] if level else sources.roots(source.path)
        found.update(_modules(sources, roots, statement.module or "", members))
    return tuple(sorted(str(path) for path in found if path.suffix == ".py" and path != source.path))


def _modules(sources: Sources, roots: Sequence[Path], dotted: str, members: Sequence[str]) -> Iterator[Path]:
    """Yield the module `dotted` under each root that has it, and those of `members` that are its submodules."""
    if len(roots) > 1 and dotted.partition(".")[0] in sys.stdlib_module_names:
        return
    for root in roots:
        module: Path | None = root / "__init__.py"
        for name in filter(None, dotted.split(".")):
            module = module and _submodule(sources, module, name)
        if module is not None:
            yield module
            yield from filter(None, (_submodule(sources, module, name) for name in members))


def _submodule(sources: Sources, package: Path, name: str) -> Path | None:
    if package.suffix != ".py":
        return sources.find(package, name)
    return sources.find(package.parent, name) if package.stem == "__init__" else None


def is_script(source: Source) -> bool:
    """Return whether a file is a notebook, asks whether it is `__main__`, or has a loop at its top level."""
    for statement in source.tree.body:
        if isinstance(statement, ast.If) and last_name(getattr(statement.test, "left", None)) == "__name__":
            return True
        if isinstance(statement, (ast.For, ast.While)) and source.path.stem != "__init__":
            return True
    return source.path.suffix == ".ipynb"


def is_example(source: Source) -> bool:
    """Return whether a file is a script in a folder of examples, tutorials or the like."""
    return guesses.names_example_folder(source.path.parent.name) and is_script(source)


def may_choose_gpu(source: Source) -> bool:
    """Return whether a file names a GPU, or moves something to a device that it does not take from a tensor."""
    if any(map(_is_move_to_chosen_device, source.nodes[ast.Call])):
        return True
    words = (str(node.value) for node in source.strings)
    return api_names.asks_for_gpu((*source.names, *(word for word in words if len(word) < 20)))


def _is_move_to_chosen_device(call: ast.Call) -> bool:
    if type(call.func) is not ast.Attribute or call.func.attr != "to":
        return False
    match keyword(call, "device") or next(iter(call.args), None):
        case None | ast.Constant("cpu") | ast.Attribute(ast.Name("torch")):
            return False
        case ast.Attribute(owner, "device" | "dtype" as part):
            return part == "device" and (last_name(owner) == "self" or guesses.names_settings(last_name(owner)))
    return True
