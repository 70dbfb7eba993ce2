"""Looks up the line at which a tensor got its device, for error messages.

The hook that observes torch operations supplies the answers while it is active.
"""

from collections.abc import Callable

_describe: Callable[[object], str | None] | None = None


def describe(tensor: object) -> str | None:
    """Return the line that decided the device of `tensor`, as "file.py:12", or None if that was not recorded."""
    return None if _describe is None else _describe(tensor)


def provide(source: Callable[[object], str | None] | None) -> None:
    """Set the callback that finds the source line where a tensor got its device, or remove it with None."""
    global _describe
    _describe = source
