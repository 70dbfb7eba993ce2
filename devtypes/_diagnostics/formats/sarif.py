"""A SARIF 2.1.0 log, for code scanning services."""

import json
import os
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

from devtypes._core.codes import CODES, Code
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.formats.places import Region, place_of, region_of, relative, repository
from devtypes._diagnostics.outcome import Outcome

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_ROOT = "%SRCROOT%"
_TEXT_ESCAPES = str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})
"""In a SARIF message, brackets make a link and braces a placeholder."""

_Json = dict[str, Any]


def write(outcomes: Sequence[Outcome], stream: TextIO) -> None:
    driver = {"name": "devtypes", "version": version("devtypes"), "rules": [_rule(code) for code in CODES.values()]}
    invocation = {
        "executionSuccessful": not any(outcome.error for outcome in outcomes),
        "toolExecutionNotifications": [each for outcome in outcomes for each in _notifications(outcome)],
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [invocation],
        "originalUriBaseIds": {_ROOT: {"uri": repository().as_uri().removesuffix("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "results": [_result(outcome, finding) for outcome in outcomes for finding in outcome.findings],
    }
    print(json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2), file=stream)


def _rule(code: Code) -> _Json:
    examples = f"Wrong:\n\n```python\n{code.wrong}```\n\nRight:\n\n```python\n{code.right}```\n"
    return {
        "id": code.name,
        "shortDescription": {"text": code.summary},
        "fullDescription": {"text": code.explanation},
        "help": {"text": code.explanation, "markdown": f"{code.explanation}\n\n{examples}"},
        "defaultConfiguration": {"level": "error", "enabled": code.default},
    }


def _result(outcome: Outcome, finding: Finding) -> _Json:
    related = []
    for number, each in enumerate(finding.related, 1):
        line = place_of(outcome, each.file, each.line).file_line
        related.append({"id": number, **_location(each.file, Region(line, line)), "message": _message(each.message)})
    return {
        "ruleId": finding.code,
        "ruleIndex": list(CODES).index(finding.code),
        "level": "error",
        "message": _message(finding.message),
        "locations": [_location(outcome.path, region_of(outcome, finding))],
        "relatedLocations": related,
    }


def _notifications(outcome: Outcome) -> Iterator[_Json]:
    remarks = [("warning", outcome.source.place(note.line).file_line, note.message) for note in outcome.gaps]
    if outcome.error:
        remarks.append(("error", outcome.error.line or 1, f"cannot check: {outcome.error}"))
    for level, line, text in remarks:
        yield {"level": level, "message": _message(text), "locations": [_location(outcome.path, Region(line, line))]}


def _location(file: Path | str, region: Region) -> _Json:
    name = relative(file, repository())
    inside = not os.path.isabs(name)
    artifact = {"uri": quote(os.fsencode(name)), "uriBaseId": _ROOT} if inside else {"uri": Path(file).as_uri()}
    span = {"startLine": region.line, "endLine": region.end_line}
    if region.columns:
        span["startColumn"], span["endColumn"] = region.columns
    return {"physicalLocation": {"artifactLocation": artifact, "region": span}}


def _message(text: str) -> _Json:
    return {"text": text.translate(_TEXT_ESCAPES)}
