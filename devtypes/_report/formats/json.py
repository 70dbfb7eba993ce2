"""One JSON object a line, for findings and nothing else."""

from collections.abc import Sequence
from typing import TextIO

from devtypes._diagnostics.display import relative
from devtypes._diagnostics.outcome import Outcome
from devtypes._report.formats.places import json_text, place_of
from devtypes._source.edits import Edit


def write(outcomes: Sequence[Outcome], stream: TextIO, failures: Sequence[str] = ()) -> None:
    """Write one object for each finding. Only the exit status and standard error tell of `failures`."""
    for outcome in outcomes:
        for finding in outcome.findings:
            start, end = outcome.source.place(finding.line), outcome.source.place(finding.end_line)
            row = {
                **_location(outcome, finding.file, finding.line),
                "column": finding.column + start.indent,
                "end_line": end.line,
                "end_column": finding.end_column + end.indent,
                "code": finding.code,
                "message": finding.message,
                "related": [
                    {**_location(outcome, related.file, related.line), "message": related.message}
                    for related in finding.related
                ],
                "confidence": finding.confidence,
                "guesses": finding.guesses,
                "engines": finding.engines,
                "scenario": finding.scenario,
                "reproduce": finding.reproduce,
                "fix": finding.fix
                and {"safe": finding.fix.safe, "edits": [_edit(outcome, edit) for edit in finding.fix.edits]},
            }
            print(json_text(row), file=stream)


def _location(outcome: Outcome, file: str, line: int) -> dict[str, object]:
    place = place_of(outcome, file, line)
    return {"file": relative(file), **({} if place.cell is None else {"cell": place.cell}), "line": place.line}


def _edit(outcome: Outcome, edit: Edit) -> dict[str, object]:
    """Return an edit as JSON, with columns that count as a finding's do."""
    row: dict[str, object] = {}
    for prefix, line, offset in (("", edit.line, edit.offset), ("end_", edit.end_line, edit.end_offset)):
        place, before = outcome.source.place(line), outcome.source.lines[line - 1].encode()[:offset].decode()
        row |= {} if place.cell is None else {"cell": place.cell}
        row |= {f"{prefix}line": place.line, f"{prefix}column": place.indent + len(before) + 1}
    return row | {"text": edit.text}
