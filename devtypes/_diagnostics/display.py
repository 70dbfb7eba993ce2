"""Turn paths, counts and users' own text into text that is safe to print."""

import re
from pathlib import Path
from typing import TextIO

LOG_COMMAND = re.compile(r"##(?=(?:vso|teamcity)?\[)")
"""The start of a command that GitHub, Azure and TeamCity obey anywhere in a line of a log."""


def count(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 file" or "2 files"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def relative(path: Path | str, base: Path | None = None) -> str:
    """Return the path from `base` (the working directory) if it lies within, and otherwise the whole path."""
    path, base = Path(path), base or Path.cwd()
    return (path.relative_to(base) if path.is_relative_to(base) else path).as_posix()


def printable(text: str) -> str:
    """Escape what would break a line, drive the terminal, or be a command to a CI runner."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    return LOG_COMMAND.sub(r"#\\x23", text)


def shown(path: Path | str) -> str:
    """Return a path, relative and escaped, that is safe to print at the start of a line.

    To a GitHub runner, a line that starts with "::" is a command.
    """
    name = printable(relative(path))
    return f"./{name}" if name.lstrip().startswith("::") else name


def encodable(text: str, stream: TextIO) -> str:
    """Escape the characters that the stream's encoding lacks, as cp1252 on Windows lacks Greek letters."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
