"""The words in which messages refer to code and to values."""

import ast

from devtypes._static.domain.values import Array, DeviceValue, Instance, Value, alternatives, array_of
from devtypes._static.source.sources import Site

_LONGEST = 60


def text(site: Site) -> str:
    """The source of a node, on one line."""
    node = site.node
    if isinstance(node, ast.arg):
        return node.arg
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return node.name
    if isinstance(node, ast.expr | ast.stmt) and node.lineno == node.end_lineno:
        line = site.source.lines[node.lineno - 1].encode(errors="replace")
        return line[node.col_offset : node.end_col_offset].decode(errors="replace")
    return " ".join(ast.unparse(node).split())


def excerpt(site: Site) -> str:
    whole = text(site)
    return whole if len(whole) <= _LONGEST else whole[: _LONGEST - 3] + "..."


def subject(site: Site) -> str:
    """What to call the value made at `site`: the variable that it goes straight into, or else its source."""
    inner = site.node
    for outer in reversed(site.source.ancestors(site.node)):
        if isinstance(outer, ast.Assign | ast.AnnAssign):
            target = outer.targets[0] if isinstance(outer, ast.Assign) else outer.target
            if isinstance(target, ast.Name | ast.Attribute):
                return excerpt(Site(site.source, target))
        is_method_call = isinstance(outer, ast.Call) and outer.func is inner and isinstance(inner, ast.Attribute)
        is_receiver = isinstance(outer, ast.Attribute) or is_method_call
        if not is_receiver:
            break
        inner = outer
    return excerpt(site)


def describe(value: Value) -> str:
    """What `reveal_device` says of a value. `Instance`s are first turned into what stands for them."""
    return " or ".join(dict.fromkeys(_describe_one(option) for option in alternatives(value)))


def _describe_one(value: Value) -> str:
    array = value if isinstance(value, DeviceValue) else array_of(value)
    if array is None or array.place is None:
        return "unknown" if not isinstance(value, Instance) else "none"
    place = array.place
    words = "cpu" if str(place.device) == "the CPU" else str(place.device)
    if isinstance(array, Array) and array.framework not in ("torch", None):
        words += f" ({array.framework})"
    return f"{words}, from {place.site.source.path.name}:{place.site.line}"
