"""An outcome as diagnostics."""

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
    """Those of each part, by its URI. `other` gives the files that related places lie in."""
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
    related = []
    for each in finding.related:
        if each.file == finding.file:
            where = document.whole_line(outcome.source, each.line)
        else:
            module = other(Path(each.file))
            where = module.whole_line(Source(module.parts[0].text, "utf-8"), each.line)
        related.append(types.DiagnosticRelatedInformation(where, each.message))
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
