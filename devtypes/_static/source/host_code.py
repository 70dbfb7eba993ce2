"""Recognising code that is meant for the CPU."""

import ast
from collections.abc import Sequence
from pathlib import Path

from devtypes._source.sites import Site
from devtypes._source.syntax import last_name
from devtypes._static.source import heuristics
from devtypes._static.source.index import Source


def selects_numpy(function: Site, flag: str) -> bool:
    """Whether a flag makes a function both take and give NumPy arrays, as a callback of SciPy's must."""
    source, node = function
    assert isinstance(node, (ast.stmt, ast.expr))
    called = {last_name(call.func) for call in source.calls_in(node)}
    if "numpy" not in called or "cpu" in called:
        return False
    branches = [inner for inner in ast.walk(node) if isinstance(inner, (ast.If, ast.IfExp))]
    bodies = [each.body for each in branches if last_name(each.test) == flag]
    parts = [part for body in bodies for part in (body if isinstance(body, list) else [body])]
    guarded = {last_name(call.func) for part in parts for call in source.calls_in(part)}
    return "numpy" in guarded and not guarded.isdisjoint({"from_numpy", "tensor", "as_tensor"})


def converts_both_ways(function: Site) -> bool:
    """Whether a function wraps its tensor code in conversions from and to NumPy, and never fetches a tensor."""
    source, node = function
    assert isinstance(node, (ast.stmt, ast.expr))
    called = {last_name(call.func) for call in source.calls_in(node)}
    return {"from_numpy", "numpy"} <= called and not any(map(heuristics.names_move, called))


def draws_what_it_has(function: Site) -> bool:
    """Whether a function plots, and never moves or detaches a tensor, as it would a model's output."""
    source, node = function
    assert isinstance(node, (ast.stmt, ast.expr))
    callees = [call.func for call in source.calls_in(node)]
    if not any(heuristics.names_plotter(last_name(getattr(callee, "value", None))) for callee in callees):
        return False
    return not any(name == "detach" or heuristics.names_move(name) for name in map(last_name, callees))


def lies_among_host_code(source: Source, roots: Sequence[Path]) -> bool:
    """Whether a file is for data, tests or lessons. `roots` are where its imports are looked for."""
    is_named_so = any(map(heuristics.names_host_folder, _folders(source, roots)))
    return is_named_so or prepares_data(source, roots) or _uses(source, heuristics.names_media_library)


def prepares_data(source: Source, roots: Sequence[Path]) -> bool:
    """A name such as `data` says too little by itself, so the file must also handle data on the host."""
    is_named_so = any(map(heuristics.names_data_code, (*_folders(source, roots), source.path.stem)))
    return is_named_so and _uses(source, heuristics.names_host_data)


def _folders(source: Source, roots: Sequence[Path]) -> tuple[str, ...]:
    """Those between the file and the top of its project."""
    top = min((root for root in roots if source.path.is_relative_to(root)), key=lambda root: len(root.parts))
    return source.path.parent.relative_to(top).parts or (top.name,)


def _uses(source: Source, matches: heuristics.Heuristic) -> bool:
    """An import is no use."""
    nodes = source.nodes
    return any(map(matches, source.names)) and any(map(matches, map(last_name, nodes[ast.Name] + nodes[ast.Attribute])))


def names_a_device(definition: ast.AST) -> bool:
    """Whether a function or a class shows that its author thought of devices."""
    words = (getattr(node, "arg", "") or last_name(node) for node in ast.walk(definition))
    return any(map(heuristics.concerns_gpu, words))


def is_transform(source: Source, call: Site) -> bool:
    """Whether objects of the file `source` whose `__call__` is `call` work on one sample, inside a loader."""
    assert isinstance(call.node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    if len(call.node.args.args) != 2:
        return False
    if call.source is source and not names_a_device(call.node):
        called = {last_name(each.func) for each in source.calls_in(call.node)}
        if "from_numpy" in called:
            return True
    return heuristics.names_transforms_file(source.path.stem) or any(map(heuristics.names_transforms, source.names))
