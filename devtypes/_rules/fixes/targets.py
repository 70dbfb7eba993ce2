"""Chooses, among the expressions that an engine offers for the right device, the one to write at a line."""

import ast
import sys
from collections.abc import Iterator, Sequence
from itertools import takewhile

from devtypes._rules.diagnoses import Basis, Target
from devtypes._rules.fixes import proofs
from devtypes._rules.fixes.expressions import is_made_of, value_parts
from devtypes._source import syntax, variables
from devtypes._source.sites import Site

LAYERS_WITH_WEIGHT = frozenset(
    ("Linear", "Embedding", *(f"Conv{kind}{rank}d" for kind in ("", "Transpose") for rank in (1, 2, 3)))
)
"""The layers of `torch.nn` that always have a `weight`, from which a method can take its module's device."""

_OF_TENSOR_VARIABLE = (Basis.REFERENCE, Basis.INPUT, Basis.OTHER_TENSOR)
_OF_MEMBER = (Basis.REFERENCE_MEMBER, Basis.USED_MEMBER, Basis.OTHER_MEMBER)
_MOST_HOPS = 4


def choose(
    targets: Sequence[Target], site: Site, route: Sequence[Site], preferred: Basis | None = None
) -> Target | None:
    """Return the best of the device expressions that `ranked` gives, or None if it gives none."""
    return next(ranked(targets, site, route, preferred), None)


def ranked(
    targets: Sequence[Target], site: Site, route: Sequence[Site], preferred: Basis | None = None
) -> Iterator[Target]:
    """Yield the device expressions, such as `x.device`, that can be evaluated at `site` in every call, the best first.

    `route` leads from the site's function to the failing operation. Targets of the `preferred` basis come first.
    """
    if not targets or not site.has_syntax:
        return
    use = route[0] if route else None
    operands = names_in_operands(_whole_arithmetic(use)) if use else []
    sources = operands + names_feeding(use) if use else []
    order = names_by_nearness(site, use)

    def rank(target: Target) -> tuple[int, ...]:
        name = _variable(target)
        first = (target.basis is not preferred, target.basis)
        if target.basis is Basis.OWN_WEIGHT:
            return *first, _line_of_attribute(target, site)
        if target.basis not in _OF_TENSOR_VARIABLE:
            return first
        is_proven = target.is_proven or (use is not None and proofs.is_proven_operand(name, site, use))
        nearness = order.index(name) if name in order else len(order)
        return *first, not is_proven, name not in operands, name not in sources, nearness

    yield from (target for target in sorted(targets, key=rank) if _is_usable(target, site))


def names_by_nearness(site: Site, use: Site | None) -> list[str]:
    """Return the variables to take a device from, nearest first: those at `site`, the parameters, those at `use`."""
    guards = [node.test for node in site.nesting() if isinstance(node, ast.If)]
    nearest = [guard for guard in guards if syntax.last_name(guard) == "is_cuda"] + [site.node]
    scope = site.nesting()[0]
    names = [name for node in nearest for name in syntax.names_read(node)]
    names += syntax.parameters(scope) if isinstance(scope, syntax.Definition | ast.Lambda) else []
    names += names_in_statement(site) + (syntax.names_read(use.node) if use else [])
    return list(dict.fromkeys(names))


def names_in_statement(site: Site) -> list[str]:
    """Return the variables that the site's statement, or an `is_cuda` test around it, reads anyway."""
    statement = site.statement
    whole = statement if statement is not None and not hasattr(statement, "body") else site.node
    guards = [node.test for node in site.nesting() if isinstance(node, ast.If)]
    nodes = [guard for guard in guards if syntax.last_name(guard) == "is_cuda"] + [whole]
    return [name for node in nodes for name in syntax.names_read(node)]


def names_in_operands(node: ast.AST) -> list[str]:
    """Return the variables whose values, and not just whose sizes, an operation works on."""
    return [part.id for part in value_parts(node) if isinstance(part, ast.Name)]


def reads_source_of(target: Target, expression: ast.expr) -> bool:
    """Return whether `target` is `x.device` for the tensor variable `x` that `expression` is computed from."""
    return target.basis in _OF_TENSOR_VARIABLE and is_made_of(expression, _variable(target))


def _variable(target: Target) -> str:
    """Return the variable that a device expression reads, such as "x" for `x.device`, or "" for a literal."""
    names = syntax.names_read(ast.parse(target.expression, mode="eval"))
    return names[-1] if names else ""


def _whole_arithmetic(use: Site) -> ast.AST:
    """Return the operation at `use`, or the arithmetic of which its result is a term."""
    return [use.node, *takewhile(lambda node: isinstance(node, ast.BinOp), use.ancestors())][-1]


def names_feeding(use: Site) -> list[str]:
    """Return the variables that an operation works on, and those from which they are computed."""
    names = names_in_operands(use.node)
    found = list(names)
    for _ in range(_MOST_HOPS):
        values = [value for name in names for value in variables.assigned_values(name, use) if value is not None]
        names = list(dict.fromkeys(name for value in values for name in names_in_operands(value) if name not in found))
        found += names
    return found


def _line_of_attribute(target: Target, site: Site) -> int:
    """Return the line on which the class first mentions the attribute in `self.attribute.weight.device`."""
    owner = next((node for node in site.ancestors() if isinstance(node, ast.ClassDef)), None)
    mentions = site.source.attributes(target.expression.split(".")[1], owner) if owner else []
    return min((node.lineno for node in mentions), default=sys.maxsize)


def _is_usable(target: Target, site: Site) -> bool:
    """Return whether the variable in a device expression is set at `site` on every path, to the right kind of value."""
    name = _variable(target)
    if not name:
        return True
    if not variables.is_readable_at(name, site) and name not in _names_read_unconditionally(site):
        return False
    if target.basis in _OF_MEMBER and _may_pass_through_none(target, site):
        return False
    if target.basis in _OF_MEMBER and name not in _names_read_unconditionally(site):
        return not proofs.may_be_left_out(name, site)
    return target.basis not in _OF_TENSOR_VARIABLE or not proofs.may_be_no_tensor(name, site)


def _may_pass_through_none(target: Target, site: Site) -> bool:
    """Return whether the file compares with None one of the attributes in a device expression, or an item of it."""
    nodes = ast.walk(ast.parse(target.expression.removesuffix(".device"), mode="eval"))
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    for comparison in site.source.nodes[ast.Compare]:
        tested, other = comparison.left, comparison.comparators[0]
        while isinstance(tested, ast.Subscript):
            tested = tested.value
        if isinstance(other, ast.Constant) and other.value is None and syntax.last_name(tested) in attributes:
            return True
    return False


def _names_read_unconditionally(site: Site) -> list[str]:
    """Return the variables that the statement at `site` always reads, so that a fix can read them too."""
    statement = site.statement or site.node
    has_choice = not hasattr(statement, "body") and any(
        isinstance(node, ast.IfExp | ast.BoolOp | ast.NamedExpr) for node in ast.walk(statement)
    )
    return syntax.names_read(site.node) if has_choice else names_in_statement(site)
