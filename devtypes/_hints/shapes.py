"""Checks shapes and dtypes by calling jaxtyping, and caches the results. jaxtyping's private names stay in here."""

import ast
import functools
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

from devtypes._core.errors import AnnotationError

CACHE_SIZE = 4096

_outcomes: dict[tuple[Any, ...], "Axes | str"] = {}


class Axes:
    """Holds the sizes that a call's axis names are bound to so far.

    It never changes, so its identity can be part of a cache key.
    """

    __slots__ = ("memos",)

    def __init__(self, memos: tuple[dict[str, Any], ...]) -> None:
        self.memos = memos


NO_AXES = Axes(({}, {}, {}))


def is_array_hint(hint: object) -> bool:
    """Return whether `hint` is a jaxtyping annotation such as `Float[T, "b c"]`. This never imports jaxtyping."""
    jaxtyping = sys.modules.get("jaxtyping")
    return (
        jaxtyping is not None
        and isinstance(hint, type)
        and jaxtyping.AbstractArray in hint.__mro__
        and hasattr(hint, "array_type")
    )


def is_pytree_hint(hint: object) -> bool:
    return type(hint).__module__ == "jaxtyping._pytree_type" and hasattr(hint, "leaftype")


def has_known_shape(value: Any) -> bool:
    """Return whether all the sizes of an array are plain integers.

    A tracer's are None or symbolic, and comparing those would specialise them.
    """
    try:
        return all(type(size) is int for size in value.shape)
    except ValueError:  # A TensorFlow shape of unknown rank.
        return False


class ShapeRule:
    """Checks the shape and dtype that a jaxtyping annotation asks for, apart from its array type."""

    def __init__(self, hint: Any) -> None:
        fields = {name: value for name, value in vars(hint).items() if not name.startswith("__")}
        self._hint = type(hint)(hint.__name__, hint.__bases__, fields | {"array_type": Any})
        self.reads_arguments = "{" in hint.dim_str
        """Whether the outcome depends on more than shape and dtype, so that it cannot be cached."""

    def check(self, axes: Axes, value: Any, names: tuple[str, ...], values: tuple[Any, ...]) -> Axes | str:
        """Check `value`, and return the axis sizes that are bound afterwards, or jaxtyping's error message."""
        if self.reads_arguments:
            return ask_jaxtyping(self._hint, axes, value, dict(zip(names, values, strict=True)))
        dtype = value.dtype
        key = (self, axes, tuple(value.shape), type(dtype), dtype)
        outcome = _outcomes.get(key)
        if outcome is None:
            outcome = ask_jaxtyping(self._hint, axes, value, {})
            remember(_outcomes, key, outcome)
        return outcome


def remember(cache: dict[Any, Any], key: object, outcome: object, size: int = CACHE_SIZE) -> None:
    """Add an entry to a cache of bounded size.

    Emptying a full one keeps a hit as cheap as a dict lookup, and safe in threads.
    """
    if len(cache) >= size:
        cache.clear()
    cache[key] = outcome


def ask_jaxtyping(hint: Any, axes: Axes, value: object, arguments: dict[str, Any]) -> Axes | str:
    """Run jaxtyping's own check, starting from `axes`. Return the axis sizes afterwards, or its error message."""
    storage = sys.modules["jaxtyping._storage"]
    storage.push_shape_memo({})
    try:
        storage.set_shape_memo(*(memo.copy() for memo in axes.memos), arguments)
        if is_pytree_hint(hint):
            problem = "" if isinstance(value, hint) else "its structure or one of its leaves does not fit"
        else:
            problem = str(hint.__instancecheck_str__(value))
        memos = storage.get_shape_memo()[:3]
    except sys.modules["jaxtyping"].AnnotationError as error:
        raise AnnotationError(
            f"{hint.__name__} uses an axis or an argument that nothing before it has bound ({error.__cause__}); "
            "name the axis in an earlier parameter"
        ) from error
    finally:
        storage.pop_shape_memo()
    return problem or (axes if memos == axes.memos else Axes(memos))


def rewrite_of(loader: Any) -> Callable[[ast.Module], ast.Module] | None:
    """Return what jaxtyping's import hook does to a module's tree, or None if `loader` is not that hook's."""
    hook: Any = sys.modules.get("jaxtyping._import_hook")
    if hook is None or type(loader) is not hook._JaxtypingLoader:
        return None
    return lambda tree: ast.fix_missing_locations(
        hook.JaxtypingTransformer(typechecker=loader._typechecker).visit(tree)
    )


@functools.cache
def share_import_hook(adopt: Callable[[ModuleSpec], None]) -> None:
    """Have jaxtyping's import hook pass each module that it finds to `adopt`.

    It puts itself in front of the hooks that were installed before it, and never asks them.
    """
    finder = importlib.import_module("jaxtyping._import_hook")._JaxtypingFinder
    find_spec = finder.find_spec

    def find_and_share(*args: Any, **kwargs: Any) -> ModuleSpec | None:
        spec: ModuleSpec | None = find_spec(*args, **kwargs)
        if spec is not None:
            adopt(spec)
        return spec

    finder.find_spec = find_and_share
