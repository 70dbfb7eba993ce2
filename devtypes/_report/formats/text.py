"""Lines in mypy's manner, which editors can follow; on a terminal, with colour and the source."""

import operator
import os
import unicodedata
from collections.abc import Iterator, Sequence
from typing import TextIO

from devtypes._diagnostics.display import printable, shown
from devtypes._diagnostics.finding import Finding, Note
from devtypes._diagnostics.outcome import Outcome
from devtypes._report.formats.places import label, severity

_BOLD, _DIM, _RED, _YELLOW, _BLUE = "1", "2", "1;31", "33", "34"
_CONTEXT = 80
"""The most characters shown on either side of a finding's start, for lines that a program wrote."""


def wants_color(choice: str, stream: TextIO) -> bool:
    """Return whether to write colour to a stream, given the value of `--color`."""
    if choice != "auto":
        return choice == "always"
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (stream.isatty() and os.environ.get("TERM") != "dumb")


def write(outcomes: Sequence[Outcome], stream: TextIO, failures: Sequence[str] = (), color: bool = False) -> None:
    """Write each file's findings and revealed devices in the order of their lines, and then the failures."""
    for outcome in outcomes:
        blocks = [(finding.line, "\n".join(_finding(outcome, finding, color))) for finding in outcome.findings]
        blocks += [(note.line, _note(outcome, note, "note")) for note in outcome.revealed]
        for _, block in sorted(blocks, key=operator.itemgetter(0)):
            print(block, file=stream)
    for failure in failures:
        print(f"devtypes: error: {printable(failure)}", file=stream)


def write_remarks(outcomes: Sequence[Outcome], stream: TextIO, with_revealed: bool) -> None:
    """Write one line for each file or function that was not checked, and for each warning."""
    for outcome in outcomes:
        for note in outcome.revealed if with_revealed else ():
            print(_note(outcome, note, "note"), file=stream)
        for note in (*outcome.gaps, *outcome.warnings):
            print(_note(outcome, note, "warning"), file=stream)
        if error := outcome.error:
            line = f":{error.line}" if error.line else ""
            print(f"{shown(outcome.path)}{line}: error: cannot check: {printable(str(error))}", file=stream)


def _note(outcome: Outcome, note: Note, level: str) -> str:
    return f"{label(outcome, note.file, note.line)}: {level}: {printable(note.message)}"


def _finding(outcome: Outcome, finding: Finding, color: bool) -> Iterator[str]:
    def paint(text: str, style: str) -> str:
        return f"\033[{style}m{text}\033[0m" if color else text

    where = paint(label(outcome, finding.file, finding.line) + ":", _BOLD)
    level, code = paint(f"{severity(finding)}:", _RED), paint(f"[{finding.code}]", _YELLOW)
    yield f"{where} {level} {printable(finding.message)}  {code}"
    if color:
        line = outcome.source.lines[finding.line - 1]
        start = finding.column - 1
        end = min(finding.end_column - 1 if finding.end_line == finding.line else len(line), start + _CONTEXT)
        before, marked, after = (
            printable(part.replace("\t", "    "))
            for part in (line[max(start - _CONTEXT, 0) : start], line[start:end], line[end : start + _CONTEXT])
        )
        number = str(outcome.source.place(finding.line).line)
        yield f"{paint(f'{number:>6} |', _DIM)} {before}{paint(marked, _RED)}{after}"
        yield f"{paint('       |', _DIM)} {' ' * _width(before)}{paint('^' * max(_width(marked), 1), _RED)}"
    for related in finding.related:
        yield f"{label(outcome, related.file, related.line)}: {paint('note:', _BLUE)} {printable(related.message)}"
    if color:
        yield ""


def _width(text: str) -> int:
    """Return how many cells of a terminal the text fills."""
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)
