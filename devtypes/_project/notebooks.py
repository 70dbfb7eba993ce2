"""Present a Jupyter notebook as one Python source, its code cells joined in order."""

import bisect
import json
import json.scanner
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from devtypes._core.sources import MAX_CODE_BYTES, MEBIBYTE, NEWLINE, Place, Source, SourceError
from devtypes._project.magics import plain_python

_JSON_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.", re.DOTALL)


class _Literal(str):
    """A JSON string that knows where its content lies in the file."""

    start: int
    end: int


@dataclass(frozen=True)
class _Line:
    code: str
    cell: int
    number: int
    indent: int
    literals: list[_Literal]
    """The strings that make up its cell."""
    offset: int
    """Where it starts in its cell."""


class Notebook(Source):
    """Cells count from 1, those of Markdown too."""

    def __init__(self, data: bytes) -> None:
        encoding = json.detect_encoding(data)
        try:
            super().__init__(data.decode(encoding), encoding)
        except UnicodeDecodeError:
            raise SourceError(f"it is not a notebook: it is not {encoding} text") from None
        self._lines = [line for number, code in _code_cells(_parse(self.saved)) for line in _split(number, code)]

    @cached_property
    def text(self) -> str:
        return "".join(line.code + "\n" for line in self._lines)

    def place(self, line: int) -> Place:
        if not self._lines:
            return Place(1, 1)
        line = min(max(line, 1), len(self._lines))
        found = self._lines[line - 1]
        file_line = bisect.bisect_right(self._line_starts, self.position(line, 0))
        return Place(found.number, file_line, found.cell, found.indent)

    def position(self, line: int, column: int) -> int:
        found = self._lines[line - 1]
        offset = found.offset + found.indent + column
        for literal in found.literals:
            if offset < len(literal):
                characters = _JSON_CHARACTER.finditer(self.saved, literal.start, literal.end)
                return next(match.start() for index, match in enumerate(characters) if index == offset)
            offset -= len(literal)
        return found.literals[-1].end

    def escape(self, code: str) -> str:
        return json.dumps(code, ensure_ascii=False)[1:-1]


def _parse(saved: str) -> Any:
    """Parse JSON into `_Literal` strings. Only the scanner that is written in Python takes a string parser."""
    decoder: Any = json.JSONDecoder()
    scan_string = decoder.parse_string

    def parse_string(text: str, start: int, strict: bool) -> tuple[_Literal, int]:
        value, end = scan_string(text, start, strict)
        literal = _Literal(value)
        literal.start, literal.end = start, end - 1
        return literal, end

    decoder.parse_string = parse_string
    decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    try:
        return decoder.decode(saved)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise SourceError(
            f"the notebook is cut short or damaged: its JSON is invalid ({cause})", error.lineno
        ) from None
    except (RecursionError, ValueError):
        raise SourceError("the notebook's JSON is nested too deeply, or holds too long a number") from None


def _code_cells(notebook: Any) -> Iterator[tuple[int, list[_Literal]]]:
    language = _field(notebook, "metadata", "kernelspec", "language")
    language = language or _field(notebook, "metadata", "language_info", "name")
    if isinstance(language, str) and language and "python" not in language.lower():
        raise SourceError(f"its language is {language}, not Python", foreign=True)
    cells = _field(notebook, "cells")
    if isinstance(sheets := _field(notebook, "worksheets"), list) and sheets:  # Format 3.
        cells = _field(sheets[0], "cells")
    if not isinstance(cells, list):
        raise SourceError('it is not a notebook: it has no list of "cells"')
    size = 0
    for number, cell in enumerate(cells, 1):
        kind = _field(cell, "cell_type")
        if not isinstance(kind, str):
            raise SourceError(f'cell {number} has no "cell_type"')
        # VS Code keeps cells of SQL or of shell in a Python notebook.
        if kind != "code" or _field(cell, "metadata", "vscode", "languageId") not in (None, "python"):
            continue
        code = cell.get("source", cell.get("input"))
        literals = code if isinstance(code, list) else [code]
        if not all(isinstance(literal, _Literal) for literal in literals):
            raise SourceError(f'the "source" of cell {number} is not text')
        size += sum(map(len, literals))
        if size > MAX_CODE_BYTES:
            raise SourceError(f"its code is larger than the limit of {MAX_CODE_BYTES // MEBIBYTE} MiB")
        if literals:
            yield number, literals


def _field(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _split(cell: int, literals: list[_Literal]) -> Iterator[_Line]:
    content = "".join(literals)
    offsets = [0, *(newline.end() for newline in NEWLINE.finditer(content))]
    try:
        lines = plain_python(NEWLINE.split(content))
    except SourceError as error:
        raise SourceError(f"cell {cell}" + (f", line {error.line}" if error.line else "") + f": {error}") from None
    for index, (code, indent) in enumerate(lines):
        yield _Line(code, cell, index + 1, indent, literals, offsets[index])
