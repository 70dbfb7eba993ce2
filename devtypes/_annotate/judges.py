"""Asks devtypes' own checks, mypy and pyright whether they object to a new version of the project's files."""

import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from devtypes._annotate import type_checkers
from devtypes._annotate.objections import Objection
from devtypes._project.checking import StaticCheck

OWN_CHECKS = "devtypes"

_Contents = Mapping[Path, bytes]


@dataclass
class _Judge:
    """One checker, with what it has reported of the version that is accepted so far."""

    name: str
    examine: Callable[[_Contents], list[Objection]]
    known: list[Objection] | None = None


class Judges:
    """The checkers that must report nothing new. `programs` has the program of each type checker, by its name."""

    def __init__(
        self, check: StaticCheck, programs: Mapping[str, str], root: Path, originals: _Contents, stack: ExitStack
    ) -> None:
        self._check, self._root, self._originals, self._stack = check, root, originals, stack
        self._mirror: type_checkers.Mirror | None = None
        self._judges = [_Judge(OWN_CHECKS, self._findings)]
        self._judges += [_Judge(name, self._type_checker(name, program)) for name, program in programs.items()]
        self._reports: dict[tuple[str, tuple[bytes, ...]], list[Objection]] = {}
        self.failures: dict[str, str] = {}
        """The type checkers that could not check the project, each with the reason."""

    def objections(self, accepted: _Contents, proposed: _Contents, adds_types: bool) -> tuple[str, list[Objection]]:
        """Return the name of a checker that reports something new in `proposed`, and what that is.

        With no objection, `proposed` is taken to be accepted. The type checkers are asked only if it `adds_types`,
        since a tag on a type that is already written means nothing to them.
        """
        reports = {}
        for judge in [judge for judge in self._judges if adds_types or judge.name == OWN_CHECKS]:
            try:
                judge.known = self._report(judge, accepted) if judge.known is None else judge.known
                report = reports[judge.name] = self._report(judge, proposed)
            except type_checkers.CheckerFailed as reason:
                self.failures[judge.name] = str(reason)
                self._judges.remove(judge)
                continue
            added = Counter(found.identity for found in report) - Counter(found.identity for found in judge.known)
            if added:
                if judge.name == "mypy":  # It is the quickest to ask again, and the likeliest to object again.
                    self._judges.sort(key=lambda other: other is not judge)
                return judge.name, [found for found in report if found.identity in added]
        for judge in self._judges:
            judge.known = reports.get(judge.name, judge.known)
        return "", []

    def _report(self, judge: _Judge, contents: _Contents) -> list[Objection]:
        key = (judge.name, tuple(contents.values()))
        if key not in self._reports:
            self._reports[key] = judge.examine(contents)
        return self._reports[key]

    def _findings(self, contents: _Contents) -> list[Objection]:
        return [Objection.of_finding(found) for outcome in self._check.examine(contents) for found in outcome.failing]

    def _type_checker(self, name: str, program: str) -> Callable[[_Contents], list[Objection]]:
        def examine(contents: _Contents) -> list[Objection]:
            try:
                if self._mirror is None:
                    folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="devtypes-annotate-"))
                    self._mirror = type_checkers.Mirror(Path(folder), self._root, self._originals)
                return type_checkers.errors(name, program, self._mirror, contents)
            except OSError as error:
                raise type_checkers.CheckerFailed(f"the project could not be copied for it: {error}") from None

        return examine
