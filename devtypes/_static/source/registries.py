"""Finds the classes and functions that a file registers in a global list or dictionary, by a decorator or a call."""

import ast
from collections.abc import Iterator, Mapping, Sequence

Binders = Mapping[str, Sequence[ast.stmt]]
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def members(statements: Sequence[ast.stmt], binders: Binders, registry: str) -> list[tuple[str, str]]:
    """Return the key and the name of each class or function that is registered in the global `registry`."""
    registrars = {node.name for node in statements if type(node) is ast.FunctionDef and _adds_to(node, registry)}
    found = []
    for node in statements if registrars else ():
        if isinstance(node, _DEFINITIONS):
            for decorator in node.decorator_list:
                if getattr(getattr(decorator, "func", decorator), "id", "") in registrars:
                    found.append((_key(decorator) or node.name, node.name))
        elif type(node) is ast.Expr and type(call := node.value) is ast.Call:
            named = [argument.id for argument in call.args if type(argument) is ast.Name and argument.id in binders]
            if getattr(call.func, "id", "") in registrars and len(named) == 1:
                found.append((_key(call) or named[0], named[0]))
    return found


def _adds_to(function: ast.FunctionDef, registry: str) -> bool:
    for node in ast.walk(function):
        is_stored = type(node) is ast.Subscript and type(node.ctx) is ast.Store
        adds = is_stored or (type(node) is ast.Attribute and node.attr == "append")
        if adds and getattr(getattr(node, "value", None), "id", "") == registry:
            return True
    return False


def _key(call: ast.expr) -> str:
    literals = (getattr(argument, "value", None) for argument in getattr(call, "args", ()))
    return next((literal for literal in literals if isinstance(literal, str)), "")


def backend_choosers(statements: Sequence[ast.stmt], binders: Binders) -> dict[str, str]:
    """Map each function that picks a backend class by the type of some arrays to the class that it picks for torch."""
    if (backend := _torch_backend(statements, binders)) is None:
        return {}
    functions = (node for node in statements if type(node) is ast.FunctionDef and (node.args.vararg or node.args.args))
    return {function.name: backend for function in functions if _may_return(function, backend, statements, binders)}


def _torch_backend(statements: Sequence[ast.stmt], binders: Binders) -> str | None:
    """Return the one class that sets an attribute to `torch.Tensor`, if another class sets that attribute too."""
    classes = (node for node in statements if type(node) is ast.ClassDef)
    declared = [(cls.name, attribute, value) for cls in classes for attribute, value in _attributes(cls)]
    for_tensors = [(name, attribute) for name, attribute, value in declared if _is_tensor_class(value, binders)]
    if len(for_tensors) != 1:
        return None
    backend, type_attribute = for_tensors[0]
    return backend if sum(attribute == type_attribute for _, attribute, _ in declared) > 1 else None


def _may_return(function: ast.FunctionDef, backend: str, statements: Sequence[ast.stmt], binders: Binders) -> bool:
    """Return whether a function returns something built from the class `backend`, by name or from a registry."""
    nodes = list(ast.walk(function))
    names = {backend}
    for loop in (node for node in nodes if type(node) is ast.For and type(node.iter) is ast.Name):
        if any(name == backend for _, name in members(statements, binders, getattr(loop.iter, "id", ""))):
            names.add(getattr(loop.target, "id", ""))
    built = [node.value for node in nodes if type(node) is ast.Return and type(node.value) is ast.Call]
    return any(getattr(part, "id", None) in names for call in built for part in (call.func, *call.args))


def _attributes(cls: ast.ClassDef) -> Iterator[tuple[str, ast.expr]]:
    for node in cls.body:
        if type(node) is ast.Assign and type(node.targets[0]) is ast.Name:
            yield node.targets[0].id, node.value


def _is_tensor_class(node: ast.expr, binders: Binders) -> bool:
    named = (
        [getattr(statement, "value", None) for statement in binders.get(node.id, ())]
        if type(node) is ast.Name
        else [node]
    )
    return any(type(value) is ast.Attribute and ast.unparse(value) == "torch.Tensor" for value in named)
