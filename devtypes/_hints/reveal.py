"""Defines `reveal_device`, which does nothing at run time and makes the static checker show an inferred device."""

from typing import TypeVar

_T = TypeVar("_T")


def reveal_device(x: _T, /) -> _T:
    """Return `x`. The static checker notes the device that it inferred for it."""
    return x
