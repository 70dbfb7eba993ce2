"""The findings that a project has accepted for now, kept by their code and not by their line."""

import json
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from devtypes._core.atomic import write_atomically
from devtypes._core.errors import DevtypesError
from devtypes._core.sources import Source, SourceError, read_bytes
from devtypes._diagnostics.finding import Finding

VERSION = 1
"""Projects commit their baselines, so every later release must read this version, and match as it does."""

_EXCERPT_LENGTH = 200
_LAYOUT = re.compile(r"""[\s,'"\\]""")
"""What a formatter may add to an expression or take from it."""


class BaselineError(DevtypesError):
    """A baseline cannot be read or written."""


class Entry(NamedTuple):
    code: str
    scope: str
    source: str


def entry_for(finding: Finding, source: Source) -> Entry:
    lines = source.lines[finding.line - 1 : finding.end_line] or [""]
    lines[-1] = lines[-1][: finding.end_column - 1]
    lines[0] = lines[0][finding.column - 1 :]
    return Entry(finding.code, finding.scope, " ".join(" ".join(lines).split())[:_EXCERPT_LENGTH])


class Baseline:
    """File names are relative to the baseline's own directory. One entry accepts one finding."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._entries: dict[str, list[Entry]] = {}

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        baseline = cls(path)
        if not os.path.lexists(path):
            raise BaselineError(f"{path}: there is no such baseline; create it with `devtypes check --update-baseline`")
        try:
            document = json.loads(read_bytes(path))
            version = document["version"]
            if type(version) is int and version > VERSION:
                raise BaselineError(f"{path}: this baseline is of version {version}, which needs a newer devtypes")
            if version != VERSION or not isinstance(document["findings"], list):
                raise TypeError
            for item in document["findings"]:
                file, *fields = values = [item[key] for key in ("file", *Entry._fields)]
                if not all(isinstance(value, str) for value in values):
                    raise TypeError
                baseline._entries.setdefault(file, []).append(Entry(*fields))
        except SourceError as error:
            raise BaselineError(f"{path}: cannot read the baseline: {error}") from None
        except (ValueError, RecursionError) as error:
            raise BaselineError(f"{path}: the baseline is not valid JSON: {error}") from None
        except (KeyError, TypeError):
            raise BaselineError(f"{path}: this is not a devtypes baseline, so it was left as it is") from None
        return baseline

    def entries(self, file: Path) -> list[Entry]:
        return self._entries.get(self._name(file), [])

    def accepted(self, file: Path, findings: Sequence[Finding], source: Source) -> list[Finding]:
        """Match in the same scope first; what is left over may have moved to a new or a renamed function."""
        entries = [_comparable(entry) for entry in self.entries(file)]
        if not entries:
            return []
        waiting = {finding: _comparable(entry_for(finding, source)) for finding in findings}
        accepted = []
        for _ in ("in its scope", "in any scope"):
            unused = Counter(entries)
            for finding, entry in list(waiting.items()):
                if unused[entry]:
                    unused[entry] -= 1
                    accepted.append(finding)
                    del waiting[finding]
            entries = [entry._replace(scope="") for entry in unused.elements()]
            waiting = {finding: entry._replace(scope="") for finding, entry in waiting.items()}
        return accepted

    def update(self, checked: Mapping[Path, Sequence[Entry]], codes: Collection[str]) -> None:
        """Replace the entries of the files and codes that were checked, forget deleted files, and save."""
        for file, entries in checked.items():
            self._entries[self._name(file)] = [*entries, *(old for old in self.entries(file) if old.code not in codes)]
        # One entry a line, in order, keeps diffs and merges small.
        rows = [
            "\n    " + json.dumps({"file": name, **entry._asdict()})
            for name, entries in sorted(self._entries.items())
            if os.path.lexists(os.path.normpath(self.path.parent / name))
            for entry in sorted(entries)
        ]
        document = f'{{\n  "version": {VERSION},\n  "findings": [{",".join(rows)}\n  ]\n}}\n'
        try:
            write_atomically(self.path, document.encode())
        except OSError as error:
            raise BaselineError(f"{self.path}: cannot write the baseline: {error.strerror}") from None

    def _name(self, file: Path) -> str:
        return Path(os.path.relpath(file, self.path.parent)).as_posix()


def _comparable(entry: Entry) -> Entry:
    # Half the stored length, because layout decides how much of a long expression was stored.
    return entry._replace(source=_LAYOUT.sub("", entry.source)[: _EXCERPT_LENGTH // 2])
