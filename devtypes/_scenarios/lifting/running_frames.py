"""Changes the arguments of a call that has already begun, and repeats such a call."""

import ctypes
import inspect
import sys
from collections.abc import Mapping
from types import CodeType, FrameType, FunctionType
from typing import Any


def parameter_names(code: CodeType) -> tuple[str, ...]:
    """Return the names of a function's parameters, with those of `*args` and `**kwargs` last."""
    count = code.co_argcount + code.co_kwonlyargcount
    count += bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return code.co_varnames[:count]


def extra_keywords(code: CodeType, variables: Mapping[str, Any]) -> dict[str, Any]:
    """Return the dict of a call's `**kwargs`, or an empty one."""
    found = variables.get(parameter_names(code)[-1]) if code.co_flags & inspect.CO_VARKEYWORDS else None
    return found if type(found) is dict else {}


def rebind(frame: FrameType, values: Mapping[str, Any]) -> None:
    """Assign to variables of a running function, as a debugger does."""
    if values:
        frame.f_locals.update(values)
        if sys.version_info < (3, 13):
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def call_again(code: CodeType, variables: Mapping[str, Any]) -> None:
    """Call a method with the arguments of its running call. Nothing happens if its class does not have it by name."""
    members = (vars(base).get(code.co_name) for base in type(variables["self"]).__mro__)
    functions = (inspect.unwrap(member) for member in members if isinstance(member, FunctionType))
    function = next((function for function in functions if getattr(function, "__code__", None) is code), None)
    if function is not None:
        names = parameter_names(code)
        keywords_end = code.co_argcount + code.co_kwonlyargcount
        positional = [variables[name] for name in names[: code.co_argcount]]
        positional += variables[names[keywords_end]] if code.co_flags & inspect.CO_VARARGS else ()
        keywords = {name: variables[name] for name in names[code.co_argcount : keywords_end]}
        function(*positional, **keywords, **extra_keywords(code, variables))
