"""Looks up the line at which a tensor got its device, for error messages.

The operation watcher supplies the answers while it runs.
"""

from collections.abc import Callable

_describe: Callable[[object], str | None] | None = None


def describe(tensor: object) -> str | None:
    """Return the line that decided the device of `tensor`, as "file.py:12", or None if no watched run saw it."""
    return None if _describe is None else _describe(tensor)


def provide(source: Callable[[object], str | None] | None) -> None:
    """Set the function that `describe` calls, or with None remove it."""
    global _describe
    _describe = source
