"""Name files and places as the user knows them."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from devtypes._core.sources import Place
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.outcome import Outcome

_LOG_COMMAND = re.compile(r"##(?=(?:vso|teamcity)?\[)")
"""GitHub, Azure and TeamCity obey these anywhere in a line."""


@dataclass(frozen=True)
class Region:
    """A span in the file as saved. A notebook's JSON has no columns that would mean anything to a reader."""

    line: int
    end_line: int
    columns: tuple[int, int] | None = None


def relative(path: Path | str, base: Path | None = None) -> str:
    """The path from `base` (the working directory) if it lies within, else the whole path."""
    path, base = Path(path), base or Path.cwd()
    return (path.relative_to(base) if path.is_relative_to(base) else path).as_posix()


def printable(text: str) -> str:
    """Escape what would break a line, drive the terminal, or be a command to a CI runner."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return _LOG_COMMAND.sub(r"#\\x23", text)


def json_text(value: object, indent: int | None = None) -> str:
    """JSON that no CI runner takes for a command."""
    return _LOG_COMMAND.sub(r"#\\u0023", json.dumps(value, indent=indent))


def shown(path: Path | str) -> str:
    """A path for the start of a line of text. To a GitHub runner, a line that starts with "::" is a command."""
    name = printable(relative(path))
    return f"./{name}" if name.lstrip().startswith("::") else name


def place_of(outcome: Outcome, file: str, line: int) -> Place:
    """Any other file is an imported module, and so no notebook."""
    return outcome.source.place(line) if file == str(outcome.path) else Place(line, line)


def label(outcome: Outcome, file: str, line: int) -> str:
    """Such as "net.py:41" or "train.ipynb:cell 3:2"."""
    place = place_of(outcome, file, line)
    return f"{shown(file)}:{'' if place.cell is None else f'cell {place.cell}:'}{place.line}"


def region_of(outcome: Outcome, finding: Finding) -> Region:
    start, end = outcome.source.place(finding.line), outcome.source.place(finding.end_line)
    return Region(start.file_line, end.file_line, (finding.column, finding.end_column) if start.cell is None else None)


def repository() -> Path:
    """What GitHub resolves paths against, even where a step runs in a subdirectory."""
    workspace = os.environ.get("GITHUB_WORKSPACE")
    return Path(workspace) if workspace and Path.cwd().is_relative_to(workspace) else Path.cwd()
