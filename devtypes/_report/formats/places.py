"""What the formats share: how a finding's place and severity are named."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from devtypes._core.sources import SourceLine
from devtypes._diagnostics.display import LOG_COMMAND, shown
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.identity import identity_of
from devtypes._diagnostics.outcome import Outcome


@dataclass(frozen=True)
class Region:
    """A range of lines and columns in a file as saved. In a notebook's JSON, columns mean nothing and are None."""

    line: int
    end_line: int
    columns: tuple[int, int] | None = None


def json_text(value: object, indent: int | None = None) -> str:
    """Return JSON that no CI runner takes for a command."""
    return LOG_COMMAND.sub(r"#\\u0023", json.dumps(value, indent=indent))


def place_of(outcome: Outcome, file: str, line: int) -> SourceLine:
    """Return a line's position as a user sees it, with its cell in a notebook.

    A file other than `outcome.path` is an imported module, and so no notebook.
    """
    return outcome.source.place(line) if file == str(outcome.path) else SourceLine(line, line)


def label(outcome: Outcome, file: str, line: int) -> str:
    """Return the name of a line, such as "net.py:41" or "train.ipynb:cell 3:2"."""
    place = place_of(outcome, file, line)
    return f"{shown(file)}:{'' if place.cell is None else f'cell {place.cell}:'}{place.line}"


def region_of(outcome: Outcome, finding: Finding) -> Region:
    """Return a finding's span in its file as saved."""
    start, end = outcome.source.place(finding.line), outcome.source.place(finding.end_line)
    return Region(start.file_line, end.file_line, (finding.column, finding.end_column) if start.cell is None else None)


def fingerprinted(outcome: Outcome) -> Iterator[tuple[Finding, str]]:
    """Yield a file's findings, each with a fingerprint by which its alert stays the same one when code moves."""
    shown, seen = set(outcome.findings), Counter[str]()
    # Those that are silenced count too, or silencing one would hand its alert to its twin.
    for finding in sorted([*outcome.findings, *outcome.ignored, *outcome.accepted]):
        digest = identity_of(finding, outcome.source).fingerprint()
        seen[digest] += 1
        if finding in shown:
            yield finding, f"{digest}:{seen[digest]}"


def repository() -> Path:
    """Return the folder that GitHub or GitLab resolves paths against, even where a step runs in a subdirectory."""
    workspace = os.environ.get("GITHUB_WORKSPACE") or os.environ.get("CI_PROJECT_DIR")
    return Path(workspace) if workspace and Path.cwd().is_relative_to(workspace) else Path.cwd()


def severity(finding: Finding) -> str:
    """Return "error", or "warning" for a `possible` finding, which fails nothing."""
    return "warning" if finding.confidence == "possible" else "error"
