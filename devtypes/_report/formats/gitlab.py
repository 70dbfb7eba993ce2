"""A Code Quality report, which GitLab shows in a merge request."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from devtypes._diagnostics.display import relative
from devtypes._diagnostics.outcome import Outcome
from devtypes._report.formats.places import fingerprinted, json_text, label, region_of, repository

_SEVERITIES = {"seen": "critical", "certain": "critical", "likely": "major", "possible": "info"}


def write(outcomes: Sequence[Outcome], stream: TextIO, failures: Sequence[str] = ()) -> None:
    """Write one issue for each finding, and for each thing that could not be checked."""
    issues = [issue for outcome in outcomes for issue in _issues(outcome)]
    issues += [_issue("not-checked", failure, "blocker", ".", 1, failure) for failure in failures]
    print(json_text(issues, indent=2), file=stream)


def _issues(outcome: Outcome) -> Iterator[dict[str, Any]]:
    path = relative(outcome.path, repository())
    for finding, fingerprint in fingerprinted(outcome):
        notes = [f"{label(outcome, note.file, note.line)}: {note.message}" for note in finding.related]
        text, line = "\n".join([finding.message, *notes]), region_of(outcome, finding).line
        yield _issue(finding.code, text, _SEVERITIES[finding.confidence], path, line, fingerprint)
    for gap in outcome.gaps:
        line = outcome.source.place(gap.line).file_line
        yield _issue("not-checked", gap.message, "minor", path, line, f"{line}:{gap.message}")
    if error := outcome.error:
        yield _issue("not-checked", f"cannot check: {error}", "blocker", path, error.line or 1, "")


def _issue(name: str, text: str, severity: str, path: str, line: int, identity: str) -> dict[str, Any]:
    # GitLab shows one issue for each fingerprint in the whole report, so the path is part of it.
    fingerprint = hashlib.sha256(f"{path}\0{identity}".encode(errors="replace")).hexdigest()
    return {
        "check_name": f"devtypes/{name}",
        "description": text,
        "severity": severity,
        "fingerprint": fingerprint,
        "location": {"path": path, "lines": {"begin": line}},
    }
