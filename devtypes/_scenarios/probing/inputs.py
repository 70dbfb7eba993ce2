"""Reads and writes the arguments of a module as `--input` spells them: `Net(width=8): float32[2, 8], causal=True`."""

import ast
import re
from dataclasses import dataclass
from typing import Any

from devtypes._core.errors import DevtypesError
from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.values import CALL, INIT, Path, Plan, Value

_DTYPES = {"float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int64"}
_DTYPES |= {name: name for name in ("float32", "float64", "float16", "bfloat16", "complex64", "complex128", "bool")}
_DTYPES |= {name: name for name in ("int64", "int32", "int16", "int8", "uint8")}
_HEAD = re.compile(r"\s*(?P<name>[^\W\d][\w.]*)\s*(?:\((?P<init>.*?)\))?\s*(?::(?P<call>.*)|(?<=\))\s*)", re.DOTALL)
_SHAPE = re.compile(r"\s*\d+(x\d+)+\s*")


@dataclass(frozen=True)
class Arguments:
    """The arguments of one call."""

    positional: tuple[Value, ...]
    named: dict[str, Value]


@dataclass(frozen=True)
class Input:
    """One `--input` option: the arguments for a constructor, for a call, or for both."""

    text: str
    name: str | None
    """The class, the function or the method that it is for. Without one, it is for every module that takes it."""
    init: Arguments | None
    call: Arguments | None


def parse(text: str) -> Input:
    """Return the input that an `--input` option spells. Raise a `DevtypesError` if it cannot be read."""
    try:
        if (head := _HEAD.fullmatch(text)) is None:
            if not text.strip():
                raise ValueError("it is empty")
            return Input(text, None, None, _arguments(text))
        init, call = (None if part is None else _arguments(part) for part in (head["init"], head["call"]))
        return Input(text, head["name"], init, call)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else error
        example = '"float32[2, 3, 32, 32]" or "Net(width=8): int64[2, 10], causal=True"'
        raise DevtypesError(f"cannot read --input {text!r}: {cause}; write it as in {example}") from None


def _arguments(text: str) -> Arguments:
    if _SHAPE.fullmatch(text):
        return Arguments((values.Tensor(tuple(map(int, text.split("x")))),), {})
    call = ast.parse(f"f({text})", mode="eval").body
    if (
        not isinstance(call, ast.Call)
        or not isinstance(call.func, ast.Name)
        or any(not named.arg for named in call.keywords)
    ):
        raise ValueError("it is not a list of arguments")
    return Arguments(
        tuple(map(_value, call.args)), {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}
    )


def _value(node: ast.expr) -> Value:
    match node:
        case ast.Subscript(ast.Name(dtype), sizes):
            if dtype not in _DTYPES:
                raise ValueError(f'"{dtype}" is not a dtype')
            shape = [_literal(size) for size in (sizes.elts if isinstance(sizes, ast.Tuple) else [sizes])]
            if not all(type(size) is int and size >= 0 for size in shape):
                raise ValueError("a size must be a whole number")
            return values.Tensor(tuple(shape), _DTYPES[dtype])
        case ast.List(items) | ast.Tuple(items):
            return values.Items(tuple(map(_value, items)), list if isinstance(node, ast.List) else tuple)
        case ast.Dict(keys, items) if all(isinstance(key, ast.Constant) and type(key.value) is str for key in keys):
            return values.Items(tuple(map(_value, items)), dict, tuple(_literal(key) for key in keys if key))
    return values.constant(_literal(node))


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise ValueError(f'"{ast.unparse(node)}" is neither a literal nor a tensor') from None


def spell_call(name: str, plan: Plan, needs_object: bool, is_property: bool) -> str:
    """Return made-up arguments as the text of a call, such as "Noise(width=4).sample(count=4)"."""
    earlier = [f"{attribute}({_listed(plan, path)})" for path, attribute in values.earlier_calls(plan)]
    if not needs_object:
        return ", then ".join([*earlier, f"{name}({_listed(plan, CALL)})"])
    class_name, _, method = name.rpartition(".")
    calls = [*earlier, method if is_property else f"{method}({_listed(plan, CALL)})"]
    return f"{spell_construction(class_name, plan)}.{', then .'.join(calls)}"


def spell_construction(name: str, plan: Plan) -> str:
    """Return the text of the constructor call for a set of made-up arguments, such as "Net(width=8)"."""
    return f"{name}({_listed(plan, INIT)}){'.double()' if values.DOUBLE in plan else ''}"


def spell(name: str, plan: Plan) -> str:
    """Return made-up arguments as the text of an `--input`. What that cannot express is in angle brackets."""
    earlier = "".join(f".{attribute}({_listed(plan, path)})" for path, attribute in values.earlier_calls(plan))
    return f"{spell_construction(name, plan)}{earlier}: {_listed(plan, CALL)}".rstrip()


def _listed(plan: Plan, path: Path) -> str:
    texts = {part[-1]: _spelled(plan, part) for part in values.parts(plan, path)}
    return ", ".join(text if name.startswith("*") else f"{name}={text}" for name, text in texts.items())


def _spelled(plan: Plan, path: Path) -> str:
    match plan[path]:
        case values.Constant(text) | values.DeviceArgument(switch=values.Constant(text)):
            return text
        case values.Tensor(shape, dtype, is_numpy=is_numpy):
            text = f"{dtype}[{', '.join(map(str, shape)) or '()'}]"
            return f"<NumPy {text}>" if is_numpy else text
        case values.Items(kind=kind, keys=keys):
            texts = [_spelled(plan, part) for part in values.parts(plan, path)]
            if path[-1].startswith("*"):
                return ", ".join(texts)
            if kind is dict:
                return "{" + ", ".join(f"{key!r}: {text}" for key, text in zip(keys, texts, strict=False)) + "}"
            if kind is list:
                return f"[{', '.join(texts)}]"
            return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"
        case values.Instance(kind):
            return f"<{kind.__name__}({_listed(plan, path)})>"
        case values.Record():
            return f"<{_listed(plan, path) or 'an object'}>"
        case values.Layer():
            return "<a layer>"
        case values.Optimizer():
            return "<an optimizer>"
        case values.Supplied():
            return "<supplied>"
        case values.File():
            return "<a path>"
        case values.DeviceArgument():
            return "<the GPU>"
    return "<its default>"
