"""Converts a file's findings into the diagnostics of the language server protocol."""

from collections.abc import Callable, Iterator
from pathlib import Path

from lsprotocol import types

from devtypes._core.sources import Source
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.outcome import Outcome
from devtypes._lsp.documents import Document

_Severity = types.DiagnosticSeverity


def diagnostics(
    document: Document, outcome: Outcome, other: Callable[[Path], Document]
) -> dict[str, list[types.Diagnostic]]:
    """Return the diagnostics of a file or of each cell, by URI. `other` gives the files of related places."""
    found: dict[str, list[types.Diagnostic]] = {part.uri: [] for part in document.parts}
    for finding in outcome.findings:
        uri, diagnostic = of_finding(document, outcome, finding, other)
        found[uri].append(diagnostic)
    for location, severity, message in _remarks(document, outcome):
        found[location.uri].append(types.Diagnostic(location.range, message, severity, source="devtypes"))
    return found


def of_finding(
    document: Document, outcome: Outcome, finding: Finding, other: Callable[[Path], Document]
) -> tuple[str, types.Diagnostic]:
    """Return a finding as a diagnostic, with the URI of the file or the cell that it is in."""
    related = []
    for note in finding.related:
        if note.file == finding.file:
            where = document.whole_line(outcome.source, note.line)
        else:
            module = other(Path(note.file))
            where = module.whole_line(Source(module.parts[0].text, "utf-8"), note.line)
        related.append(types.DiagnosticRelatedInformation(where, note.message))
    location = document.location(outcome.source, finding.line, finding.column, finding.end_line, finding.end_column)
    severity = _Severity.Warning if finding.confidence in ("possible", "likely") else _Severity.Error
    return location.uri, types.Diagnostic(
        location.range, finding.message, severity, finding.code, source="devtypes", related_information=related
    )


def _remarks(document: Document, outcome: Outcome) -> Iterator[tuple[types.Location, types.DiagnosticSeverity, str]]:
    for severity, notes in (
        (_Severity.Information, outcome.revealed),
        (_Severity.Warning, [*outcome.gaps, *outcome.warnings]),
    ):
        for note in notes:
            yield document.whole_line(outcome.source, note.line), severity, note.message
    if (error := outcome.error) is not None:
        cell, line = error.in_cell or (1, 1 if document.has_cells else error.line or 1)
        part = document.parts[cell - 1]
        span = types.Range(document.position(part, line, 1), document.position(part, line, 2**31))
        # Code is unfinished most of the time that it is being typed, which is no cause for alarm.
        yield types.Location(part.uri, span), _Severity.Information, f"cannot check: {error}"
