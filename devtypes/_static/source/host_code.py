"""Recognising code that is meant for the CPU."""

import ast
from pathlib import Path

from devtypes._static.source import heuristics
from devtypes._static.source.index import Site, Source, last_name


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


def lies_among_host_code(source: Source, root: Path) -> bool:
    """Whether a file knows of no device, and its folders below the import root `root` are named for data or lessons."""
    folders = source.path.parent.relative_to(root).parts or (root.name,)
    return any(map(heuristics.names_host_folder, folders)) and not source.knows_of_devices


def holds_transforms(source: Source) -> bool:
    """Whether the callable objects of a file are likely to work on one sample, inside a loader."""
    return heuristics.names_transforms_file(source.path.stem) or any(map(heuristics.names_transforms, source.names))
