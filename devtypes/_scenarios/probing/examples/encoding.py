"""Turns the description of a value into JSON data and back, so that it can pass from one process to another."""

import ast
import base64
import importlib
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from devtypes._scenarios.probing import files, values
from devtypes._scenarios.probing.values import Value

_LONGEST_PICKLE = 200_000
_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, dict)}


class NotPortable(Exception):
    """A value cannot be written as data, or cannot be made again in this process."""


def key_of(named: Any) -> str:
    """Return the name by which a class or a function is found again, as in "package.file:Net.sample"."""
    return f"{getattr(named, '__module__', '')}:{getattr(named, '__qualname__', '')}"


def encode_arguments(arguments: Mapping[str, Value]) -> dict[str, Any]:
    """Return arguments as JSON data. One that cannot be written is left out, for a search to find."""
    return _converted(arguments, _encode)


def decode_arguments(data: Mapping[str, Any]) -> dict[str, Value]:
    """Return the arguments that JSON data describes, without those that cannot be made here."""
    return _converted(data, _decode)


def _converted(arguments: Mapping[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    found = {}
    for name, value in arguments.items():
        with suppress(NotPortable):
            found[name] = convert(value)
    return found


def _encode(value: Value) -> list[Any]:
    match value:
        case values.Constant(text, held):
            return _encode_constant(text, held)
        case values.Tensor(shape, dtype, fill, is_numpy, pattern, data):
            return ["tensor", list(shape), dtype, fill, is_numpy, pattern, list(data)]
        case values.Items(items, kind, keys):
            return ["items", list(map(_encode, items)), kind.__name__, list(keys)]
        case values.Instance(kind, parts):
            return ["instance", _reference(kind), encode_arguments(dict(parts))]
        case values.Record(parts):
            return ["record", encode_arguments(dict(parts))]
        case values.Layer(gives, parts):
            return ["layer", gives, encode_arguments(dict(parts))]
        case values.Optimizer():
            return ["optimizer"]
        case values.DeviceArgument(form) if form != "switch":
            return ["device", form]
    raise NotPortable


def _encode_constant(text: str, held: object) -> list[Any]:
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if type(literal := ast.literal_eval(text)) is type(held) and literal == held:
            return ["literal", text]
    with suppress(Exception):  # Pickling runs the project's code.
        if len(pickled := pickle.dumps(held)) <= _LONGEST_PICKLE:
            return ["pickle", base64.b64encode(pickled).decode()]
    raise NotPortable


def _reference(kind: type) -> list[str]:
    if "<locals>" in kind.__qualname__:
        raise NotPortable
    return [kind.__module__, kind.__qualname__, getattr(sys.modules.get(kind.__module__), "__file__", None) or ""]


def _decode(data: list[Any]) -> Value:
    match data:
        case ["literal", text]:
            return values.constant(ast.literal_eval(text))
        case ["pickle", text]:
            with suppress(Exception):
                return values.constant(pickle.loads(base64.b64decode(text)))
        case ["tensor", shape, dtype, fill, is_numpy, pattern, numbers]:
            return values.Tensor(tuple(shape), dtype, fill, is_numpy, pattern, tuple(numbers))
        case ["items", items, kind, keys]:
            return values.Items(tuple(map(_decode, items)), _CONTAINERS[kind], tuple(keys))
        case ["instance", reference, parts]:
            return values.Instance(_find_class(*reference), tuple(decode_arguments(parts).items()))
        case ["record", parts]:
            return values.Record(tuple(decode_arguments(parts).items()))
        case ["layer", gives, parts]:
            return values.Layer(gives, tuple(decode_arguments(parts).items()))
        case ["optimizer"]:
            return values.Optimizer()
        case ["device", form]:
            return values.DeviceArgument(form)
    raise NotPortable


def _find_class(module_name: str, name: str, file: str) -> type:
    """Return a class by its name. A file of tests, which pytest imports in its own way, is imported by its path."""
    with suppress(Exception, SystemExit):
        try:
            found: Any = importlib.import_module(module_name)
        except ImportError:
            found = sys.modules[module_name] = files.load(files.Target(Path(file), Path(file).stem, ()))
        for part in name.split("."):
            found = getattr(found, part)
        if isinstance(found, type):
            return found
    raise NotPortable
