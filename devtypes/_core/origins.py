"""Where a tensor got its device, for error messages. The operation watcher supplies the answers while it runs."""

from collections.abc import Callable

_describe: Callable[[object], str | None] | None = None


def describe(tensor: object) -> str | None:
    """The line that decided the device of `tensor`, as "file.py:12", or None if no watched run saw it."""
    return None if _describe is None else _describe(tensor)


def provide(source: Callable[[object], str | None] | None) -> None:
    """Let `source` answer `describe` from now on."""
    global _describe
    _describe = source
