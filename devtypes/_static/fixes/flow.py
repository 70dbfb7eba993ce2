"""What the shape of a function proves about the order in which its parts run."""

import ast
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from devtypes._source.sites import Site
from devtypes._source.syntax import end, last_name, start
from devtypes._static.context import Context
from devtypes._static.domain.references import Instance
from devtypes._static.domain.structures import Value
from devtypes._static.domain.values import Scope

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.Module)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return)
_EAGER = (*_SIMPLE, ast.Call, ast.keyword, ast.BinOp, ast.UnaryOp, ast.Attribute, ast.Subscript, ast.Tuple, ast.List)
"""The nodes that evaluate all of their parts."""
_LEAVING = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom)
_MOVES = ("to", "cuda", "cpu", "type", "type_as", "numpy", "size")
_MOST_STATEMENTS = 50
"""The furthest that a proof looks, so that a long script costs no more than a short one."""


def path_to(site: Site) -> list[ast.AST]:
    """The nodes from the innermost function, class or module down to `site`."""
    path = [*site.source.ancestors(site.node), site.node]
    return path[max((at for at, node in enumerate(path[:-1]) if isinstance(node, _SCOPES)), default=0) :]


def statement_of(site: Site) -> ast.stmt | None:
    return next((node for node in reversed(path_to(site)[1:]) if isinstance(node, ast.stmt)), None)


def layers(scope: Scope) -> list[Scope]:
    """The scope of a comprehension and those around it, out to its function's or module's."""
    is_inner = scope.parent is not None and scope.bindings is scope.parent.bindings
    return [scope, *layers(scope.parent)] if is_inner and scope.parent else [scope]


def steps(ctx: Context, scope: Scope | None, node: ast.AST) -> list[Site]:
    """The calls that lead from the running `scope` to `node`, and `node`. Empty if `scope` has returned."""
    depth = next((at for at, frame in enumerate(ctx.frames) if frame.scope is scope), None)
    if depth is None:
        return []
    calls = [frame.called_at for frame in ctx.frames[depth + 1 :]]
    return [] if None in calls else [*filter(None, calls), ctx.site(node)]


def peek(scope: Scope, node: ast.AST) -> Value | None:
    """The present value of a variable, or of an attribute of one."""
    if isinstance(node, ast.Name):
        return next((each.slots[node.id] for each in layers(scope) if node.id in each.slots), None)
    if isinstance(node, ast.Attribute) and type(owner := peek(scope, node.value)) is Instance:
        return owner.slots.get(node.attr)
    return None


def is_made_of(node: ast.AST, name: str) -> bool:
    """Whether an expression is a tensor variable, or comes of it by operators and methods that move nothing."""
    if isinstance(node, ast.BinOp):
        return is_made_of(node.left, name) or is_made_of(node.right, name)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        stays = node.func.attr not in _MOVES and all(each.arg not in ("device", None) for each in node.keywords)
        return stays and is_made_of(node.func.value, name)
    return is_made_of(node.value, name) if isinstance(node, ast.Subscript) else getattr(node, "id", None) == name


def values_in(node: ast.AST) -> Iterator[ast.AST]:
    """The parts of an expression, less those of which it asks only the size or the kind."""
    is_query = isinstance(node, ast.Attribute) and node.attr in ("size", "shape", "dtype", "device", "dim", "numel")
    if not is_query and not (isinstance(node, ast.Call) and last_name(node.func) == "len"):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from values_in(child)


def is_carried(name: str, site: Site) -> bool:
    """Whether a variable may come to `site` from the last turn of a loop, and so be something else on the first."""
    path = path_to(site)
    loops = [
        at for at, node in enumerate(path) if isinstance(node, _LOOPS) and site.source.bindings(name, *_lines(node))
    ]
    return bool(loops) and not _is_bound_within(name, site, path[loops[-1] :])


def _lines(node: ast.stmt) -> tuple[int, int]:
    return node.lineno, node.end_lineno or 0


def is_bound_at(name: str, site: Site) -> bool:
    """Whether every way to `site` has assigned the variable."""
    return _is_bound_within(name, site, path_to(site))


def _is_bound_within(name: str, site: Site, path: list[ast.AST]) -> bool:
    stores = site.source.bindings(name, getattr(path[0], "lineno", 1), getattr(path[-1], "end_lineno", 0))
    if any(isinstance(getattr(store, "ctx", None), ast.Del) for store in stores):
        return False
    for outer, inner in pairwise(path):
        if isinstance(outer, _COMPREHENSIONS) and not isinstance(inner, ast.comprehension):
            targets = [each.target for each in outer.generators]
        else:
            targets = [outer.target] if isinstance(outer, ast.For) and inner in outer.body else []
        if any(getattr(node, "id", None) == name for target in targets for node in ast.walk(target)):
            return True
    return any(_precedes(Site(site.source, store), path) for store in stores[-_MOST_STATEMENTS:])


def _precedes(store: Site, path: list[ast.AST]) -> bool:
    """Whether an assignment has run whenever the end of `path` does."""
    own = [node for node in path_to(store) if not isinstance(node, (ast.Tuple, ast.List))][:-1]
    while len(own) > 2 and isinstance(own[-2], ast.With) and own[-2] not in path:
        own[-2:] = own[-2:-1]
    is_assignment = isinstance(own[-1], (ast.Assign, ast.With)) or getattr(own[-1], "value", None) is not None
    if len(own) < 2 or not is_assignment or not isinstance(own[-1], ast.stmt) or own[-2] not in path[:-1]:
        return False
    later = path[path.index(own[-2]) + 1]
    return isinstance(later, ast.stmt) and end(own[-1]) <= start(later) and _block(own[-2], later) is _block(*own[-2:])


def is_rebound(name: str, first: Site, last: Site | None) -> bool:
    """Whether a variable may change from the statement of `first` to that of `last`, or else to the end."""
    path, begun = path_to(first), statement_of(first)
    ended = last and statement_of(last)
    if begun is None:
        return False
    if ended is None or start(ended) < start(begun):
        return bool(first.source.bindings(name, begun.lineno, getattr(path[0], "end_lineno", len(first.source.lines))))
    stores = first.source.bindings(name, begun.lineno, ended.lineno)
    return any(start(begun) <= start(store) < start(ended) for store in stores)


def is_untouched_at(name: str, site: Site) -> bool:
    """Whether a parameter still has the caller's value at `site`, on every turn of the loops around it."""
    path, statement = path_to(site), statement_of(site)
    if statement is None:
        return True
    limit = max([start(statement), *(end(node) for node in path if isinstance(node, _LOOPS))])
    stores = site.source.bindings(name, getattr(path[0], "lineno", 1), limit[0])
    return not any(start(store) < limit for store in stores)


def always_leads(origin: Site, route: list[Site]) -> bool:
    """Whether the tensor that `origin` makes, unless something raises, always goes on to the end of `route`."""
    return bool(route) and _follows(path_to(origin), path_to(route[0])) and all(map(_always_runs, route[1:]))


def _block(parent: ast.AST, statement: ast.AST) -> list[ast.stmt]:
    others = (getattr(parent, name, []) for name in ("orelse", "finalbody"))
    block: list[ast.stmt] = next((each for each in others if statement in each), getattr(parent, "body", []))
    return block


def _is_eager(path: list[ast.AST]) -> bool:
    return all(isinstance(node, _EAGER) or len(getattr(node, "ops", ())) == 1 for node in path[:-1])


def _follows(one: list[ast.AST], other: list[ast.AST]) -> bool:
    depth = max((at for at, node in enumerate(one) if isinstance(node, ast.stmt) and at), default=0)
    if not depth or len(other) <= depth or one[depth - 1] is not other[depth - 1]:
        return False
    if any(isinstance(node, ast.Try) for node in one) or not _is_eager(one[depth:]) or not _is_eager(other[depth:]):
        return False
    block = _block(one[depth - 1], one[depth])
    first, last = _index(block, one[depth]), _index(block, other[depth])
    return 0 <= first <= last and _pass_straight(block[first:last], set())


def _index(block: list[ast.stmt], statement: ast.AST) -> int:
    """-1 if it is not there."""
    at = bisect_left(block, start(statement), key=start) if isinstance(statement, ast.stmt) else len(block)
    return at if block[at : at + 1] == [statement] else -1


def _always_runs(site: Site) -> bool:
    """Whether each call of the function around `site` brings its arguments there."""
    function, *rest = path_to(site)
    if not isinstance(function, ast.FunctionDef) or function.decorator_list or not _is_eager(rest):
        return False
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    return rest[0] in function.body and _pass_straight(function.body[: function.body.index(rest[0])], parameters)


def _pass_straight(statements: list[ast.stmt], carriers: set[str]) -> bool:
    """Whether none leaves the block, and none chooses what becomes of a variable that may carry the tensor."""
    if len(statements) > _MOST_STATEMENTS:
        return False
    for statement in statements:
        nodes = list(ast.walk(statement))
        stored = {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
        chooses = not isinstance(statement, _SIMPLE) or any(isinstance(n, (ast.IfExp, ast.BoolOp)) for n in nodes)
        if any(isinstance(node, _LEAVING) for node in nodes) or (chooses and stored & carriers):
            return False
        if isinstance(statement, _SIMPLE):
            carriers |= stored
    return True
