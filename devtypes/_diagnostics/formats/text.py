"""Lines in mypy's manner, which editors can follow; on a terminal, with colour and the source."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from typing import TextIO

from devtypes._diagnostics.display import printable, shown
from devtypes._diagnostics.finding import Finding, Note
from devtypes._diagnostics.formats.places import label
from devtypes._diagnostics.outcome import Outcome

_BOLD, _DIM, _RED, _YELLOW, _BLUE = "1", "2", "1;31", "33", "34"
_CONTEXT = 80
"""The most characters shown on either side of a finding's start, for lines that a program wrote."""


def wants_color(choice: str, stream: TextIO) -> bool:
    if choice != "auto":
        return choice == "always"
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (stream.isatty() and os.environ.get("TERM") != "dumb")


def write(outcomes: Sequence[Outcome], stream: TextIO, color: bool) -> None:
    for outcome in outcomes:
        blocks = [(finding.line, "\n".join(_finding(outcome, finding, color))) for finding in outcome.findings]
        blocks += [(note.line, _note(outcome, note, "note")) for note in outcome.revealed]
        for _, block in sorted(blocks, key=lambda each: each[0]):
            print(block, file=stream)


def write_remarks(outcomes: Sequence[Outcome], stream: TextIO, with_revealed: bool) -> None:
    """Say what was not checked, one line each."""
    for outcome in outcomes:
        for note in outcome.revealed if with_revealed else ():
            print(_note(outcome, note, "note"), file=stream)
        for note in (*outcome.gaps, *outcome.warnings):
            print(_note(outcome, note, "warning"), file=stream)
        if error := outcome.error:
            line = f":{error.line}" if error.line else ""
            print(f"{shown(outcome.path)}{line}: error: cannot check: {printable(str(error))}", file=stream)


def _note(outcome: Outcome, note: Note, severity: str) -> str:
    return f"{label(outcome, note.file, note.line)}: {severity}: {printable(note.message)}"


def _finding(outcome: Outcome, finding: Finding, color: bool) -> Iterator[str]:
    def paint(text: str, style: str) -> str:
        return f"\033[{style}m{text}\033[0m" if color else text

    where = paint(label(outcome, finding.file, finding.line) + ":", _BOLD)
    yield f"{where} {paint('error:', _RED)} {printable(finding.message)}  {paint(f'[{finding.code}]', _YELLOW)}"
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
    """In terminal cells."""
    return sum(0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF") for each in text)
