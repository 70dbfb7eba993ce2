"""Repairs as a patch for `git apply` or `patch -p1`."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path

_FORCED = "\u0100"
"""Sets a line apart from its own copy. No byte decodes to it."""


def patch(changes: Mapping[Path, tuple[bytes, bytes]]) -> tuple[bytes, Path]:
    """Give the patch from each file's old content to its new, and the directory in which it applies.

    git refuses a name that passes through a link or through "..". So the names are the files' real ones, from the
    working directory if all lie within it, and else from their repository or the directory that holds them all.
    """
    real = {Path(os.path.realpath(path)): contents for path, contents in changes.items()}
    base = Path.cwd()
    if not all(path.is_relative_to(base) for path in real):
        base = Path(os.path.commonpath([path.parent for path in real]))
        base = next((above for above in (base, *base.parents) if os.path.exists(above / ".git")), base)
    return b"".join(_diff(path.relative_to(base).as_posix(), *real[path]) for path in sorted(real)), base


def _diff(name: str, old: bytes, new: bytes) -> bytes:
    sides = [_quoted(side + os.fsencode(name)).decode("latin-1") for side in (b"a/", b"b/")]
    # As context, after a space, such a line would be a command to a GitHub runner. After "-" and "+" it is none.
    before = [_FORCED + line if line.lstrip().startswith("::") else line for line in _lines(old)]
    lines = difflib.unified_diff(before, _lines(new), sides[0], sides[1])
    text = "".join(line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines)
    return text.replace(_FORCED, "").encode("latin-1")


def _lines(data: bytes) -> list[str]:
    """To a patch, a lone carriage return ends no line."""
    *whole, rest = data.decode("latin-1").split("\n")
    return [line + "\n" for line in whole] + ([rest] if rest else [])


def _quoted(name: bytes) -> bytes:
    """Quote a file name as git does."""
    escaped = b"".join(b"\\%03o" % byte if byte < 32 or byte in b'"\\#' else bytes([byte]) for byte in name)
    return name if escaped == name and b" " not in name else b'"' + escaped + b'"'
