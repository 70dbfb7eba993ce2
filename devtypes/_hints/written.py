"""Reads the annotations of functions and classes. From Python 3.14 they are lazy, and may name what does not exist yet.

Those that cannot be evaluated come as strings, which are resolved at the first call like any others.
"""

import contextlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from devtypes._core.errors import AnnotationError

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    def annotations_of(owner: Any) -> dict[str, Any]:
        """Return the annotations of a function, or of a class without its bases."""
        try:
            return get_annotations(owner)
        except AnnotationError:
            raise
        except Exception:
            return get_annotations(owner, format=Format.STRING)

    def signature_of(function: Any) -> inspect.Signature:
        try:
            return inspect.signature(function)
        except AnnotationError:
            raise
        except Exception:
            return inspect.signature(function, annotation_format=Format.STRING)

else:

    def annotations_of(owner: Any) -> dict[str, Any]:
        return inspect.get_annotations(owner)

    def signature_of(function: Any) -> inspect.Signature:
        return inspect.signature(function)


class LazyLocals(Mapping[str, Any]):
    """Maps the enclosing functions' locals that lazy annotations mention to their current values."""

    def __init__(self, owner: object) -> None:
        annotate = getattr(owner, "__annotate__", None)
        cells = getattr(annotate, "__closure__", None)
        self._cells = dict(zip(annotate.__code__.co_freevars, cells, strict=True)) if annotate and cells else {}

    def __getitem__(self, name: str) -> Any:
        with contextlib.suppress(ValueError):  # It has no value yet.
            return self._cells[name].cell_contents
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._cells if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)
