"""Finds the calls that make, move or convert tensors. It goes by their spelling, and so needs no import."""

import ast
import re

from devtypes._source.syntax import Definition, keyword, last_name

_FACTORY = re.compile(
    r"zeros|ones|empty(_strided)?|full|eye|arange|linspace|logspace|rand|randn|randint|randperm|[a-z]+_window"
    r"|(as_|scalar_|sparse_[a-z]+_)?tensor|asarray|[A-Za-z]*Tensor|from_numpy|frombuffer|tri[lu]_indices|r?fftfreq"
    r"|(zeros|ones|empty|full|rand|randn|randint)_like"
)
_ONLY_FROM_TORCH = frozenset({"load", "save", "normal", "range", "Generator"})
_METHOD = re.compile(r"to|cuda|cpu|numpy|type_as|new(_(zeros|ones|empty|full|tensor))?|r?sample")
_SURE_METHODS = frozenset({"cuda", "cpu", "type_as"})
_OTHER_LIBRARIES = frozenset({"np", "numpy", "random", "jnp", "jax", "tf", "scipy", "sp", "pd", "cp", "math"})
_COMMON_METHODS = frozenset(
    {"view", "unsqueeze", "squeeze", "permute", "expand", "expand_as", "detach", "clone", "dim", "size", "matmul", "mm"}
    | {"bmm", "float", "long", "clamp", "exp", "pow", "gather", "masked_fill", "contiguous", "sum", "mean", "reshape"}
)
_TORCH_NAMES = frozenset({"torch", "th", "F", "nn"})


def places_tensor(node: ast.AST) -> bool:
    """Return whether a node is a call that makes, moves or converts a tensor."""
    if not isinstance(node, ast.Call):
        return False
    name = last_name(node.func)
    if isinstance(node.func, ast.Name):
        return bool(_FACTORY.fullmatch(name))
    if (root := root_name(node.func)) in _OTHER_LIBRARIES:
        return False
    is_from_torch = root in _TORCH_NAMES and name in _ONLY_FROM_TORCH
    return is_from_torch or bool(_FACTORY.fullmatch(name) or _METHOD.fullmatch(name))


def chooses_no_device(call: ast.Call) -> bool:
    """Return whether a call that places a tensor does so without asking where the others are."""
    name = last_name(call.func)
    follows = name in ("to", "type_as") or name.startswith("new") or name.endswith("_like")
    return not follows and keyword(call, "device") is None


def root_name(node: ast.expr) -> str:
    """Return `a` for `a.b.c`, and "" for an expression that does not start with a plain name."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def mixes_numpy_and_torch(function: Definition) -> bool:
    """Return whether a function uses both libraries, and so may hand a tensor to NumPy."""
    words = {last_name(node) for node in ast.walk(function)}
    return bool(words & {"np", "numpy"}) and bool(words & {*_TORCH_NAMES, "detach", "Tensor"})


def may_compute_on_tensors(function: Definition) -> bool:
    """Return whether a function uses torch or a method of tensors, or has arithmetic on an attribute."""
    for node in ast.walk(function):
        match node:
            case ast.Name(name) if name in _TORCH_NAMES:
                return True
            case ast.Call(ast.Attribute(_, name)) if name in _COMMON_METHODS or places_tensor(node):
                return True
            case ast.BinOp(ast.Attribute(ast.Name("self")), _, ast.Name()) | ast.BinOp(ast.Name(), _, ast.Attribute()):
                return True
    return False


def has_tensor_code(tree: ast.Module) -> bool:
    """Return whether a file has a function that may handle torch's tensors."""
    nodes = list(ast.walk(tree))
    functions = [node for node in nodes if isinstance(node, Definition)]
    if not functions:
        return False
    for node in nodes:
        match node:
            case ast.Import(names) if any(alias.name.partition(".")[0] == "torch" for alias in names):
                return True
            case ast.ImportFrom(str(module)) if module.partition(".")[0] == "torch":
                return True
            case ast.Call(ast.Attribute(owner, name)) if name in _SURE_METHODS or root_name(owner) == "torch":
                return True
    return False


def lines_of(node: ast.AST) -> range:
    """Return the numbers of the lines that a node lies on."""
    return range(getattr(node, "lineno", 0), getattr(node, "end_lineno", 0) + 1)
