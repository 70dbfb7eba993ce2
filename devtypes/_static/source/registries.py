"""The classes and functions that a file enters in a global list or dictionary, by a decorator or a call."""

import ast
from collections.abc import Iterator, Mapping, Sequence

Binders = Mapping[str, Sequence[ast.stmt]]
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def members(statements: Sequence[ast.stmt], binders: Binders, registry: str) -> list[tuple[str, str]]:
    """The key and the name of each definition that is entered in `registry`."""
    registrars = {node.name for node in statements if type(node) is ast.FunctionDef and _adds_to(node, registry)}
    found = []
    for node in statements if registrars else ():
        if isinstance(node, _DEFINITIONS):
            for decorator in node.decorator_list:
                if getattr(getattr(decorator, "func", decorator), "id", "") in registrars:
                    found.append((_key(decorator) or node.name, node.name))
        elif type(node) is ast.Expr and type(call := node.value) is ast.Call:
            named = [each.id for each in call.args if type(each) is ast.Name and each.id in binders]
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
    literals = (getattr(each, "value", None) for each in getattr(call, "args", ()))
    return next((each for each in literals if isinstance(each, str)), "")


def backend_choosers(statements: Sequence[ast.stmt], binders: Binders) -> dict[str, str]:
    """The functions that pick one of several classes by the type of some arrays, each with the class for tensors."""
    declared = [(node.name, *each) for node in statements if type(node) is ast.ClassDef for each in _attributes(node)]
    for_tensors = [(name, attribute) for name, attribute, value in declared if _is_tensor_class(value, binders)]
    if len(for_tensors) != 1 or sum(attribute == for_tensors[0][1] for _, attribute, _ in declared) < 2:
        return {}
    backend, found = for_tensors[0][0], {}
    for function in statements:
        if type(function) is ast.FunctionDef and (function.args.vararg or function.args.args):
            nodes = list(ast.walk(function))
            names = {backend}
            for loop in (node for node in nodes if type(node) is ast.For and type(node.iter) is ast.Name):
                if any(name == backend for _, name in members(statements, binders, getattr(loop.iter, "id", ""))):
                    names.add(getattr(loop.target, "id", ""))
            built = [node.value for node in nodes if type(node) is ast.Return and type(node.value) is ast.Call]
            if any(getattr(part, "id", None) in names for call in built for part in (call.func, *call.args)):
                found[function.name] = backend
    return found


def _attributes(cls: ast.ClassDef) -> Iterator[tuple[str, ast.expr]]:
    for node in cls.body:
        if type(node) is ast.Assign and type(node.targets[0]) is ast.Name:
            yield node.targets[0].id, node.value


def _is_tensor_class(node: ast.expr, binders: Binders) -> bool:
    named = [getattr(each, "value", None) for each in binders.get(node.id, ())] if type(node) is ast.Name else [node]
    return any(type(each) is ast.Attribute and ast.unparse(each) == "torch.Tensor" for each in named)
