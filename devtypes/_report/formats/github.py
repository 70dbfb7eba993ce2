"""Workflow commands, which GitHub Actions shows as annotations on a pull request."""

from collections.abc import Iterator, Sequence
from typing import TextIO

from devtypes._diagnostics.display import relative
from devtypes._diagnostics.outcome import Outcome
from devtypes._report.formats.places import Region, label, region_of, repository, severity

_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


def write(outcomes: Sequence[Outcome], stream: TextIO, failures: Sequence[str] = ()) -> None:
    """Write one workflow command for each finding, remark and failure."""
    for outcome in outcomes:
        for command in _commands(outcome):
            print(command, file=stream)
    for failure in failures:
        print(f"::error title=devtypes::{failure.translate(_MESSAGE_ESCAPES)}", file=stream)


def _commands(outcome: Outcome) -> Iterator[str]:
    for finding in outcome.findings:
        # The log shows the message alone, so the message names its place too.
        lines = [f"{label(outcome, finding.file, finding.line)}: {finding.message}"]
        lines += [f"{label(outcome, note.file, note.line)}: {note.message}" for note in finding.related]
        title = f"devtypes ({finding.code})"
        yield _command(severity(finding), outcome, region_of(outcome, finding), title, "\n".join(lines))
    for level, notes in (("notice", outcome.revealed), ("warning", outcome.gaps), ("warning", outcome.warnings)):
        for note in notes:
            line = outcome.source.place(note.line).file_line
            yield _command(level, outcome, Region(line, line), "devtypes", note.message)
    if error := outcome.error:
        yield _command("error", outcome, Region(error.line or 1, error.line or 1), "devtypes", f"cannot check: {error}")


def _command(level: str, outcome: Outcome, region: Region, title: str, message: str) -> str:
    properties = {"file": relative(outcome.path, repository()), "line": region.line, "endLine": region.end_line}
    if region.columns and region.line == region.end_line:  # GitHub takes columns within one line only.
        properties["col"], properties["endColumn"] = region.columns
    properties["title"] = title
    listed = ",".join(f"{name}={str(value).translate(_PROPERTY_ESCAPES)}" for name, value in properties.items())
    return f"::{level} {listed}::{message.translate(_MESSAGE_ESCAPES)}"
