"""A SARIF 2.1.0 log, for code scanning services."""

import hashlib
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

from devtypes._core.codes import CODES, Code
from devtypes._diagnostics.display import relative
from devtypes._diagnostics.excerpts import canonical, excerpt
from devtypes._diagnostics.finding import Finding, Fix
from devtypes._diagnostics.formats.places import Region, json_text, place_of, region_of, repository
from devtypes._diagnostics.outcome import Outcome

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_ROOT = "%SRCROOT%"
_TEXT_ESCAPES = str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})
"""In a SARIF message, brackets make a link and braces a placeholder."""

_MAX_RESULTS = 25_000
"""GitHub refuses a run with more."""

_Json = dict[str, Any]


def write(outcomes: Sequence[Outcome], stream: TextIO) -> None:
    driver = {"name": "devtypes", "version": version("devtypes"), "rules": [_rule(code) for code in CODES.values()]}
    notifications = [each for outcome in outcomes for each in _notifications(outcome)]
    if (total := sum(len(outcome.findings) for outcome in outcomes)) > _MAX_RESULTS:
        cut = f"this log holds the first {_MAX_RESULTS:,} of {total:,} findings, since GitHub takes no more"
        notifications.append({"level": "warning", "message": _message(cut)})
        print(f"devtypes: warning: {cut}", file=sys.stderr)
    invocation = {
        "executionSuccessful": not any(outcome.error for outcome in outcomes),
        "toolExecutionNotifications": notifications,
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [invocation],
        "originalUriBaseIds": {_ROOT: {"uri": repository().as_uri().removesuffix("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "results": list(islice((result for outcome in outcomes for result in _results(outcome)), _MAX_RESULTS)),
    }
    print(json_text({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2), file=stream)


def _rule(code: Code) -> _Json:
    examples = f"Wrong:\n\n```python\n{code.wrong}```\n\nRight:\n\n```python\n{code.right}```\n"
    return {
        "id": code.name,
        "shortDescription": {"text": code.summary},
        "fullDescription": {"text": code.explanation},
        "help": {"text": code.explanation, "markdown": f"{code.explanation}\n\n{examples}"},
        "defaultConfiguration": {"level": "error", "enabled": code.default},
    }


def _results(outcome: Outcome) -> Iterator[_Json]:
    """A fingerprint holds no line, so that an alert stays the same one when code moves or is formatted."""
    shown, seen = set(outcome.findings), Counter[str]()
    # Those that are silenced count too, or silencing one would hand its alert to its twin.
    for finding in sorted([*outcome.findings, *outcome.ignored, *outcome.accepted]):
        words = "\0".join((finding.code, finding.scope, canonical(excerpt(finding, outcome.source))))
        digest = hashlib.sha256(words.encode(errors="replace")).hexdigest()[:16]
        seen[digest] += 1
        if finding in shown:
            fingerprint = {"primaryLocationLineHash": f"{digest}:{seen[digest]}"}  # The only key that GitHub reads.
            yield {**_result(outcome, finding), "partialFingerprints": fingerprint}


def _result(outcome: Outcome, finding: Finding) -> _Json:
    related, lines = [], [finding.message.translate(_TEXT_ESCAPES)]
    for number, each in enumerate(finding.related, 1):
        line = place_of(outcome, each.file, each.line).file_line
        related.append({"id": number, **_location(each.file, Region(line, line)), "message": _message(each.message)})
        lines.append(f"[{each.message.translate(_TEXT_ESCAPES)}]({number})")  # GitHub shows only those that are linked.
    return {
        "ruleId": finding.code,
        "ruleIndex": list(CODES).index(finding.code),
        "level": "error",
        "message": {"text": "\n".join(lines)},
        "locations": [_location(outcome.path, region_of(outcome, finding))],
        "relatedLocations": related,
        **({"fixes": [_fix(outcome, finding.fix)]} if finding.fix else {}),
    }


def _fix(outcome: Outcome, fix: Fix) -> _Json:
    source, replacements = outcome.source, []
    for edit in sorted(fix.edits):
        start, end = map(source.locate, source.span(edit.line, edit.offset, edit.end_line, edit.end_offset))
        region = dict(zip(("startLine", "startColumn", "endLine", "endColumn"), start + end, strict=True))
        replacements.append({"deletedRegion": region, "insertedContent": {"text": source.escape(edit.text)}})
    description = "A repair that is certain." if fix.safe else "A repair that may change what the program computes."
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
