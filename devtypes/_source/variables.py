"""Finds the assignments that can give a variable its value at a line, from the function's syntax alone."""

import ast
from itertools import pairwise

from devtypes._source import syntax
from devtypes._source.flow import MOST_STATEMENTS, block_of
from devtypes._source.sites import Site
from devtypes._source.syntax import COMPREHENSIONS, LOOPS, Definition, Position, end, start

_LEAVING = (ast.Return, ast.Raise, ast.Break, ast.Continue)


def local_bindings(name: str, site: Site) -> list[ast.AST]:
    """Return the nodes that bind a variable in the function around `site`, or in the file if there is none."""
    scope = site.nesting()[0]
    if isinstance(scope, ast.Module):
        return site.source.bindings(name)
    return _bindings_within(name, site, scope)


def is_parameter(name: str, site: Site) -> bool:
    """Return whether the function or lambda directly around `site` has a parameter of this name."""
    scope = site.nesting()[0]
    return isinstance(scope, Definition | ast.Lambda) and name in syntax.parameters(scope)


def is_bound_at(name: str, site: Site) -> bool:
    """Return whether every way to `site` has assigned the variable. Being a parameter does not count."""
    return _is_bound_within(name, site, site.nesting())


def is_readable_at(name: str, site: Site) -> bool:
    """Return whether a variable that had a value at `site` once has one there on every path.

    It may be local, enclosing or global. One that the file never binds came from a star import or an earlier cell.
    """
    if not site.source.bindings(name):
        return True
    nesting, bindings = site.nesting(), local_bindings(name, site)
    if is_parameter(name, site):
        return not any(map(_unbinds, bindings))
    if bindings or isinstance(nesting[0], ast.Module):
        return is_bound_at(name, site)
    outer = site.on(nesting[0])
    is_nested = any(isinstance(node, Definition | ast.Lambda) for node in outer.ancestors())
    return is_readable_at(name, outer) if is_nested else is_global_on_import(name, site)


def is_global_on_import(name: str, site: Site) -> bool:
    """Return whether the file binds a global outside `if __name__ == "__main__":`."""
    return any(not _is_under_main(site.on(binder)) for binder in site.source.bound(name))


def is_carried(name: str, site: Site) -> bool:
    """Return whether a variable may come to `site` from a loop's previous turn, and so differ on the first."""
    nesting = site.nesting()
    loops = [at for at, node in enumerate(nesting) if isinstance(node, LOOPS) and _bindings_within(name, site, node)]
    return bool(loops) and not _is_bound_within(name, site, nesting[loops[-1] :])


def is_untouched_at(name: str, site: Site) -> bool:
    """Return whether a parameter still has the caller's value at `site`, on every turn of the loops around it."""
    return not _earlier_bindings(name, site)


def is_rebound(name: str, first: Site, last: Site | None) -> bool:
    """Return whether a variable may change from the statement of `first` up to `last`, or else to the end."""
    begun = first.statement
    if begun is None:
        return False
    later = [node for node in local_bindings(name, first) if start(node) >= start(begun)]
    ended = last.statement if last else None
    if last is None or ended is None or start(ended) < start(begun):
        return bool(later)
    return any(start(node) < start(ended) or _is_bound_in_passing(node, last) for node in later)


def assigned_values(name: str, site: Site) -> list[ast.expr | None]:
    """Return the expressions that a variable may hold at `site`. None stands for a value that is not written down.

    That is a parameter's, a loop variable's, or a part of something that is unpacked.
    """
    if not local_bindings(name, site) and not is_parameter(name, site):
        return _global_values(name, site)
    nesting, bindings = site.nesting(), _earlier_bindings(name, site)
    settling = [s for node in bindings[-MOST_STATEMENTS:] if (s := _settling_statement(name, site.on(node), nesting))]
    if settling:
        bindings = [node for node in bindings if start(node) >= start(settling[-1])]
    values = [value_bound_by(site.on(node)) for node in bindings]
    return [*values, None] if not values or (not settling and is_parameter(name, site)) else values


def value_bound_by(binding: Site) -> ast.expr | None:
    """Return the right side of `name = value`, given the site of the name."""
    parent = binding.parent
    return parent.value if isinstance(parent, ast.Assign | ast.AnnAssign | ast.NamedExpr) else None


def assigned_name(site: Site) -> ast.expr | None:
    """Return the one variable or attribute that the value at `site` is assigned to, if it is."""
    match site.parent:
        case ast.Assign([target], value) | ast.AnnAssign(target, _, value) | ast.NamedExpr(target, value):
            return target if value is site.node and isinstance(target, ast.Name | ast.Attribute) else None
    return None


def _global_values(name: str, site: Site) -> list[ast.expr | None]:
    """Return what a name that is not local may hold. A variable of an enclosing function is not followed."""
    functions = [node for node in site.ancestors() if isinstance(node, Definition | ast.Lambda)]
    if any(name in syntax.parameters(node) or _bindings_within(name, site, node) for node in functions):
        return [None]
    values = [node.value if isinstance(node, ast.Assign | ast.AnnAssign) else None for node in site.source.bound(name)]
    return values or [None]


def _bindings_within(name: str, site: Site, node: ast.AST) -> list[ast.AST]:
    found = site.source.bindings(name, start(node)[0], end(node)[0])
    return [binding for binding in found if binding is not node and start(node) <= start(binding) < end(node)]


def _earlier_bindings(name: str, site: Site) -> list[ast.AST]:
    """Return the bindings that can run before `site`: those above it, and those in a loop around it."""
    repeated = [end(node) for node in site.nesting() if isinstance(node, (*LOOPS, *COMPREHENSIONS))]
    begun: Position = start(site.statement or site.node)
    limit = max([begun, *repeated])
    return [node for node in local_bindings(name, site) if start(node) < limit or _is_bound_in_passing(node, site)]


def _is_bound_in_passing(binding: ast.AST, site: Site) -> bool:
    """Return whether the statement of `site` itself may make a binding before it gets there, as with `:=`."""
    statement = site.statement
    if statement is None or not start(statement) <= start(binding) < end(statement):
        return False
    where = site.on(binding)
    if isinstance(where.parent, ast.NamedExpr):
        return where.statement is statement
    return isinstance(statement, ast.With | ast.AsyncWith | ast.Match | ast.Try) and start(binding) < start(site.node)


def _unbinds(binding: ast.AST) -> bool:
    """Return whether a binding leaves the variable without a value, as `del` and the end of an `except` do."""
    return isinstance(binding, ast.ExceptHandler) or isinstance(getattr(binding, "ctx", None), ast.Del)


def _is_bound_within(name: str, site: Site, nesting: list[ast.AST]) -> bool:
    first_line = getattr(nesting[0], "lineno", 1)
    bindings = site.source.bindings(name, first_line, end(site.node)[0])
    if any(map(_unbinds, bindings)):
        return False
    for outer, inner in pairwise(nesting):
        if any(_names_variable(target, name) for target in _loop_targets(outer, inner)):
            return True
    return any(_settling_statement(name, site.on(node), nesting) for node in bindings[-MOST_STATEMENTS:])


def _loop_targets(outer: ast.AST, inner: ast.AST) -> list[ast.expr]:
    """Return the targets that a loop or a comprehension has assigned by the time that its part `inner` runs."""
    if isinstance(outer, COMPREHENSIONS) and not isinstance(inner, ast.comprehension):
        return [generator.target for generator in outer.generators]
    return [outer.target] if isinstance(outer, ast.For) and inner in outer.body else []


def _settling_statement(name: str, binding: Site, nesting: list[ast.AST]) -> ast.stmt | None:
    """Return the statement around a binding that always assigns the variable before the end of `nesting` runs."""
    own = binding.nesting()
    shared = max((depth for depth, node in enumerate(own) if node in nesting[:-1]), default=None)
    if shared is None or shared + 1 == len(own):
        return None
    parent, earlier = own[shared], own[shared + 1]
    later = nesting[nesting.index(parent) + 1]
    if not isinstance(earlier, ast.stmt) or not isinstance(later, ast.stmt) or end(earlier) > start(later):
        return None
    return earlier if block_of(parent, earlier) is block_of(parent, later) and _always_binds(earlier, name) else None


def _always_binds(statement: ast.stmt, name: str) -> bool:
    """Return whether each way through a statement that goes on to the next one assigns the variable."""

    def block_binds(block: list[ast.stmt]) -> bool:
        return any(isinstance(inner, _LEAVING) or _always_binds(inner, name) for inner in block)

    match statement:
        case ast.Assign(targets):
            return any(_names_variable(target, name) for target in targets)
        case ast.AnnAssign(target, _, ast.expr()) | ast.AugAssign(target):
            return _names_variable(target, name)
        case ast.With(_, body):
            return block_binds(body)
        case ast.If(_, body, orelse):
            return block_binds(body) and block_binds(orelse)
        case ast.Import(aliases) | ast.ImportFrom(_, aliases):
            return any(name == (alias.asname or alias.name) for alias in aliases)
    return False


def _names_variable(target: ast.expr, name: str) -> bool:
    stores = (node for node in ast.walk(target) if type(node) is ast.Name and type(node.ctx) is ast.Store)
    return any(node.id == name for node in stores)


def _is_under_main(site: Site) -> bool:
    return any(isinstance(node, ast.If) and "__name__" in syntax.names_read(node.test) for node in site.nesting())
