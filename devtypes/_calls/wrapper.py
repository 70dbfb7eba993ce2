"""Generates the source of the wrapper that checks one function's calls, with that function's own parameters."""

import functools
import inspect
import linecache
import types
import zlib
from collections.abc import Callable
from typing import Any

from devtypes._calls import streams
from devtypes._calls.call_check import CallCheck
from devtypes._calls.inline import Inliner
from devtypes._frameworks import lookup

# A wrapper has the globals of the function that it wraps, since tools resolve that function's annotations and source
# through them. So all that it needs itself is in its closure, and every body has the same closure, so that one body
# can take the place of another.
_CLOSURE = ("_dt", "_dt_Tensor", "_dt_function", "_dt_isinstance")

_ASYNC_GENERATOR = """\
_dt_steps = _dt[1].AsyncSteps(_dt[0], _dt_call, {call})
_dt_step = _dt_steps.send(None)
try:
    while True:
        try:
            _dt_item = await _dt_step
        except StopAsyncIteration:
            return
        try:
            _dt_step = _dt_steps.send((yield _dt_item))
        except GeneratorExit:
            raise
        except BaseException as _dt_error:
            _dt_step = _dt_steps.throw(_dt_error)
finally:
    await _dt_steps.close()"""


def make_wrapper(function: Any, check: CallCheck, inline: bool) -> types.FunctionType:
    """Return a function of the same kind and signature that checks each call of `function`."""
    inner = inspect.unwrap(function)
    parameters, arguments, values = _spell(check.signature)
    is_hidden = inner is not function or "__signature__" in vars(function)
    if is_hidden:
        # A decorator is in between, and must be given the arguments just as the caller gave them.
        check.binder = _binder(inner, check.signature, parameters, values)
        parameters = arguments = "*_dt_args, **_dt_kwargs"
        values = "_dt[0].bind(_dt_args, _dt_kwargs)"
    call = f"_dt_function({arguments})"
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    header = f"{'async ' if is_async else ''}def wrapper({parameters}):"
    general = [f"_dt_call = _dt[0].enter({values})", *_general_body(function, inner, check, call)]

    constants: list[Any] = [check, streams]
    cells = tuple(map(types.CellType, (constants, None, function, isinstance)))
    wrapper = types.FunctionType(_compile(header, general, inner), inner.__globals__, closure=cells)
    functools.update_wrapper(wrapper, function)
    if not is_hidden:
        wrapper.__defaults__, wrapper.__kwdefaults__ = function.__defaults__, function.__kwdefaults__

    def use_inline_body() -> None:
        if body := Inliner(check.contract, constants).body(call, values, general):
            cells[1].cell_contents = getattr(lookup.TORCH.loaded(), "Tensor", None)
            wrapper.__code__ = _compile(header, body, inner)

    if inline and not (is_hidden or is_async or inspect.isgeneratorfunction(function) or check.guard):
        if check.is_ready:
            use_inline_body()
        else:
            check.on_ready = use_inline_body
    return wrapper


def _general_body(function: Any, inner: Any, check: CallCheck, call: str) -> list[str]:
    if inspect.isasyncgenfunction(function):
        return _ASYNC_GENERATOR.format(call=call).splitlines()
    if inspect.iscoroutinefunction(function):
        return [f"return _dt[0].leave(_dt_call, await _dt[1].guarded(_dt[0], _dt_call, {call}))"]
    if inspect.isgeneratorfunction(function):
        return [f"return (yield from _dt[1].watch_generator(_dt[0], _dt_call, {call}))"]
    leave = "leave_any" if inspect.iscoroutinefunction(inner) else "leave"
    if check.guard is None:
        return [f"return _dt[0].{leave}(_dt_call, {call})"]
    return [
        "with _dt[0].current(_dt_call):",
        f"    _dt_result = {call}",
        f"return _dt[0].{leave}(_dt_call, _dt_result)",
    ]


def _spell(signature: inspect.Signature) -> tuple[str, str, str]:
    """Return the source text of the parameter list, of the arguments that forward it, and of a tuple of its values."""
    bare = [
        parameter.replace(annotation=parameter.empty, default=parameter.empty)
        for parameter in signature.parameters.values()
    ]
    arguments = [
        f"{parameter.name}={parameter.name}" if parameter.kind is parameter.KEYWORD_ONLY else str(parameter)
        for parameter in bare
    ]
    values = "".join(f"{parameter.name}, " for parameter in bare)
    return str(inspect.Signature(bare))[1:-1], ", ".join(arguments), f"({values.rstrip()})"


def _binder(inner: Any, signature: inspect.Signature, parameters: str, values: str) -> Callable[..., tuple[Any, ...]]:
    """Return a function that sorts arguments into the signature's order, as `Signature.bind` does, but faster."""
    code = _compile(f"def wrapper({parameters}):", [f"return {values}"], inner)
    binder = types.FunctionType(code, inner.__globals__, closure=tuple(types.CellType(None) for _ in _CLOSURE))
    given = [parameter for parameter in signature.parameters.values() if parameter.default is not parameter.empty]
    binder.__defaults__ = tuple(
        parameter.default for parameter in given if parameter.kind is not parameter.KEYWORD_ONLY
    )
    binder.__kwdefaults__ = {
        parameter.name: parameter.default for parameter in given if parameter.kind is parameter.KEYWORD_ONLY
    }
    return binder


def _compile(header: str, body: list[str], inner: Any) -> types.CodeType:
    lines = [
        f"def enclose({', '.join(_CLOSURE)}):",
        f"    {header}",
        *(f"        {line}" for line in body),
        f"        {', '.join(_CLOSURE)}  # Never reached; it puts all of them into the closure.",
    ]
    # Each function gets a code object of its own, as Dynamo counts recompilations by code object.
    return _compile_source("\n".join(lines) + "\n").replace(co_name=inner.__name__, co_qualname=inner.__qualname__)


@functools.cache
def _compile_source(source: str) -> types.CodeType:
    filename = f"<devchecked {zlib.crc32(source.encode()):08x}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)  # For tracebacks.
    code = compile(source, filename, "exec")
    for _ in ("enclose", "wrapper"):
        code = next(constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    assert code.co_freevars == _CLOSURE
    return code
