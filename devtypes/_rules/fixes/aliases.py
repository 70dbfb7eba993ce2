"""Decides whether the program would notice if an edit put a copy in place of a view of shared memory.

`x.numpy()` and `torch.from_numpy(a)` share their argument's memory, and a move to another device does not. Code that
writes through one name and reads through the other works on the CPU, and would silently lose the write after a move.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from devtypes._core.spellings import MOVE_METHODS
from devtypes._rules.fixes.expressions import built_in_rules
from devtypes._source import imports, syntax, variables
from devtypes._source.sites import Site
from devtypes._source.syntax import LOOPS, Definition, end, start

_VIEWS = frozenset(
    """T H mT mH data real imag flat adjoint as_strided chunk conj contiguous detach diagonal dsplit expand
    expand_as flatten hsplit movedim moveaxis narrow permute ravel reshape reshape_as resolve_conj resolve_neg
    select split split_with_sizes squeeze swapaxes swapdims t tensor_split transpose unbind unflatten unfold
    unsqueeze values view view_as view_as_real view_as_complex vsplit broadcast_to expand_dims atleast_1d atleast_2d
    atleast_3d flip dropout float double half bfloat16 long int short char byte bool pin_memory numpy from_numpy
    as_tensor asarray asanyarray fliplr flipud rot90 rollaxis array_split diag require matrix nditer
    sliding_window_view trim_zeros asfortranarray ascontiguousarray frombuffer from_dlpack Tensor FloatTensor
    DoubleTensor LongTensor Variable Parameter
    """.split()  # noqa: SIM905
).union(MOVE_METHODS)
"""The attributes, methods and functions of torch and NumPy whose result may share memory with their argument."""
_NUMPY_MUTATORS = ("fill", "sort", "put", "resize", "itemset", "partition", "setfield", "byteswap", "__setitem__")
_NUMPY_WRITERS = ("copyto", "put", "place", "putmask", "put_along_axis", "fill_diagonal", "shuffle", "at")
_FLAG_SETTERS = ("requires_grad_", "detach_", "share_memory_")
"""The methods that are named as in-place ones are, but write no value."""
_READING_BUILTINS = ("print", "len", "float", "int", "bool", "str", "repr", "format", "sum", "abs", "round")
_SIZES = ("shape", "size", "dtype", "device", "ndim", "nbytes")
_MOST_HOPS = 4


@dataclass
class _Sharers:
    """The variables and other code that can reach the memory of a tensor or an array."""

    names: set[str] = field(default_factory=set)
    """Variables and attributes, as they are written."""
    is_callers: bool = False
    """Whether it is a parameter, an attribute or a global, which code elsewhere can reach."""
    is_unknown: bool = False
    """Whether it comes from a call that may have kept it."""


def copy_loses_write(view: Site, original: ast.expr) -> bool:
    """Return whether the code writes to the value at `view` or to `original`, and expects the other to show it."""
    view = _outermost_view(view)
    if _is_written(view):
        return True
    sharers, holders = _sharers(view.on(original)), _holders(view)
    others = sharers.names - holders
    if any(map(_is_written, _later_uses(view, holders))):
        return sharers.is_callers or any(_later_uses(view, others))
    is_kept = bool(holders) or syntax.callee_name(view.parent) == "append"
    return is_kept and any(map(_is_written, _later_uses(view, others)))


def copy_is_unnoticed(view: Site, original: ast.expr) -> bool:
    """Return whether no code, here or elsewhere, can tell the value at `view` from a copy of `original`."""
    if _is_only_read(view):
        return True
    sharers = _sharers(view.on(original))
    if sharers.is_callers or sharers.is_unknown or any(_later_uses(view, sharers.names - _holders(view))):
        return False
    earlier = [use for use in _uses(view, sharers.names) if end(use.node) <= start(view.node)]
    return all(_is_only_read(use) or _holders(use) & sharers.names for use in earlier)


def rebinding_loses_write(move: Site, variable: ast.expr) -> bool:
    """Return whether `x = x.to(...)` would hide later writes to `x` from whoever else holds the tensor."""
    if not isinstance(variable, ast.Name):
        return False
    sharers = _sharers(move.on(variable))
    is_shared = sharers.is_callers or any(_later_uses(move, sharers.names - {variable.id}))
    return is_shared and any(map(_is_written, _later_uses(move, _with_their_views(move, {variable.id}))))


def writes_to_parameter(site: Site) -> bool:
    """Return whether the function around `site` writes in place to one of its own parameters."""
    parameters = set(syntax.parameters(site.function))
    uses = _uses(site, _with_their_views(site, parameters))
    return any(_is_written(use) and _sharers(use).is_callers for use in uses)


def written_argument(call: ast.AST) -> ast.expr | None:
    """Return the receiver or the first argument of a call that changes it in place."""
    if not isinstance(call, ast.Call):
        return None
    name, owner = syntax.callee_name(call), syntax.receiver(call)
    first = call.args[0] if call.args else None
    is_in_place = name.endswith("_") and not name.endswith("__") and name not in _FLAG_SETTERS
    is_function = owner is None or syntax.last_name(owner) in ("torch", "init", "F", "functional")
    if is_in_place:
        return first if is_function else owner
    asks_in_place = getattr(syntax.keyword(call, "inplace"), "value", False)
    return first if asks_in_place or name in _NUMPY_WRITERS else None


def _sharers(site: Site, hops: int = _MOST_HOPS) -> _Sharers:
    """Return the variables and other code that can reach an expression's memory, traced back through its views."""
    while (viewed := _viewed(site)) is not None:
        site = site.on(viewed)
    node = site.node
    if isinstance(node, ast.Attribute):
        return _Sharers({ast.unparse(node)}, is_callers=True)
    if not isinstance(node, ast.Name):
        return _Sharers(is_unknown=not _allocates(site))
    found = _Sharers({node.id}, is_callers=not variables.local_bindings(node.id, site))
    for value in variables.assigned_values(node.id, site):
        if value is None or not hops:
            found.is_callers |= variables.is_parameter(node.id, site)
            found.is_unknown = True
            continue
        earlier = _sharers(site.on(value), hops - 1)
        found.names |= earlier.names
        found.is_callers |= earlier.is_callers
        found.is_unknown |= earlier.is_unknown
    return found


def _viewed(site: Site) -> ast.expr | None:
    """Return the expression of which the one at `site` may be a view."""
    node = site.node
    if isinstance(node, ast.Subscript) or (isinstance(node, ast.Attribute) and node.attr in _VIEWS):
        is_own_attribute = isinstance(node, ast.Attribute) and syntax.last_name(node.value) == "self"
        return None if is_own_attribute else node.value
    if not isinstance(node, ast.Call):
        return None
    may_skip_copy = syntax.keyword(node, "copy") is not None or site.callee in _VIEWS
    if not may_skip_copy and site.callee not in _FLAG_SETTERS:
        return syntax.keyword(node, "out") or written_argument(node)
    if isinstance(node.func, ast.Name) or imports.meaning(site.source, node.func):
        return node.args[0] if node.args else None
    return syntax.receiver(node)


def _allocates(site: Site) -> bool:
    """Return whether an expression that is no view makes new memory: arithmetic, a literal, or a known operator."""
    node = site.node
    if not isinstance(node, ast.Call):
        return isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare | ast.Constant | ast.List | ast.ListComp)
    if dotted := imports.meaning(site.source, node.func):
        return dotted.startswith("numpy.") or bool(built_in_rules().lookup(dotted))
    owner = syntax.receiver(node)
    is_tensor_method = bool(built_in_rules().lookup(f"torch.Tensor.{site.callee}"))
    return owner is not None and syntax.last_name(owner) != "self" and is_tensor_method


def _outermost_view(site: Site) -> Site:
    """Return the largest expression around `site` that may still be a view of its value."""
    while (parent := site.parent) is not None:
        outer = site.on(parent)
        if isinstance(call := outer.parent, ast.Call) and call.func is parent:
            outer = outer.on(call)
        is_read = isinstance(getattr(outer.node, "ctx", ast.Load()), ast.Load)
        if not is_read or _viewed(outer) is not site.node or written_argument(outer.node) is site.node:
            break
        site = outer
    return site


def _is_written(site: Site, hops: int = _MOST_HOPS) -> bool:
    """Return whether the code around a value, or a function of the file that is given it, changes it in place."""
    site = _outermost_view(site)
    parent, node = site.parent, site.node
    match parent:
        case ast.Subscript(value, _, ast.Store()):
            return value is node
        case ast.AugAssign(target):
            return target is node
        case ast.keyword(name):
            return name in ("out", "dst") or _is_written_by_callee(site.on(parent), name, hops)
        case ast.Attribute(_, name, ast.Store()):
            return name in ("flat", "real", "imag")
        case ast.Attribute(_, name):
            return name in _NUMPY_MUTATORS or written_argument(site.on(parent).parent or parent) is node
        case ast.Call():
            position = next((index for index, argument in enumerate(parent.args) if argument is node), None)
            return written_argument(parent) is node or _is_written_by_callee(site, position, hops)
    return False


def _is_written_by_callee(argument: Site, key: int | str | None, hops: int) -> bool:
    """Return whether a call's argument, of this position or keyword, goes to a function of the file that writes it."""
    call = argument.parent
    if key is None or not hops or not isinstance(call, ast.Call):
        return False
    is_method = syntax.last_name(syntax.receiver(call)) == "self"
    name = syntax.callee_name(call) if is_method or isinstance(call.func, ast.Name) else ""
    for function in (node for node in argument.source.nodes[ast.FunctionDef] if node.name == name):
        parameters = [parameter for parameter in syntax.parameters(function) if parameter != "self"]
        inside, names = argument.on(function.body[0]), {key} if isinstance(key, str) else set(parameters[key:][:1])
        if any(_is_written(use, hops - 1) for use in _uses(inside, _with_their_views(inside, names))):
            return True
    return False


def _is_only_read(site: Site) -> bool:
    """Return whether a value is used up where it stands, by something that neither changes it nor keeps it."""
    site = _outermost_view(site)
    parent = site.parent
    if _is_written(site):
        return False
    match parent:
        case ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.FormattedValue() | ast.AugAssign() | ast.Subscript():
            return True
        case ast.Expr():
            return True
        case ast.Assign(targets):
            return all(_is_slice_assignment(target) for target in targets)
        case ast.Attribute(_, name):
            return name in _SIZES or getattr(site.on(parent).parent, "func", None) is parent
        case ast.Call(ast.Name(name)) if name in _READING_BUILTINS:
            return True
        case ast.Call(function):
            # A second array may be the place for the result, as in `np.add(a, b, c)`.
            is_first = parent.args[:1] == [site.node]
            return is_first and imports.meaning(site.source, function).startswith("numpy.")
    return False


def _is_slice_assignment(target: ast.expr) -> bool:
    """Return whether a target such as `rows[i, :]` copies the values, where `rows[i]` might keep the object."""
    return isinstance(target, ast.Subscript) and any(isinstance(node, ast.Slice) for node in ast.walk(target.slice))


def _holders(view: Site) -> set[str]:
    """Return the variables and attributes that are given the value at `view`, or a view of it."""
    return _with_their_views(view, _assigned_to(view))


def _assigned_to(value: Site) -> set[str]:
    value = _outermost_view(value)
    match value.parent:
        case ast.Assign(targets):
            return {ast.unparse(part) for target in targets for part in getattr(target, "elts", [target])}
        case ast.AnnAssign(target) | ast.NamedExpr(target) | ast.For(target) | ast.comprehension(target):
            return {ast.unparse(part) for part in getattr(target, "elts", [target])}
    return set()


def _with_their_views(site: Site, names: set[str]) -> set[str]:
    """Return `names`, and the variables that the function around `site` assigns a view of one of them."""
    for _ in range(_MOST_HOPS):
        more = names.union(*map(_assigned_to, _uses(site, names)))
        if more == names:
            break
        names = more
    return names


def _uses(site: Site, names: set[str]) -> Iterator[Site]:
    """Yield the places near `site` that read or update these variables or attributes.

    A variable is looked for in the function around the site, and an attribute in the whole file.
    """
    source, scope = site.source, site.nesting()[0]
    for name in sorted(names):
        if name.isidentifier():
            nodes = [node for node in source.mentions_of(name) if isinstance(node, ast.Name)]
            nodes = [node for node in nodes if scope is source.tree or start(scope) <= start(node) < end(scope)]
            candidates: list[ast.expr] = list(nodes)
        else:
            candidates = [node for node in source.mentions_of(name.rpartition(".")[2]) if ast.unparse(node) == name]
        for node in candidates:
            if isinstance(getattr(node, "ctx", None), ast.Load) or isinstance(site.on(node).parent, ast.AugAssign):
                yield site.on(node)


def _later_uses(site: Site, names: set[str]) -> Iterator[Site]:
    """Yield the uses that may run after `site`: those below it, in a loop around it, or in another function."""
    nesting = site.nesting()
    loop = next((node for node in nesting if isinstance(node, LOOPS)), None)
    for use in _uses(site, names):
        if start(site.node) <= start(use.node) < end(site.node):
            continue
        is_elsewhere = use.nesting()[0] is not nesting[0] and isinstance(use.nesting()[0], Definition | ast.Lambda)
        if is_elsewhere and isinstance(use.node, ast.Name):
            if not variables.local_bindings(use.node.id, use) and not variables.is_parameter(use.node.id, use):
                yield use
        elif is_elsewhere:
            if getattr(use.function, "name", "") != "__init__":
                yield use
        elif start(use.node) >= end(site.node) or _comes_round(use, loop):
            yield use


def _comes_round(use: Site, loop: ast.AST | None) -> bool:
    """Return whether a use further up in a loop still gets the same tensor on the loop's next turn."""
    if loop is None or start(use.node) < start(loop):
        return False
    name = getattr(use.node, "id", "")
    renewals = [node for node in use.source.bindings(name, start(loop)[0], use.line) if start(node) < start(use.node)]
    return all(isinstance(use.on(node).parent, ast.AugAssign) for node in renewals)
