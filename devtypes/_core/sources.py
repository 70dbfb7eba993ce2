"""Reads a Python file as Python itself would, and remembers enough to write it back byte for byte."""

import ast
import bisect
import codecs
import io
import mmap
import os
import re
import stat
import tokenize
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

MEBIBYTE = 2**20
MAX_CODE_BYTES = 8 * MEBIBYTE
MAX_NOTEBOOK_BYTES = 256 * MEBIBYTE
"""Most of a large notebook is its outputs, which are not analysed."""

_PARSER_BYTES = 600
"""The memory that Python's parser takes for each character of dense code."""

NEWLINE = re.compile(r"\r\n|\r|\n")
"""What ends a line for Python's parser. `str.splitlines` also splits at form feeds and the like."""


class SourceError(ValueError):
    """Raised when a file cannot be checked. The message gives the cause, and leaves naming the file to the caller."""

    def __init__(self, cause: str, line: int | None = None, *, foreign: bool = False) -> None:
        super().__init__(cause)
        self.line = line
        self.foreign = foreign
        """Whether the file is sound, but in another language."""
        self.in_cell: tuple[int, int] | None = None
        """The cell and the line in it, where a notebook's code is at fault."""


@dataclass(frozen=True)
class SourceLine:
    """The position in the user's file, or notebook cell, of one line of the analysed text."""

    line: int
    """The line in the file, or in the cell."""
    file_line: int
    """The line in the file as saved, even in a notebook's JSON."""
    cell: int | None = None
    indent: int = 0
    """How many characters were taken from the line's start."""


class Source:
    """A file's content in two forms: `saved`, decoded and otherwise untouched, and `text`, for the parser."""

    def __init__(self, saved: str, encoding: str) -> None:
        self.saved = saved
        self.encoding = encoding

    @cached_property
    def text(self) -> str:
        """Return the code with every line ended by a line feed."""
        return self.saved.replace("\r\n", "\n").replace("\r", "\n")

    @cached_property
    def lines(self) -> list[str]:
        """Return the lines of `text`, without their ends."""
        return self.text.split("\n")

    def place(self, line: int) -> SourceLine:
        """Return the position in the user's file or notebook cell of a line number of the parsed text."""
        return SourceLine(line, line)

    def position(self, line: int, column: int) -> int:
        """Return the index in `saved` of a character of `text`. Lines count from 1 and columns from 0."""
        return self._line_starts[line - 1] + column

    def span(self, line: int, offset: int, end_line: int, end_offset: int) -> tuple[int, int]:
        """Return the indices in `saved` of a span that `ast` gives, whose offsets count UTF-8 bytes."""
        start, end = (
            self.position(number, len(self.lines[number - 1].encode()[:size].decode()))
            for number, size in ((line, offset), (end_line, end_offset))
        )
        return start, end

    def locate(self, position: int) -> tuple[int, int]:
        """Return the line and column, both from 1, of an index in `saved`."""
        line = bisect.bisect_right(self._line_starts, position)
        return line, position - self._line_starts[line - 1] + 1

    def escape(self, code: str) -> str:
        """Return `code` with its line feeds replaced by the line ending that this file uses, such as CRLF."""
        newline = NEWLINE.search(self.saved)
        return code.replace("\n", newline[0]) if newline else code

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(newline.end() for newline in NEWLINE.finditer(self.saved))]


def is_notebook(path: Path) -> bool:
    """Return whether a path names a Jupyter notebook."""
    return path.suffix.lower() == ".ipynb"


def cell_name(notebook: str, cell: int) -> str:
    """Return the file name under which `devtypes run` compiles a notebook's cell."""
    return f"{notebook}:cell {cell}"


def split_cell_name(file: str) -> tuple[str, int | None]:
    """Return the notebook and the cell's number in a name from `cell_name`. Any other name has no cell."""
    notebook, mark, cell = file.rpartition(":cell ")
    return (notebook, int(cell)) if mark and cell.isdecimal() and is_notebook(Path(notebook)) else (file, None)


def size_limit(path: Path) -> int:
    """Return the size in bytes above which a file is not read."""
    return MAX_NOTEBOOK_BYTES if is_notebook(path) else MAX_CODE_BYTES


def read_bytes(path: Path) -> bytes:
    """Return a file's content. Raise SourceError unless it is a regular file within the size limit."""
    limit = size_limit(path)
    try:
        status = os.stat(path)
        # Opening a pipe would wait for ever, and a device may never end.
        if not stat.S_ISREG(status.st_mode):
            raise SourceError("it is not a regular file")
        if status.st_size > limit:
            raise SourceError(f"it is larger than the limit of {limit // MEBIBYTE} MiB")
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise SourceError(error.strerror or str(error)) from None


def decode_python(data: bytes) -> Source:
    """Decode a Python file by its byte-order mark or its coding line, and else as UTF-8."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise SourceError("it is saved as UTF-16, which Python cannot run; save it as UTF-8")
    if b"\0" in data:
        raise SourceError("it holds binary data (a zero byte), not Python code")
    # A coding line is ASCII, whatever else shares the first two lines with it.
    head = data[:4096].removeprefix(codecs.BOM_UTF8).decode("ascii", "ignore").replace("\r\n", "\n").replace("\r", "\n")
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(mark + head.encode()).readline)
        return Source(data.decode(encoding), encoding)
    except UnicodeDecodeError as error:
        cause = f"byte 0x{error.object[error.start]:02x} is not valid {error.encoding}"
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SourceError(f"{cause}; save the file as UTF-8, or name its encoding in a coding line", line) from None
    except (SyntaxError, LookupError, ValueError) as error:
        raise SourceError(f"its coding line is wrong: {error}") from None


def parse(text: str) -> None:
    """Raise SourceError unless Python's parser takes the code, or MemoryError if it had no room to."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Its warnings of bad escapes are not our business.
            ast.parse(text)
    except SyntaxError as error:
        raise SourceError(f"syntax error: {error.msg}", error.lineno) from None
    except (RecursionError, MemoryError, SystemError):
        if not _has_memory_to_parse(text):
            raise MemoryError from None
        raise SourceError("it is nested too deeply for Python's parser") from None
    except ValueError as error:
        raise SourceError(str(error)) from None


def _has_memory_to_parse(text: str) -> bool:
    """Return whether the system has the memory to parse this text.

    The parser reports its own stack's overflow as a MemoryError too, so the error alone does not tell.
    """
    try:
        mmap.mmap(-1, _PARSER_BYTES * len(text) + MEBIBYTE).close()
    except OSError:
        return False
    return True
