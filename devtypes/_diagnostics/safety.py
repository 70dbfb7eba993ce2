"""What a line's own text proves about an edit to it. The fixes of both engines ask here."""

import ast

_SIZED = frozenset(("zeros", "ones", "empty", "full", "rand", "randn"))
_VECTORS = frozenset(("arange", "range", "linspace", "logspace", "randperm", "eye", "tril_indices", "triu_indices"))
_OF_DATA = frozenset(("tensor", "as_tensor", "asarray", "array", "from_numpy"))
_CONTAINER_METHODS = ("append", "extend", "insert", "items", "keys", "values", "update")
_TYPE_TESTS = ("isinstance", "type")
_MODULE_DICT_NAMES = frozenset(
    """add_module apply bfloat16 buffers call_super_init children clear compile cpu cuda double dump_patches eval
    extra_repr float forward half ipu items keys load_state_dict modules mtia parameters pop requires_grad_ share_memory
    state_dict to to_empty train training type update values xpu zero_grad T_destination""".split()  # noqa: SIM905
)
_MODULE_DICT_PREFIXES = ("_", "get_", "set_", "named_", "register_")


def may_take_device(call: ast.AST | None, meeting: ast.AST | None) -> bool:
    """Whether a CPU tensor that goes straight to `meeting` can be made on the other operand's device instead.

    One with dimensions has never worked on a GPU. A 0-dim one has, and there it would get other random numbers, be
    rounded to a half-precision operand's dtype, or be of no more use to NumPy.
    """
    if not isinstance(call, ast.Call):
        return False
    is_inline = isinstance(meeting, ast.BinOp) and call in (meeting.left, meeting.right)
    return _has_dimensions(call) or (is_inline and _name(call) in ("zeros", "ones"))


def _has_dimensions(call: ast.Call) -> bool:
    name = _name(call)
    if name in _VECTORS or name.endswith("_window"):
        return True
    given = [*call.args, *(each.value for each in call.keywords if each.arg in ("size", "data"))]
    if name == "randint":
        return any(map(_is_filled, given))
    if not given:
        return False
    first = given[0]
    if name in _OF_DATA or name.endswith("Tensor"):
        is_data = isinstance(first, ast.List | ast.Tuple | ast.ListComp)
        return is_data or (isinstance(first, ast.Call) and _has_dimensions(first))
    are_several = name != "full" and sum(not isinstance(each, ast.Starred) for each in given) > 1
    return name in _SIZED and (are_several or _is_filled(first) or _is_length(first))


def _is_filled(node: ast.expr) -> bool:
    return isinstance(node, ast.List | ast.Tuple) and any(not isinstance(each, ast.Starred) for each in node.elts)


def _is_length(node: ast.expr) -> bool:
    """Whether it is one number, and not a shape, which may be empty."""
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


def _name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def is_module_key(key: object) -> bool:
    """`nn.ModuleDict` makes an attribute of each key, and so refuses the names that it has already."""
    if type(key) is not str or not key or "." in key:
        return False
    return key not in _MODULE_DICT_NAMES and not key.startswith(_MODULE_DICT_PREFIXES)


def suits_module_container(parent: ast.AST | None) -> bool:
    """Whether `parent` does nothing with a list or a dict that its counterpart in `nn` would do otherwise."""
    if isinstance(parent, ast.Attribute):
        return parent.attr in _CONTAINER_METHODS
    if isinstance(parent, ast.Call):
        return _name(parent) not in _TYPE_TESTS
    if isinstance(parent, ast.Compare):
        return not any(isinstance(each, ast.Eq | ast.NotEq) for each in parent.ops)
    return not isinstance(parent, ast.BinOp | ast.Match)
