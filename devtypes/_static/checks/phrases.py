"""The words in which messages refer to code and to values."""

import ast

from devtypes._source.sites import Site
from devtypes._static.checks.evidence import Remark
from devtypes._static.context import Context
from devtypes._static.domain.queries import alternatives, array_of
from devtypes._static.domain.references import Instance
from devtypes._static.domain.structures import Value
from devtypes._static.domain.values import Array, DeviceValue, Operand, Place
from devtypes._static.fixes.flow import peek

_LONGEST = 60
_FRAMEWORK_NAMES = {"torch": "torch", "numpy": "NumPy", "jax": "JAX", "tensorflow": "TensorFlow"}


def text(site: Site) -> str:
    """The source of a node, on one line."""
    node = site.node
    if isinstance(node, ast.arg):
        return node.arg
    if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
        return node.name
    if isinstance(node, (ast.expr, ast.stmt)) and node.lineno == node.end_lineno:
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
        if isinstance(outer, (ast.Assign, ast.AnnAssign)):
            target = outer.targets[0] if isinstance(outer, ast.Assign) else outer.target
            if isinstance(target, (ast.Name, ast.Attribute)):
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


def name_of(ctx: Context, operand: Operand, node: ast.AST) -> str:
    """The variable or attribute in `node` that holds the operand, else a description."""
    if operand.label:
        return operand.label
    for inner in ast.walk(node) if isinstance(node, (ast.expr, ast.AugAssign)) else ():
        if peek(ctx.scope, inner) is operand.value:
            return f'"{excerpt(ctx.site(inner))}"'
    return "a tensor"


def origin_remarks(name: str, place: Place, skip: Site | None = None) -> list[Remark]:
    """Where a value got its device."""
    remarks = []
    if place.site != skip:
        name = name.replace("a tensor", "that tensor")
        if place.how == "contract":
            remarks.append(Remark(place.site, f"{name} is declared to be on {place.device} here"))
        else:
            which = "" if place.device.is_free else f", {place.device},"
            remarks.append(Remark(place.site, f"the device of {name}{which} is decided here"))
    if place.named_at is not None and place.named_at.line != place.site.line:
        remarks.append(Remark(place.named_at, f"{place.device} is named here"))
    return remarks


def framework_name(framework: str | None) -> str:
    return _FRAMEWORK_NAMES.get(framework or "", "another framework")
