"""Read a Python file or a notebook, whichever it is."""

from pathlib import Path

from devtypes._core.sources import Source, SourceError, decode_python, is_notebook, read_bytes


def decode(path: Path, data: bytes) -> Source:
    """Return the source of a file with this name and content. It raises SourceError."""
    if is_notebook(path):
        from devtypes._project.notebooks import Notebook

        return Notebook(data)
    return decode_python(data)


def read_source(path: Path) -> Source | None:
    """Return a file's source, or None if it cannot be read."""
    try:
        return decode(path, read_bytes(path))
    except SourceError:
        return None
