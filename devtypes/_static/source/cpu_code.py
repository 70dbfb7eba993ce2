"""Recognises code that is meant for the CPU. The analysis does not make up GPU arguments for such code."""

import ast
from collections.abc import Sequence
from pathlib import Path

from devtypes._rules import guesses
from devtypes._source import imports
from devtypes._source.sites import Site
from devtypes._source.syntax import last_name
from devtypes._static.source import api_names
from devtypes._static.source.index import Source


def selects_numpy(function: Site, flag: str) -> bool:
    """Return whether a flag makes a function both take and give NumPy arrays, as a callback of SciPy's must."""
    called = _called_names(function)
    if "numpy" not in called or "cpu" in called or not guesses.NUMPY_FLAG.is_on:
        return False
    called_under_flag: set[str] = set()
    for node in ast.walk(function.node):
        if isinstance(node, (ast.If, ast.IfExp)) and last_name(node.test) == flag:
            for part in node.body if isinstance(node, ast.If) else [node.body]:
                called_under_flag |= _called_names(function.on(part))
    return "numpy" in called_under_flag and not called_under_flag.isdisjoint({"from_numpy", "tensor", "as_tensor"})


def plots_its_arguments(source: Source, node: ast.AST) -> bool:
    """Return whether a function plots, and never moves or detaches a tensor as it would a model's output."""
    if not source.imports_plotting_library:
        return False
    function = Site(source, node)
    if not imports.uses_package(function.source, guesses.names_plotting_library, function.node):
        return False
    return not any(name == "detach" or api_names.is_move(name) for name in _called_names(function))


def lies_among_cpu_code(source: Source, roots: Sequence[Path]) -> bool:
    """Return whether a file is for data, tests or examples. `roots` are where its imports are looked for."""
    if any(map(guesses.names_cpu_folder, _folders(source, roots))) or prepares_data(source, roots):
        return True
    return imports.uses_package(source, guesses.names_media_library)


def prepares_data(source: Source, roots: Sequence[Path]) -> bool:
    """Return whether a file or its folder is named for data, and it also handles data in CPU memory."""
    if not any(map(guesses.names_data_code, (*_folders(source, roots), source.path.stem))):
        return False
    used = map(last_name, source.nodes[ast.Name] + source.nodes[ast.Attribute])
    return any(map(api_names.handles_cpu_data, used)) or imports.uses_package(source, api_names.is_cpu_data_package)


def names_a_device(definition: ast.AST) -> bool:
    """Return whether a function or class uses a GPU-related name, a sign that its author thought of devices."""
    words = (getattr(node, "arg", "") or last_name(node) for node in ast.walk(definition))
    return any(map(api_names.mentions_gpu, words))


def is_transform(source: Source, call: Site) -> bool:
    """Return whether the `__call__` method at `call` looks like a data transform, run on one sample in a loader."""
    assert isinstance(call.node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    if len(call.node.args.args) != 2 or not guesses.SAMPLE_TRANSFORM.is_on:
        return False
    if call.source is source and not names_a_device(call.node) and "from_numpy" in _called_names(call):
        return True
    return any("transforms" in name for name in source.names)


def _called_names(site: Site) -> set[str]:
    """Return the names of all functions called at `site`, without their prefixes: `x.cpu()` gives "cpu"."""
    assert isinstance(site.node, (ast.stmt, ast.expr))
    return {last_name(call.func) for call in site.source.calls_in(site.node)}


def _folders(source: Source, roots: Sequence[Path]) -> tuple[str, ...]:
    """Return the names of the folders between a file and the top of its project."""
    top = min((root for root in roots if source.path.is_relative_to(root)), key=lambda root: len(root.parts))
    return source.path.parent.relative_to(top).parts or (top.name,)
