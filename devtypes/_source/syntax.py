"""Helpers that read names, arguments and positions from `ast` nodes, with no need for the file around them."""

import ast
from collections.abc import Iterator, Sequence

Definition = ast.FunctionDef | ast.AsyncFunctionDef
"""A `def` statement."""

Position = tuple[int, int]
"""A line, counted from 1, and an offset in UTF-8 bytes, counted from 0."""

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
LOOPS = (ast.For, ast.AsyncFor, ast.While)


def start(node: ast.AST) -> Position:
    """Return the position at which a node begins."""
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def end(node: ast.AST) -> Position:
    """Return the position just past a node."""
    return getattr(node, "end_lineno", None) or 0, getattr(node, "end_col_offset", None) or 0


def last_name(node: ast.AST | None) -> str:
    """Return `c` for both `c` and `a.b.c`, and "" for any other expression."""
    return node.attr if type(node) is ast.Attribute else node.id if type(node) is ast.Name else ""


def callee_name(node: ast.AST | None) -> str:
    """Return the last name of what a call calls, such as "zeros" or "cuda", and "" for any other node."""
    return last_name(node.func) if type(node) is ast.Call else ""


def receiver(node: ast.AST | None) -> ast.expr | None:
    """Return `x` for a call such as `x.method()`, and None for any other node."""
    return node.func.value if type(node) is ast.Call and type(node.func) is ast.Attribute else None


def keyword(call: ast.AST | None, name: str | None) -> ast.expr | None:
    """Return the value of a call's keyword argument. The name None asks for a `**` argument."""
    keywords = call.keywords if type(call) is ast.Call else []
    return next((given.value for given in keywords if given.arg == name), None)


def device_argument(call: ast.AST | None) -> ast.expr | None:
    """Return the argument by which a call names a device: `device=`, or the first argument of `.to()`."""
    if type(call) is not ast.Call:
        return None
    return keyword(call, "device") or (call.args[0] if call.args and callee_name(call) == "to" else None)


def parameters(function: Definition | ast.Lambda | None) -> list[str]:
    """Return the names of a function's parameters, without `*args` and `**kwargs`."""
    if function is None:
        return []
    spec = function.args
    return [parameter.arg for parameter in (*spec.posonlyargs, *spec.args, *spec.kwonlyargs)]


def required_parameters(function: Definition | ast.Lambda | None) -> list[str]:
    """Return the names of the positional parameters that have no default."""
    if function is None:
        return []
    positional = [*function.args.posonlyargs, *function.args.args]
    return [parameter.arg for parameter in positional[: len(positional) - len(function.args.defaults)]]


def certainly_omits(call: ast.Call, function: Definition, parameter: str) -> bool:
    """Return whether a call of `function` leaves a parameter to its default."""
    positional = _passed_by_position(function)
    may_be_starred = parameter in positional and any(type(given) is ast.Starred for given in call.args)
    if keyword(call, None) or keyword(call, parameter) or may_be_starred:
        return False
    return parameter not in positional[: len(call.args)] + required_parameters(function)


def argument_for(call: ast.Call, function: Definition, parameter: str) -> ast.expr | None:
    """Return what a call of `function` passes for a parameter, by keyword or by position."""
    by_position = dict(zip(_passed_by_position(function), call.args, strict=False))
    has_star = any(isinstance(argument, ast.Starred) for argument in call.args)
    return keyword(call, parameter) or (None if has_star else by_position.get(parameter))


def _passed_by_position(function: Definition) -> list[str]:
    names = [declared.arg for declared in (*function.args.posonlyargs, *function.args.args)]
    return names[1:] if names[:1] in (["self"], ["cls"]) else names


def defaults(function: Definition) -> dict[str, ast.expr]:
    """Return the default of each parameter that has one."""
    declared = function.args
    positional = zip(reversed([*declared.posonlyargs, *declared.args]), reversed(declared.defaults), strict=False)
    pairs = [*positional, *zip(declared.kwonlyargs, declared.kw_defaults, strict=True)]
    return {parameter.arg: default for parameter, default in pairs if default is not None}


def names_read(node: ast.AST) -> list[str]:
    """Return the variables that a node reads, in the order in which they are written."""
    reads = [inner for inner in ast.walk(node) if type(inner) is ast.Name and type(inner.ctx) is ast.Load]
    return [name.id for name in sorted(reads, key=start)]


def top_level(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the statements of `body`, looking inside `if`, `try` and `with`."""
    for statement in body:
        if isinstance(statement, ast.If):
            yield from top_level(statement.body + statement.orelse)
        elif isinstance(statement, ast.Try):
            handled = [inner for handler in statement.handlers for inner in handler.body]
            yield from top_level(statement.body + statement.orelse + handled + statement.finalbody)
        elif isinstance(statement, ast.With):
            yield from top_level(statement.body)
        else:
            yield statement


def without_docstring(body: list[ast.stmt]) -> list[ast.stmt]:
    """Return the statements of a body that follow its docstring."""
    return body[1:] if body and type(body[0]) is ast.Expr and type(body[0].value) is ast.Constant else body


def has_no_body(function: Definition | ast.Lambda) -> bool:
    """Return whether a function is a stub with no real body, as one in a protocol or an abstract class is."""
    body = [] if isinstance(function, ast.Lambda) else without_docstring(function.body)
    is_empty = all(
        type(line) is ast.Raise or (isinstance(getattr(line, "value", None), ast.Constant) and type(line) is ast.Expr)
        for line in body
    )
    is_abstract = "abstractmethod" in map(last_name, getattr(function, "decorator_list", ()))
    return not isinstance(function, ast.Lambda) and (
        is_empty or (is_abstract and all(type(line) is ast.Pass for line in body))
    )
