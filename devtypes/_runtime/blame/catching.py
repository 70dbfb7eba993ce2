"""Tells whether an error that is about to be raised is one that the code expects."""

import ast
import contextlib
import functools
import re
import traceback
from collections.abc import Iterator
from types import FrameType

from devtypes._core import private_names
from devtypes._runtime.blame.context import value_of
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.objects import stored
from devtypes._source.instructions import site_at
from devtypes._source.sites import Site
from devtypes._source.syntax import Definition, keyword, last_name

_EXPECTATIONS = ("raises", "assertRaises", "assertRaisesRegex", "assert_raises", "assert_raises_regex", "RaisesExc")
_KEPT_IN = ("expected_exceptions", "expected_exception", "expected")
"""Where the contexts of pytest and unittest keep the classes that they wait for."""


def is_expected(error: Exception) -> bool:
    """Return whether a test waits for an error, or a library handles it. The program's own handlers do not count."""
    is_beneath_user = True
    for frame in frames.stack():
        is_users = frames.owner_of(frame) is frames.Owner.USER
        is_beneath_user &= not is_users
        if is_users or (is_beneath_user and frame.f_code.co_exceptiontable):
            may_handle = not is_users or (frame.f_code.co_name.startswith("test") and _is_run_as_test(frame))
            for guard in _guards((frame.f_code, frame.f_lasti)):
                if _takes(guard, frame, error, may_handle):
                    return True
                error = _converted(guard, frame, error)
    return False


def _converted(guard: ast.AST, frame: FrameType, error: Exception) -> Exception:
    """Return the error that a handler raises in place of `error`, without its message, or else `error` itself."""
    if not isinstance(guard, ast.ExceptHandler) or (guard.type and not _is_among(error, guard.type, frame)):
        return error
    raised = getattr(guard.body[-1], "exc", None)
    named = raised.func if isinstance(raised, ast.Call) else raised
    kind = named and value_of(named, frame)
    if isinstance(kind, type) and issubclass(kind, Exception):
        with contextlib.suppress(TypeError):
            return BaseException.__new__(kind)
    return error


def _is_run_as_test(frame: FrameType) -> bool:
    """Return whether pytest or unittest is running a frame. In a training script, `test` is the evaluation loop."""
    modules = (str(caller.f_globals.get("__name__")) for caller, _ in traceback.walk_stack(frame))
    return any(name.startswith((f"{private_names.PYTEST_PACKAGE}.", "unittest.")) for name in modules)


def is_handled(error: Exception, up_to: FrameType) -> bool:
    """Return whether any code between the running frame and `up_to` handles an error."""
    for frame in frames.stack():
        if frame.f_code.co_exceptiontable and any(
            _takes(guard, frame, error, True) for guard in _guards((frame.f_code, frame.f_lasti))
        ):
            return True
        if frame is up_to:
            break
    return False


@functools.lru_cache(maxsize=4096)
def _guards(line: frames.Line) -> tuple[ast.AST, ...]:
    return tuple(_around(site_at(line)))


def _around(site: Site) -> Iterator[ast.AST]:
    """Yield the call at `site`, and the `except` handlers and context managers around it, from the inside out."""
    inner: ast.AST | None = site.node
    if site.call:
        yield site.call
    for outer in site.ancestors():
        if isinstance(outer, Definition):
            return
        if isinstance(outer, ast.Try) and inner in outer.body:
            yield from outer.handlers
        elif isinstance(outer, ast.With) and inner in outer.body:
            yield from (item.context_expr for item in outer.items)
        inner = outer


def _takes(guard: ast.AST, frame: FrameType, error: Exception, may_handle: bool) -> bool:
    """Return whether a handler or a context manager stops an error, or expects it as `pytest.raises` does."""
    if isinstance(guard, ast.ExceptHandler):
        is_caught = may_handle and (guard.type is None or _is_among(error, guard.type, frame))
        return is_caught and not any(isinstance(node, ast.Raise) for node in ast.walk(guard))
    if isinstance(guard, ast.Name):
        context = stored(value_of(guard, frame))
        return any(_is_instance(error, context.get(name)) for name in _KEPT_IN)
    if not isinstance(guard, ast.Call) or not guard.args:
        return False
    name = last_name(guard.func)
    if name == "suppress":
        return may_handle and any(_is_among(error, node, frame) for node in guard.args)
    return name in _EXPECTATIONS and _is_among(error, guard.args[0], frame) and _matches_pattern(error, guard)


def _matches_pattern(error: Exception, expectation: ast.Call) -> bool:
    """Return whether an error's message fits the literal pattern of `pytest.raises` or its kin, if there is one."""
    is_positional = last_name(expectation.func).lower().endswith("regex")
    patterns = expectation.args[1:2] if is_positional else [keyword(expectation, "match")]
    texts = [node.value for node in patterns if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return not error.args or all(re.search(text, str(error)) for text in texts)


def _is_among(error: Exception, kinds: ast.expr, frame: FrameType) -> bool:
    """Return whether an error is of a class that an `except` clause names."""
    members = kinds.elts if isinstance(kinds, ast.Tuple) else [kinds]
    names = {kind.__name__ for kind in type(error).__mro__}
    return any(last_name(member) in names or _is_instance(error, value_of(member, frame)) for member in members)


def _is_instance(error: Exception, kinds: object) -> bool:
    return any(
        isinstance(kind, type) and isinstance(error, kind) for kind in (kinds if isinstance(kinds, tuple) else [kinds])
    )
