"""Recognising code that is meant for the CPU."""

import ast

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


def trains_without_devices(source: Source) -> bool:
    """Whether a file trains a model, and knows of no device."""
    if not any(map(heuristics.names_backward, source.names)):
        return False
    return not any(map(heuristics.concerns_gpu, (*source.names, *(str(node.value) for node in source.strings))))


def holds_transforms(source: Source) -> bool:
    """Whether the callable objects of a file are likely to work on one sample, inside a loader."""
    return heuristics.names_transforms_file(source.path.stem) or any(map(heuristics.names_transforms, source.names))
