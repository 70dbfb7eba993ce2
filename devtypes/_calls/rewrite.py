"""Rewrites a module's syntax tree so that it checks itself, with decorators on definitions and checks on locals."""

import ast
import re
from collections.abc import Iterator
from keyword import iskeyword
from typing import TypeVar

from devtypes._source.syntax import last_name

_N = TypeVar("_N", bound=ast.AST)
_Function = ast.FunctionDef | ast.AsyncFunctionDef

# A name that ends in two underscores is not mangled inside a class.
_SUPPORT = "__devtypes__"

# These read a function's bytecode or source, or never run it.
_COMPILERS = ("numba.", "triton.", "torch.jit.", "cupyx.", "warp.", "taichi.")
_MARKERS = ("overload", "no_type_check")


def rewrite(tree: ast.Module, devices_only: bool = False) -> ast.Module:
    """Add call checks to a module's tree in place, and return it. Every line keeps its number."""
    rewriter = _Definitions(_imported_names(tree), devices_only)
    rewriter.visit(tree)
    if rewriter.changed:
        position = next(at for at, statement in enumerate(tree.body) if not _must_come_first(statement))
        statement = ast.Import([ast.alias("devtypes._calls.instrumented", _SUPPORT)])
        tree.body.insert(position, _placed(statement, tree.body[position]))
    return tree


class _Definitions(ast.NodeTransformer):
    """Adds a checking decorator to each annotated function and class of a module's tree."""

    def __init__(self, imported: dict[str, str], devices_only: bool) -> None:
        self._imported, self._devices_only = imported, devices_only
        self._overloaded: set[str] = set()
        self.changed = False

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.ClassDef:
        if not self._is_exempt(node):
            self.generic_visit(node)
            if node.bases or any(isinstance(statement, ast.AnnAssign) for statement in node.body):
                # Outermost, so that it sees the constructor that `@dataclass` writes.
                node.decorator_list.insert(0, self._decorator("whole_class", node))
        return node

    def visit_FunctionDef(self, node: _Function) -> _Function:
        if self._is_exempt(node):
            self._overloaded.update(node.name for mark in node.decorator_list if last_name(mark) == "overload")
            return node
        self.generic_visit(node)
        checks = _Locals()
        node.body = [new for statement in node.body for new in checks.statements(statement)]
        is_annotated = node.returns or any(getattr(arg, "annotation", None) for arg in ast.walk(node.args))
        if checks.declared or is_annotated or node.name in self._overloaded:
            # Innermost, so that it sees the function as it is written.
            node.decorator_list.append(self._decorator("function_with_locals" if checks.declared else "function", node))
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def _decorator(self, name: str, node: _Function | ast.ClassDef) -> ast.expr:
        self.changed = True
        decorator = ast.Attribute(_support("DEVICES" if self._devices_only else "EVERYTHING"), name, ast.Load())
        return _placed(decorator, node.decorator_list[0] if node.decorator_list else node)

    def _is_exempt(self, node: _Function | ast.ClassDef) -> bool:
        for decorator in node.decorator_list:
            root, dot, rest = ast.unparse(getattr(decorator, "func", decorator)).partition(".")
            name = self._imported.get(root, root) + dot + rest
            if name.startswith(_COMPILERS) or name.rpartition(".")[2] in _MARKERS:
                return True
        return False


class _Locals(ast.NodeTransformer):
    """Adds a check to each annotated assignment of one function, and to later assignments to the same name."""

    def __init__(self) -> None:
        self.declared: dict[str, ast.expr] = {}

    def statements(self, statement: ast.stmt) -> list[ast.stmt]:
        result = self.visit(statement)
        return result if isinstance(result, list) else [result]

    def _leave_alone(self, node: _N) -> _N:
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = _leave_alone

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AnnAssign:
        name = ast.unparse(node.target)
        self.declared[name] = node.annotation
        if node.value is not None:
            node.value = self._check(name, node.value, node)
        return node

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        names = [name for target in node.targets for name in _assigned(target) if name in self.declared]
        checks = [ast.Expr(self._check(name, _placed(ast.Name(name, ast.Load()), node), node)) for name in names]
        return [node, *(ast.copy_location(check, node) for check in checks)]

    def _check(self, name: str, value: ast.expr, node: ast.stmt) -> ast.expr:
        # Python never evaluates a local's annotation, and it may use names that exist only for type checkers. So it
        # travels as text, beside a lambda that is never called and whose closure holds the locals that it names.
        annotation = self.declared[name]
        if isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
            text = annotation.value
        else:
            text = ast.unparse(annotation)
        words = [word for word in re.findall(r"[^\W\d]\w*", re.sub(r"'[^']*'", "", text)) if not iskeyword(word)]
        names = ast.Tuple([ast.Name(word, ast.Load()) for word in words], ast.Load())
        closure = ast.Lambda(ast.arguments([], [], None, [], [], None, []), names)
        arguments: list[ast.expr] = [ast.Constant(name), ast.Constant(text), closure]
        call = _placed(ast.Call(_support("local"), arguments, []), node)
        call.args.append(value)
        return call


def _assigned(target: ast.expr) -> Iterator[str]:
    return (node.id for node in ast.walk(target) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))


def _imported_names(tree: ast.Module) -> dict[str, str]:
    names = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update({alias.asname: alias.name for alias in node.names if alias.asname})
        elif isinstance(node, ast.ImportFrom):
            names.update({alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names})
    return names


def _support(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(_SUPPORT, ast.Load()), name, ast.Load())


def _placed(new: _N, old: ast.stmt | ast.expr) -> _N:
    """Return `new` with all its nodes given the first line of `old` as their position."""
    for node in ast.walk(new):
        vars(node).update(lineno=old.lineno, end_lineno=old.lineno, col_offset=0, end_col_offset=0)
    return new


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _must_come_first(statement: ast.stmt) -> bool:
    return _is_docstring(statement) or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__")
