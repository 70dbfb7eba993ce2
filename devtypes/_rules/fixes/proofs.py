"""Checks of a function's source that decide whether a fix to it is safe, whichever engine found the bug."""

import ast
import re
from itertools import pairwise

from devtypes._rules.diagnoses import Misplaced, Target
from devtypes._rules.fixes.expressions import comes_from, is_made_of
from devtypes._source import flow, imports, syntax, variables
from devtypes._source.sites import Site
from devtypes._source.syntax import callee_name

_SIZED = frozenset(("zeros", "ones", "empty", "full", "rand", "randn"))
_VECTORS = frozenset(("arange", "range", "linspace", "logspace", "randperm", "eye", "tril_indices", "triu_indices"))
_OF_DATA = frozenset(("tensor", "as_tensor", "asarray", "array", "from_numpy"))
_TENSOR_TYPES = ("torch.Tensor", "devtypes.Tensor")
_OTHER_TYPES = re.compile(r"\b(float|int|bool|None|Optional|list|List|Sequence|ndarray)\b")
_TYPE_TESTS = ("isinstance", "is_tensor", "hasattr", "type")
_NO_TENSORS = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.DictComp, ast.JoinedStr)
_MOST_HOPS = 8


def is_safe_to_place(diagnosis: Misplaced, target: Target) -> bool:
    """Return whether creating the misplaced tensor on the device `target` can change no run that works.

    That holds if every run that made the tensor went on to the failing operation, and could only pass it with both
    operands on one device.
    """
    site = diagnosis.site
    if diagnosis.origin != "default" or not may_take_device(site.node, diagnosis.use.node):
        return False
    if not flow.always_leads(site, diagnosis.route):
        return False
    if target.is_proven and diagnosis.is_only_source:
        return True
    name = target.expression.removesuffix(".device")
    return name != target.expression and is_proven_operand(name, site, diagnosis.use) and _goes_to_use(diagnosis)


def is_proven_operand(name: str, site: Site, use: Site) -> bool:
    """Return whether a variable is a tensor at `site` in every call, and gives an operand of `use` its device."""
    if not name.isidentifier() or site.nesting()[0] is not use.nesting()[0] or variables.is_rebound(name, site, use):
        return False
    is_operand = any(is_made_of(operand, name) for operand in _arithmetic_operands(use.node))
    return is_operand and (is_read_as_tensor(name, site) or is_declared_tensor(name, site))


def is_always_tensor(node: ast.expr, site: Site) -> bool:
    """Return whether an expression is a torch tensor in every call. Other libraries' arrays have `.numpy()` too."""

    def is_tensor(part: ast.AST) -> bool:
        if isinstance(part, ast.Name):
            return is_declared_tensor(part.id, site) or _is_guarded_as_tensor(part.id, site)
        return callee_name(part) == "detach"

    return comes_from(node, is_tensor)


def is_read_as_tensor(name: str, site: Site) -> bool:
    """Return whether the code at `site` proves `name` a tensor: by `name.size(...)`, or under `if name.is_cuda`."""
    for node in site.nesting():
        is_guard = isinstance(node, ast.If) and ast.unparse(node.test) == f"{name}.is_cuda"
        if isinstance(node, ast.If) and is_guard and not variables.is_rebound(name, site.on(node.test), site):
            return True
    parts = list(ast.walk(site.node))
    if any(isinstance(node, (ast.IfExp, ast.BoolOp)) for node in parts):
        return False
    return any(callee_name(node) == "size" and getattr(syntax.receiver(node), "id", "") == name for node in parts)


def may_be_no_tensor(name: str, site: Site) -> bool:
    """Return whether the function shows that a variable can hold something else than a tensor at `site`."""
    if is_read_as_tensor(name, site) or _is_guarded_as_tensor(name, site):
        return False
    values = variables.assigned_values(name, site)
    if any(value is not None and _is_plainly_no_tensor(value) for value in values):
        return True
    if variables.is_parameter(name, site) and variables.is_untouched_at(name, site):
        return is_optional_or_mixed(name, site) or _has_open_type_test(name, site)
    return False


def may_be_left_out(name: str, site: Site) -> bool:
    """Return whether a variable is a parameter that has a default, and that the function has not assigned by `site`."""
    function = site.nesting()[0]
    if not isinstance(function, syntax.Definition | ast.Lambda) or not variables.is_parameter(name, site):
        return False
    return name not in syntax.required_parameters(function) and variables.is_untouched_at(name, site)


def is_optional_or_mixed(name: str, site: Site) -> bool:
    """Return whether a parameter has a default, or an annotation that allows a number, a list or None."""
    function = site.nesting()[0]
    if not isinstance(function, syntax.Definition | ast.Lambda) or name not in syntax.required_parameters(function):
        return True
    annotation = _annotation(name, site)
    return annotation is not None and _OTHER_TYPES.search(ast.unparse(annotation)) is not None


def is_given_to_numpy(origin: Site) -> bool:
    """Return whether the variable that is assigned at `origin` is converted with a bare `.numpy()` further down."""
    target = variables.assigned_name(origin)
    scope = origin.nesting()[0]
    if not isinstance(target, ast.Name) or not isinstance(scope, syntax.Definition):
        return False
    for call in origin.source.calls_in(scope):
        converted = syntax.receiver(call) if callee_name(call) == "numpy" else None
        is_same_variable = converted is not None and is_made_of(converted, target.id)
        if is_same_variable and variables.assigned_values(target.id, origin.on(call)) == [origin.node]:
            return converted is target or not any(isinstance(node, ast.BinOp) for node in ast.walk(call))
    return False


def may_take_device(call: ast.AST | None, use: ast.AST | None) -> bool:
    """Return whether a CPU tensor that goes straight to `use` can be made on the other operand's device instead.

    One with dimensions has never worked on a GPU. A 0-dim one has, and there it would get other random numbers, be
    rounded to a half-precision operand's dtype, or be of no more use to NumPy.
    """
    if not isinstance(call, ast.Call):
        return False
    is_inline = isinstance(use, ast.BinOp) and call in (use.left, use.right)
    return _has_dimensions(call) or (is_inline and callee_name(call) in ("zeros", "ones"))


def _arithmetic_operands(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right) | ast.Compare(left, _, [right]):
            return [left, right]
    return []


def _goes_to_use(diagnosis: Misplaced) -> bool:
    """Return whether the misplaced tensor reaches the failing operation by arithmetic and plain assignments only.

    Those keep its dimensions.
    """

    def reaches(node: ast.AST, hops: int) -> bool:
        if node is diagnosis.site.node:
            return True
        if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.MatMult):
            return reaches(node.left, hops) or reaches(node.right, hops)
        values = variables.assigned_values(node.id, diagnosis.use.on(node)) if isinstance(node, ast.Name) else []
        return hops > 0 and len(values) == 1 and values[0] is not None and reaches(values[0], hops - 1)

    return any(reaches(operand, _MOST_HOPS) for operand in _arithmetic_operands(diagnosis.use.node))


def _annotation(name: str, site: Site) -> ast.expr | None:
    spec = getattr(site.nesting()[0], "args", None)
    declared = [node for node in ast.iter_child_nodes(spec) if isinstance(node, ast.arg)] if spec else []
    return next((parameter.annotation for parameter in declared if parameter.arg == name), None)


def is_declared_tensor(name: str, site: Site) -> bool:
    """Return whether a variable is a required parameter annotated as a tensor, neither reassigned nor type-tested."""
    annotation = _annotation(name, site)
    if annotation is None or is_optional_or_mixed(name, site) or not variables.is_untouched_at(name, site):
        return False
    declared = annotation.value if isinstance(annotation, ast.Subscript) else annotation
    return imports.meaning(site.source, declared) in _TENSOR_TYPES and not _has_open_type_test(name, site)


def _is_guarded_as_tensor(name: str, site: Site) -> bool:
    """Return whether `site` is in the first branch of a test such as `isinstance(name, torch.Tensor)`."""
    for outer, inner in pairwise(site.nesting()):
        if isinstance(outer, ast.If | ast.IfExp):
            branch = outer.body if isinstance(outer.body, list) else [outer.body]
            if inner in branch and _tests_for_tensor(outer.test, name, site):
                return not variables.is_rebound(name, site.on(outer.test), site)
    return False


def _tests_for_tensor(test: ast.expr, name: str, site: Site) -> bool:
    match test:
        case ast.BoolOp(ast.And(), parts):
            return any(_tests_for_tensor(part, name, site) for part in parts)
        case ast.Call(ast.Name("isinstance"), [ast.Name(tested), kind]):
            return tested == name and imports.meaning(site.source, kind) == "torch.Tensor"
        case ast.Call(function, [ast.Name(tested)]):
            return tested == name and imports.meaning(site.source, function) == "torch.is_tensor"
    return False


def _has_open_type_test(name: str, site: Site) -> bool:
    """Return whether the function asks for a variable's type, and may come to `site` whatever the answer."""
    scope = site.nesting()[0]
    calls = site.source.calls_in(scope) if isinstance(scope, syntax.Definition) else []
    for call in calls:
        if callee_name(call) in _TYPE_TESTS and call.args and getattr(call.args[0], "id", "") == name:
            statement = site.on(call).statement
            leaves = isinstance(statement, ast.If) and isinstance(statement.body[-1], ast.Raise | ast.Return)
            is_above = statement is not None and syntax.end(statement) <= syntax.start(site.node)
            if not is_above or not (leaves or isinstance(statement, ast.Assert)):
                return True
    return False


def _is_plainly_no_tensor(value: ast.expr) -> bool:
    if isinstance(value, ast.IfExp):
        return _is_plainly_no_tensor(value.body) or _is_plainly_no_tensor(value.orelse)
    is_size = syntax.last_name(value) == "shape" or callee_name(value) in ("size", "len", "item", "tolist", "numpy")
    return is_size or isinstance(value, _NO_TENSORS)


def _has_dimensions(call: ast.Call) -> bool:
    """Return whether the text of a factory call shows that its result has at least one dimension."""
    name = callee_name(call)
    if name in _VECTORS or name.endswith("_window"):
        return True
    given = [*call.args, *(option.value for option in call.keywords if option.arg in ("size", "data"))]
    if name == "randint":
        return any(map(_is_filled_display, given))
    if not given:
        return False
    first = given[0]
    if name in _OF_DATA or name.endswith("Tensor"):
        is_data = isinstance(first, ast.List | ast.Tuple | ast.ListComp)
        return is_data or (isinstance(first, ast.Call) and _has_dimensions(first))
    are_several = name != "full" and sum(not isinstance(size, ast.Starred) for size in given) > 1
    return name in _SIZED and (are_several or _is_filled_display(first) or _is_length(first))


def _is_filled_display(node: ast.expr) -> bool:
    return isinstance(node, ast.List | ast.Tuple) and any(not isinstance(item, ast.Starred) for item in node.elts)


def _is_length(node: ast.expr) -> bool:
    """Return whether an expression is one number, and not a shape, which may be empty."""
    match node:
        case ast.Constant(int()) | ast.Call(ast.Name("len" | "int")) | ast.Call(ast.Attribute(attr="numel")):
            return True
        case ast.Call(ast.Attribute(attr="size"), [_]):
            return True
        case ast.Subscript(ast.Attribute(attr="shape") | ast.Call(ast.Attribute(attr="size")), index):
            return not isinstance(index, ast.Slice)
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.FloorDiv(), right):
            return _is_length(left) or _is_length(right)
    return False
