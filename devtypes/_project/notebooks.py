"""Present a Jupyter notebook as one Python source, its code cells joined in order."""

import bisect
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

from devtypes._core.sources import MAX_CODE_BYTES, MEBIBYTE, NEWLINE, Source, SourceError, SourceLine
from devtypes._project.magics import plain_python

_JSON_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.", re.DOTALL)
_LEADS_TO_CODE = ('"worksheets"', '"cells"', '"source"', '"input"')


class _Literal(str):
    """A JSON string that knows where its content lies in the file."""

    start: int
    end: int
    file_line: int


@dataclass(frozen=True)
class _Line:
    """One line of a cell as plain Python, with the way back to its place in the JSON."""

    code: str
    cell: int
    number: int
    indent: int
    literals: list[_Literal]
    """The strings that make up its cell."""
    ends: list[int]
    """Where each of them ends in the cell."""
    offset: int
    """Where it starts in its cell."""

    def literal_at(self, column: int) -> tuple[_Literal, int]:
        """Return the JSON string that holds a character of the code, and the character's index in it."""
        offset = self.offset + self.indent + column
        index = min(bisect.bisect_right(self.ends, offset), len(self.literals) - 1)
        return self.literals[index], offset - self.ends[index] + len(self.literals[index])


class Notebook(Source):
    """The source of a notebook, whose text is its code cells in order. Cells count from 1, those of Markdown too."""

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

    def place(self, line: int) -> SourceLine:
        if not self._lines:
            return SourceLine(1, 1)
        found = self._lines[min(max(line, 1), len(self._lines)) - 1]
        return SourceLine(found.number, found.literal_at(0)[0].file_line, found.cell, found.indent)

    def position(self, line: int, column: int) -> int:
        literal, offset = self._lines[line - 1].literal_at(column)
        characters = _JSON_CHARACTER.finditer(self.saved, literal.start, literal.end)
        return next((match.start() for index, match in enumerate(characters) if index == offset), literal.end)

    def escape(self, code: str) -> str:
        return json.dumps(code, ensure_ascii=False)[1:-1]


def _parse(saved: str) -> Any:
    """Parse JSON, with `_Literal`s for the cells' code, since nbformat's reader keeps no positions.

    Python walks only the way to the code. All else goes to json's own scanner, which is far faster.
    """
    decoder: Any = json.JSONDecoder()
    scan_plainly, newline = decoder.scan_once, "\n" if "\n" in saved else "\r"
    counted, file_line = 0, 1

    def scan_member(text: str, start: int) -> tuple[Any, int]:
        key_end = text.rfind('"', 0, start) + 1
        if text.endswith(_LEADS_TO_CODE, 0, key_end):
            return scan(text, start)
        value, end = scan_plainly(text, start)
        return None if text.endswith('"outputs"', 0, key_end) else value, end

    def scan(text: str, start: int) -> tuple[Any, int]:
        nonlocal counted, file_line
        if text.startswith("{", start):
            return decoder.parse_object((text, start + 1), True, scan_member, None, None)  # type: ignore[no-any-return]
        if text.startswith("[", start):
            return decoder.parse_array((text, start + 1), scan)  # type: ignore[no-any-return]
        value, end = scan_plainly(text, start)
        if isinstance(value, str):
            counted, file_line = start, file_line + text.count(newline, counted, start)
            value = _Literal(value)
            value.start, value.end, value.file_line = start + 1, end - 1, file_line
        return value, end

    decoder.scan_once = scan
    try:
        return decoder.decode(saved)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise SourceError(
            f"the notebook is cut short or damaged: its JSON is invalid ({cause})", error.lineno
        ) from None
    except (RecursionError, ValueError):
        raise SourceError("the notebook's JSON is nested too deeply, or holds too long a number") from None


def _require_python(notebook: Any) -> None:
    """Raise SourceError if the notebook says that it is in another language."""
    places = (("kernelspec", "language"), ("language_info", "name"), ("language",))
    language = next(filter(None, (_field(notebook, "metadata", *keys) for keys in places)), None)
    if isinstance(language, str) and "python" not in language.lower():
        raise SourceError(f"its language is {language}, not Python", foreign=True)


def _cells(notebook: Any) -> list[Any]:
    """Return a notebook's list of cells, in format 3 or 4."""
    cells = _field(notebook, "cells")
    if isinstance(sheets := _field(notebook, "worksheets"), list) and sheets:  # Format 3.
        parts = [_field(sheet, "cells") for sheet in sheets]
        cells = [cell for part in parts for cell in part] if all(isinstance(part, list) for part in parts) else None
    if not isinstance(cells, list):
        raise SourceError('it is not a notebook: it has no list of "cells"')
    return cells


def _code_cells(notebook: Any) -> Iterator[tuple[int, list[_Literal]]]:
    """Yield the number and the JSON strings of each cell that holds Python."""
    _require_python(notebook)
    size = 0
    for number, cell in enumerate(_cells(notebook), 1):
        kind = _field(cell, "cell_type")
        if not isinstance(kind, str):
            raise SourceError(f'cell {number} has no "cell_type"')
        # VS Code keeps cells of SQL or of shell in a Python notebook.
        language = _field(cell, "metadata", "vscode", "languageId") or cell.get("language")
        if kind != "code" or language not in (None, "python"):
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
    """Yield the lines of one cell."""
    content = "".join(literals)
    offsets = [0, *(newline.end() for newline in NEWLINE.finditer(content))]
    try:
        lines = plain_python(NEWLINE.split(content))
    except SourceError as error:
        placed = SourceError(f"cell {cell}" + (f", line {error.line}" if error.line else "") + f": {error}")
        placed.in_cell = cell, error.line or 1
        raise placed from None
    ends = list(accumulate(map(len, literals)))
    for index, (code, indent) in enumerate(lines):
        yield _Line(code, cell, index + 1, indent, literals, ends, offsets[index])
