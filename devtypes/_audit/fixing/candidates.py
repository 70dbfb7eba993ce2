"""The edits that may fix a finding, each as the new text of some lines. No fix adds or removes a line."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from devtypes._audit.cache.outlines import Outline
from devtypes._audit.fixing.numbers import allowing_numbers
from devtypes._core.sources import Source, SourceError, is_notebook, read_bytes
from devtypes._diagnostics.finding import Finding, Fix
from devtypes._diagnostics.outcome import Outcome
from devtypes._project.fixes import repair
from devtypes._project.reading import decode
from devtypes._report.fixing import read_original
from devtypes._source.edits import Edit
from devtypes._source.parsed import ParsedFile

Place = tuple[str, int]
Patch = Mapping[Place, str]
"""The new text of each edited line."""

_MOST_TRIES = 6
"""The most trials that one finding's candidates may fail."""


@dataclass(eq=False)
class Attempt:
    """The candidate fixes that are left to try for one finding, and why the first one failed."""

    finding: Finding
    patches: list[Patch]
    """The candidates that are left. The first is the one to try."""
    shown_by: str = ""
    """The name of the test, probe or script that showed the finding."""
    tries: int = 0
    reason: str = ""
    """Why the first candidate that failed did so."""

    @property
    def places(self) -> set[Place]:
        """The lines of the finding, and those that its next candidate edits."""
        return {*self.finding.places, *self.patches[0]}

    def count_try(self, reason: str) -> None:
        """Count a trial that has failed for a reason, and give up after too many."""
        self.reason, self.tries = self.reason or reason, self.tries + 1
        if self.tries >= _MOST_TRIES:
            self.patches.clear()


class Workbench:
    """Keeps the original contents of the files that fixes may edit, and applies candidate fixes to them in memory."""

    def __init__(self, root: Path, started: float, unsafe: bool, may_edit: Callable[[Path], bool]) -> None:
        self._root, self._started, self._unsafe, self._may_edit = root, started, unsafe, may_edit
        self.originals: dict[Path, bytes] = {}
        self.refused: dict[Path, SourceError] = {}
        self._outlines: dict[str, Outline] = {}

    def patches_for(self, finding: Finding, beneath: Patch) -> Iterator[Patch]:
        """Yield each allowed fix of a finding as new text for some lines. `beneath` has the edits already in place."""
        for fix in filter(None, (finding.fix, *finding.other_fixes)):
            path = Path(fix.file or finding.file)
            if (fix.changes_checkpoint and not self._unsafe) or not self._may_edit(path) or not self._open(path):
                continue
            data = self.contents(beneath).get(path, self.originals[path])
            try:
                before = decode(path, data)
                careful = allowing_numbers(fix, ParsedFile(path, before.text))
                after = decode(path, repair(data, before, [replace(finding, fix=careful)])[0])
            except (SourceError, SyntaxError, IndexError, UnicodeError):
                continue
            pairs = enumerate(zip(before.lines, after.lines, strict=False), 1)
            if len(before.lines) == len(after.lines) and before.lines != after.lines:
                yield {(str(path), number): new for number, (old, new) in pairs if old != new}

    def contents(self, patch: Patch) -> dict[Path, bytes]:
        """Return the content of each file that a patch edits. Raise SourceError if one would not parse."""
        contents = {}
        for path in {Path(file) for file, _ in patch}:
            source = decode(path, self.originals[path])
            edits = tuple(_edit_of(source, line, text) for (file, line), text in patch.items() if file == str(path))
            carrier = Finding(str(path), 1, 1, 1, 1, "", "", fix=Fix(edits, safe=False))
            contents[path] = repair(self.originals[path], source, [carrier])[0]
        return contents

    def function_at(self, place: Place) -> Place:
        """Return the file and the first line of the function that holds a line. For the top level, that line is 0."""
        file, line = place
        if file not in self._outlines:
            try:
                self._outlines[file] = Outline.of(b"" if is_notebook(Path(file)) else read_bytes(Path(file)))
            except SourceError:
                self._outlines[file] = Outline.of(b"")
        function = self._outlines[file].function_at(line)
        return file, 0 if function is None else function.first

    def _open(self, path: Path) -> bool:
        if path not in self.originals and path not in self.refused:
            try:
                outcome = Outcome(path, decode(path, read_bytes(path)))
                self.originals[path] = read_original(outcome, self._root, self._started)
            except SourceError as error:
                self.refused[path] = error
        return path in self.originals


def _edit_of(source: Source, line: int, text: str) -> Edit:
    """Return the edit that gives a line this text. It leaves the indentation alone, as a notebook needs."""
    old = source.lines[line - 1]
    indent = min(len(version) - len(version.lstrip(" \t")) for version in (old, text))
    return Edit(line, indent, line, len(old.encode()), text[indent:])
