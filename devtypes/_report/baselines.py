"""Open a project's baseline for a command, and decide which entries that command may add and drop.

Every command shares one baseline, and each sees only part of what is in it. So an entry remembers the commands that
found it, each as a label such as "check" or "tests@1a2b3c4d:5e6f7a8b". After "@" comes a hash of the flags that
change what can be found, and after ":" a hash of what was selected to run.
"""

import functools
import hashlib
import json
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from devtypes._core.options import OPTIONS, Command, flag_of
from devtypes._core.settings import Settings
from devtypes._core.sources import Source
from devtypes._diagnostics import excerpts
from devtypes._diagnostics.baseline import Baseline, BaselineError, Entry, match_entries
from devtypes._diagnostics.display import relative, shown
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.identity import identity_of
from devtypes._diagnostics.outcome import Outcome
from devtypes._project.reading import decode, read_source
from devtypes._report.coverage import lines_in_functions_with
from devtypes._report.results import Results


def open_baseline(command: Command, settings: Settings) -> Baseline | None:
    """Return the baseline that the settings name. It is a new one if this command is to create the file."""
    path, update_flag = settings.baseline, flag_of(command, "update-baseline")
    if path is None:
        if settings.update_baseline:
            raise BaselineError(f'{update_flag} needs {flag_of(command, "baseline")} FILE, or the setting "baseline"')
        return None
    # Where only a setting names it, a missing file was more likely left out of a commit.
    may_create = settings.update_baseline or ("baseline" in settings.flags and not (settings.fix or settings.diff))
    baseline = Baseline(path, is_new=True) if may_create and not os.path.lexists(path) else Baseline.read(path)
    if (baseline.is_new or settings.update_baseline) and not os.access(Path(os.path.realpath(path)).parent, os.W_OK):
        raise BaselineError(f"{shown(path)}: cannot write the baseline: its directory is missing or read-only")
    return baseline


@dataclass(frozen=True)
class _File:
    """A file that the command has checked, with its findings and its source."""

    outcome: Outcome
    source: Source

    @property
    def findings(self) -> list[Finding]:
        """All the findings that no comment silences."""
        return sorted([*self.outcome.findings, *self.outcome.accepted, *self.outcome.doubtful])

    @property
    def new_findings(self) -> set[Finding]:
        """The findings to add to the baseline. A hidden `possible` one is left out, lest it hide a run's proof."""
        return {
            *self.outcome.findings,
            *(finding for finding in self.outcome.doubtful if finding.confidence != "possible"),
        }


class Review:
    """Compares the baseline of accepted findings with one command's results, to count stale entries or update it.

    `codes` are the error codes that the command reports.
    """

    def __init__(
        self,
        baseline: Baseline,
        results: Results,
        outcomes: Sequence[Outcome],
        settings: Settings,
        codes: Collection[str],
    ) -> None:
        self._baseline, self._results, self._codes = baseline, results, codes
        self._label = _label(results, settings)
        self._outcomes = {path: Outcome(path) for path in results.lines_run or ()}
        self._outcomes |= {outcome.path: outcome for outcome in outcomes}

    def count_gone(self) -> int:
        """Return how many baseline entries are stale, so that an update would drop them."""
        gone = 0
        for file in self._files():
            entries = self._baseline.entries(file.outcome.path)
            matched = set(match_entries(entries, file.findings, file.source).values())
            gone += sum(self._is_gone(entry, file) for index, entry in enumerate(entries) if index not in matched)
        return gone

    def update(self) -> int:
        """Save the baseline as it should now be, and return how many of this command's findings it holds."""
        files = list(self._files())
        self._baseline.update({file.outcome.path: functools.partial(self._revised, file) for file in files})
        return sum(len(file.outcome.accepted) + len(file.new_findings) for file in files)

    def _files(self) -> Iterator[_File]:
        """Yield the files that have findings or entries, and that could be read."""
        for path, outcome in self._outcomes.items():
            if outcome.error is not None:
                continue
            if outcome.findings or outcome.accepted or outcome.doubtful:
                yield _File(outcome, outcome.source)
            elif path in self._results.buffers:
                yield _File(outcome, decode(path, self._results.buffers[path]))
            elif self._baseline.entries(path) and (source := read_source(path)) is not None:
                yield _File(outcome, source)

    def _revised(self, file: _File, entries: list[Entry]) -> list[Entry]:
        """Return a file's baseline entries with its new findings added, and without those that are gone."""
        matches = match_entries(entries, file.findings, file.source)
        matched = set(matches.values())
        revised = [
            entry for index, entry in enumerate(entries) if index not in matched and not self._is_gone(entry, file)
        ]
        new_findings = file.new_findings
        for finding in file.findings:
            fresh = Entry(*identity_of(finding, file.source), found_by=(self._label,))
            if finding in matches:
                revised.append(self._found_again(entries[matches[finding]], fresh))
            elif finding in new_findings:
                revised.append(fresh)
        return revised

    def _found_again(self, entry: Entry, fresh: Entry) -> Entry:
        """Return a baseline entry with this command added to those that have found it."""
        labels = {label for label in entry.found_by if not _covers(self._label, label)}
        if not any(_covers(label, self._label) for label in labels):
            labels.add(self._label)
        # Engines may word one entry differently. Only the first rewrites it, so that they do not take turns.
        return (fresh if min(labels) == self._label else entry)._replace(found_by=tuple(sorted(labels)))

    def _is_gone(self, entry: Entry, file: _File) -> bool:
        """Return whether a baseline entry that this command did not find is really fixed, and not just unchecked."""
        lines = excerpts.lines_with(entry.source, file.source)
        if not lines:
            return True
        if entry.code not in self._codes or not any(_covers(self._label, label) for label in entry.found_by):
            return False
        results = self._results
        if results.lines_run is None:
            return not file.outcome.gaps
        if not results.has_passed or results.unfinished or results.errors or results.not_checked:
            return False
        path = file.outcome.path
        reached = lines_in_functions_with(file.source, results.lines_run.get(path, set()))
        return path not in results.unsure_files and not lines.isdisjoint(reached)


def _label(results: Results, settings: Settings) -> str:
    """Return the label, such as "tests@1a2b3c4d", that names a command in the baseline on every machine."""
    names = {option.attribute for option in OPTIONS if option.changes_findings}
    setup = {name: value for name, value in settings.flags.items() if name in names}
    label: str = results.engine
    for mark, value in (("@", setup), (":", list(results.selection))):
        if value:
            text = json.dumps(value, sort_keys=True, default=lambda path: relative(path, settings.root))
            label += mark + hashlib.sha256(text.encode()).hexdigest()[:8]
    return label


def _covers(label: str, other: str) -> bool:
    """Return whether one command finds all that another does: it is the same, or it is that without a selection."""
    return label in (other, other.partition(":")[0])


def selection_of(words: Sequence[str | Path], settings: Settings) -> list[str]:
    """Return a command's arguments as `Results.selection`, with the paths among them named from the project's root."""
    return [
        relative(os.path.abspath(word), settings.root) if os.path.exists(word) else os.fspath(word) for word in words
    ]
