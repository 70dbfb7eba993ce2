"""A SARIF 2.1.0 log, for code scanning services."""

import os
import sys
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

from devtypes._core.codes import CODES, Code
from devtypes._core.options import CONFIDENCES
from devtypes._diagnostics.display import relative
from devtypes._diagnostics.finding import Finding, Fix
from devtypes._diagnostics.outcome import Outcome
from devtypes._report.formats.places import Region, fingerprinted, json_text, place_of, region_of, repository

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_ROOT = "%SRCROOT%"
_TEXT_ESCAPES = str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})
"""In a SARIF message, brackets make a link and braces a placeholder."""

_MAX_RESULTS = 5_000
"""GitHub shows no more of one run, and would choose among them without regard to confidence."""
_LEVELS = {"seen": "error", "certain": "error", "likely": "warning", "possible": "note"}
_PRECISIONS = {"seen": "very-high", "certain": "very-high", "likely": "high", "possible": "low"}

_Json = dict[str, Any]


def write(outcomes: Sequence[Outcome], stream: TextIO, failures: Sequence[str] = ()) -> None:
    """Write the findings as a SARIF log. It claims success only if all files were checked, with no `failures`."""
    found = [(outcome, *marked) for outcome in outcomes for marked in fingerprinted(outcome)]
    if (total := len(found)) > _MAX_RESULTS:
        found = sorted(found, key=lambda row: -CONFIDENCES.index(row[1].confidence))[:_MAX_RESULTS]
    rules = [_rule(code, [finding for _, finding, _ in found if finding.code == name]) for name, code in CODES.items()]
    driver = {"name": "devtypes", "version": version("devtypes"), "rules": rules}
    notifications = [{"level": "error", "message": _message(failure)} for failure in failures]
    notifications += [notification for outcome in outcomes for notification in _notifications(outcome)]
    if total > _MAX_RESULTS:
        cut = f"this log holds the surest {_MAX_RESULTS:,} of {total:,} findings, since GitHub shows no more"
        notifications.append({"level": "warning", "message": _message(cut)})
        print(f"devtypes: warning: {cut}", file=sys.stderr)
    invocation = {
        "executionSuccessful": not failures and not any(outcome.error for outcome in outcomes),
        "toolExecutionNotifications": notifications,
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [invocation],
        "originalUriBaseIds": {_ROOT: {"uri": repository().as_uri().removesuffix("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "results": [_result(*row) for row in found],
    }
    print(json_text({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2), file=stream)


def _rule(code: Code, findings: list[Finding]) -> _Json:
    """Return the SARIF rule for an error code, with the precision of its least sure finding.

    GitHub reads precision from here only.
    """
    least = min((finding.confidence for finding in findings), key=CONFIDENCES.index, default="likely")
    examples = f"Wrong:\n\n```python\n{code.wrong}```\n\nRight:\n\n```python\n{code.right}```\n"
    return {
        "id": code.name,
        "shortDescription": {"text": code.summary},
        "fullDescription": {"text": code.explanation},
        "help": {"text": code.explanation, "markdown": f"{code.explanation}\n\n{examples}"},
        "defaultConfiguration": {"level": "error", "enabled": code.default},
        "properties": {"precision": _PRECISIONS[least]},
    }


def _result(outcome: Outcome, finding: Finding, fingerprint: str) -> _Json:
    related, lines = [], [finding.message.translate(_TEXT_ESCAPES)]
    for number, note in enumerate(finding.related, 1):
        line = place_of(outcome, note.file, note.line).file_line
        related.append({"id": number, **_location(note.file, Region(line, line)), "message": _message(note.message)})
        lines.append(f"[{note.message.translate(_TEXT_ESCAPES)}]({number})")  # GitHub shows only those that are linked.
    return {
        "ruleId": finding.code,
        "ruleIndex": list(CODES).index(finding.code),
        "level": _LEVELS[finding.confidence],
        "message": {"text": "\n".join(lines)},
        "locations": [_location(outcome.path, region_of(outcome, finding))],
        "relatedLocations": related,
        "partialFingerprints": {"primaryLocationLineHash": fingerprint},  # The only key that GitHub reads.
        "properties": {"confidence": finding.confidence, "precision": _PRECISIONS[finding.confidence]},
        **({"fixes": [_fix(outcome, finding.fix)]} if finding.fix else {}),
    }


def _fix(outcome: Outcome, fix: Fix) -> _Json:
    source, replacements = outcome.source, []
    for edit in sorted(fix.edits):
        start, end = map(source.locate, source.span(edit.line, edit.offset, edit.end_line, edit.end_offset))
        region = dict(zip(("startLine", "startColumn", "endLine", "endColumn"), start + end, strict=True))
        replacements.append({"deletedRegion": region, "insertedContent": {"text": source.escape(edit.text)}})
    description = "A fix that is safe." if fix.safe else "A fix that may change what the program computes."
    change = {"artifactLocation": _artifact(outcome.path), "replacements": replacements}
    return {"description": _message(description), "artifactChanges": [change]}


def _notifications(outcome: Outcome) -> Iterator[_Json]:
    notes = (*outcome.gaps, *outcome.warnings)
    remarks = [("warning", outcome.source.place(note.line).file_line, note.message) for note in notes]
    if outcome.error:
        remarks.append(("error", outcome.error.line or 1, f"cannot check: {outcome.error}"))
    for level, line, text in remarks:
        yield {"level": level, "message": _message(text), "locations": [_location(outcome.path, Region(line, line))]}


def _artifact(file: Path | str) -> _Json:
    name = relative(file, repository())
    return (
        {"uri": Path(file).as_uri()} if os.path.isabs(name) else {"uri": quote(os.fsencode(name)), "uriBaseId": _ROOT}
    )


def _location(file: Path | str, region: Region) -> _Json:
    span = {"startLine": region.line, "endLine": region.end_line}
    if region.columns:
        span["startColumn"], span["endColumn"] = region.columns
    return {"physicalLocation": {"artifactLocation": _artifact(file), "region": span}}


def _message(text: str) -> _Json:
    return {"text": text.translate(_TEXT_ESCAPES)}
