"""Resolves a name to its abstract value: a local, a global that is evaluated on demand, or an import."""

import ast
import builtins
import functools
import re
import sys
from pathlib import Path

from devtypes._core import private_names
from devtypes._source.syntax import Definition
from devtypes._static.context import Context
from devtypes._static.context.escapes import escape
from devtypes._static.domain.joins import blend
from devtypes._static.domain.references import OPEN, Alias, Dict, External, Instance, Namespace
from devtypes._static.domain.structures import UNKNOWN, Seq, Value
from devtypes._static.domain.values import TRUE, Class, Const, Function, Scope, Symbolic
from devtypes._static.resolve.resolver import Resolver

# Modelled rather than read, as is every package that has stubs.
_LIBRARIES = frozenset(
    {"devtypes", "jaxtyping", "beartype", "typing_extensions", "tqdm", "pydantic", *sys.stdlib_module_names}
)
_BUILTINS = frozenset(dir(builtins))
# A package with more star imports than this re-exports a whole library, which is too much to search.
_MAX_STAR_IMPORTS = 12
_DEFINING_MODULE = re.compile(r"(torch\.(?:nn|optim|distributions|autograd|utils\.data))(?:\.\w+)+(\.[A-Z]\w+)")
_SYNONYMS = {
    "torch.functional.F": "torch.nn.functional",
    private_names.TENSOR_CLASS: "torch.Tensor",
    "typing_extensions": "typing",
    "tensorflow.compat.v2": "tensorflow",
}


def external(resolver: Resolver, name: str) -> External:
    """Return the abstract value for the library object `name`, under its canonical public spelling."""
    found: External | None = resolver.memo.get(name)
    if found is None:
        found = resolver.memo[name] = External(_public_name(name))
    return found


@functools.cache
def _public_name(name: str) -> str:
    match = _DEFINING_MODULE.fullmatch(name)
    return match[1] + match[2] if match and ".rnn.Packed" not in name else _SYNONYMS.get(name, name)


def lookup(resolver: Resolver, name: str) -> Value:
    """Return the abstract value of the variable `name`, as seen from the current scope."""
    scope = resolver.ctx.scope
    while True:
        value = scope.slots.get(name)
        if value is not None:
            return value
        if scope.parent is None:
            break
        scope = scope.parent
    value = resolver.memo.get((scope, name)) or _global(resolver, scope, name)
    if value is not None:
        return value
    if name == "__name__":
        return Const("__main__" if scope.source is resolver.ctx.source else scope.source.path.stem)
    return external(resolver, f"builtins.{name}") if name in _BUILTINS else UNKNOWN


def bind(ctx: Context, name: str, value: Value) -> None:
    """Assign `value` to the variable `name` in the current scope, or in the one that `global` or `nonlocal` selects."""
    scope = ctx.scope
    # An unknown value gets an identity, so that two tests of one variable are known to agree.
    ctx.state.write(scope.outer.get(name, scope), name, Symbolic(name=name) if value is UNKNOWN else value)


def _global(resolver: Resolver, scope: Scope, name: str) -> Value | None:
    key = (scope, name)
    if key not in resolver.memo:
        resolver.memo[key] = None  # a definition that leads back to itself finds nothing
        resolver.memo[key] = _define(resolver, scope, name)
    value: Value | None = resolver.memo[key]
    return value


def _define(resolver: Resolver, scope: Scope, name: str) -> Value | None:
    binders = scope.source.bound(name)
    if not binders:
        return _starred(resolver, scope, name)
    for statement in binders:
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            alias = next(a for a in statement.names if (a.asname or a.name.partition(".")[0]) == name)
            return imported(resolver, scope, statement, alias)
    last = binders[-1]
    if isinstance(last, Definition):
        return Function(last, scope)
    if isinstance(last, ast.ClassDef):
        return Class(last, scope)
    if scope.source.is_rebound(name):
        return Symbolic(name=name)
    value = resolver.ctx.detached(scope, lambda: blend(_assigned(resolver, statement) for statement in binders))
    register(resolver, scope, name, value)
    if isinstance(value, (Instance, Dict)) or (type(value) is Seq and value.kind != "tuple"):
        escape(resolver.ctx, value)  # the rest of its module, which is not run, may have changed it
        value.born = 0
    return Symbolic(name=name) if value is UNKNOWN else value


def register(resolver: Resolver, scope: Scope, name: str, value: Value) -> None:
    """Fill the global `name`, if it is an empty dictionary in which its file later registers classes or functions."""
    if type(value) is Dict and not value.slots:
        for key, defined in scope.source.registered(name):
            value.slots[key] = _global(resolver, scope, defined) or UNKNOWN
            value.slots[OPEN] = TRUE


def _assigned(resolver: Resolver, statement: ast.stmt) -> Value:
    value = getattr(statement, "value", None)
    if value is None or isinstance(statement, ast.AugAssign):
        return UNKNOWN
    if isinstance(statement, ast.Assign) and not all(isinstance(target, ast.Name) for target in statement.targets):
        return UNKNOWN
    is_assignment = isinstance(statement, (ast.Assign, ast.AnnAssign))
    return resolver.evaluate(value) if is_assignment else Alias(value, resolver.ctx.scope)


def _starred(resolver: Resolver, scope: Scope, name: str) -> Value | None:
    stars = scope.source.bound("*")
    if len(stars) > _MAX_STAR_IMPORTS or name.startswith("_") or name in _BUILTINS:
        return None
    for statement in reversed(stars):
        module = _from_module(resolver, scope, statement) if isinstance(statement, ast.ImportFrom) else None
        if type(module) is Namespace:
            inner = _module_scope(resolver, module.path)
            found = inner and (inner.slots.get(name) or _global(resolver, inner, name))
            if found is not None:
                return found
        elif type(module) is External:
            dotted = f"{module.name}.{name}"
            is_loaded = module.name in ("typing", "collections.abc", "devtypes")
            is_listed = is_loaded and name in sys.modules[module.name].__all__
            if is_listed or resolver.rules.lookup(dotted) or resolver.rules.has_class(dotted):
                return external(resolver, dotted)
    return None


def imported(resolver: Resolver, scope: Scope, statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> Value:
    """Return the abstract value that one name of an import statement binds."""
    if isinstance(statement, ast.Import):
        return _absolute(resolver, scope, alias.name if alias.asname else alias.name.partition(".")[0])
    return member(resolver, _from_module(resolver, scope, statement), alias.name)


def member(resolver: Resolver, module: Value, name: str) -> Value:
    """Return the abstract value of a Python module's attribute or submodule `name`."""
    if type(module) is External:
        return external(resolver, f"{module.name}.{name}")
    if type(module) is not Namespace:
        return UNKNOWN
    scope = _module_scope(resolver, module.path)
    found = scope and (scope.slots.get(name) or _global(resolver, scope, name))
    return found or _submodule(resolver, module, name)


def _from_module(resolver: Resolver, scope: Scope, statement: ast.ImportFrom) -> Value:
    if not statement.level:
        return _absolute(resolver, scope, statement.module or "")
    parents = scope.source.path.parents
    if statement.level > len(parents):
        return UNKNOWN
    folder = parents[statement.level - 1]
    module: Value = Namespace(folder / "__init__.py")
    for part in statement.module.split(".") if statement.module else ():
        module = _submodule(resolver, module, part)
    return module


def _absolute(resolver: Resolver, scope: Scope, dotted: str) -> Value:
    first, *rest = dotted.split(".")
    module: Value = external(resolver, first)
    if first not in _LIBRARIES and not resolver.rules.covers(first):
        folder: Path | None = None
        for root in resolver.sources.roots(scope.source.path):
            path = resolver.sources.find(root, first)
            if path is not None and path.suffix == ".py":
                folder = path
                break
            folder = folder or path
        module = module if folder is None else Namespace(folder)
    for part in rest:
        module = member(resolver, module, part) if type(module) is External else _submodule(resolver, module, part)
    return module


def _submodule(resolver: Resolver, package: Value, name: str) -> Value:
    if type(package) is not Namespace or (package.path.suffix == ".py" and package.path.stem != "__init__"):
        return UNKNOWN
    path = resolver.sources.find(package.path.parent if package.path.suffix == ".py" else package.path, name)
    return UNKNOWN if path is None else Namespace(path)


def _module_scope(resolver: Resolver, path: Path) -> Scope | None:
    if path not in resolver.modules:
        resolver.modules[path] = None
        if path.suffix == ".py":
            source = resolver.sources.try_load(path)
            resolver.modules[path] = None if source is None else Scope(source, None)
            resolver.reads_devtypes |= source is not None and source.mentions_devtypes
    return resolver.modules[path]
