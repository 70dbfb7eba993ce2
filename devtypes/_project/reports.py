"""Get each file's report, from the cache or from the analysis."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from devtypes._core.errors import DevtypesError
from devtypes._core.sources import Source, SourceError, decode_python, is_notebook, parse, read_bytes
from devtypes._project.cache import ReportCache, digest, digest_words, own_digest
from devtypes._static.report import Report

if TYPE_CHECKING:
    from devtypes._static.analyzer import Analyzer


class Reports:
    """A view of the files at one moment: make a new one when they may have changed.

    `overlay` gives content that stands in for what is on disk.
    """

    def __init__(
        self, search_paths: Sequence[Path], stubs: Sequence[Path], cache: Path | None, overlay: Mapping[Path, bytes]
    ) -> None:
        self._search_paths = search_paths
        self._stubs = stubs
        self._overlay = overlay
        self._states: dict[str, str] = {}
        self._reports: dict[Path, Report] = {}
        self._cache = None
        if cache is not None:
            context = digest_words([own_digest(stubs), *map(str, search_paths)])
            self._cache = ReportCache(cache, context, self.state_of)

    def report(self, path: Path) -> Report:
        """Raises SourceError if the file cannot be checked."""
        report = self._reports.get(path)
        if report is None and self._cache is not None:
            report = self._cache.load(str(path))
        if report is None:
            try:
                report = self._with_package_marks(path, self._analyze(path))
            except MemoryError:
                raise SourceError("there is not enough memory") from None
            if self._cache is not None:
                self._cache.store(str(path), report)
        self._reports[path] = report
        return report

    def source(self, path: Path) -> Source:
        if is_notebook(path):
            from devtypes._project.notebooks import Notebook

            return Notebook(self.content(path))
        return decode_python(self.content(path))

    def content(self, path: Path) -> bytes:
        data = self._overlay[path] if path in self._overlay else read_bytes(path)
        state = digest(data)
        if self._states.setdefault(str(path), state) != state:
            self._cache = None  # It was saved during the run, so a seal could vouch for the wrong content.
        return data

    def state_of(self, file: str) -> str:
        """A word that changes when the file does, or when it comes or goes."""
        if file not in self._states:
            try:
                self.content(Path(file))
            except ValueError as error:
                self._states[file] = "directory" if os.path.isdir(file) else str(error)
        return self._states.get(file) or self._states[str(Path(file))]

    def _analyze(self, path: Path) -> Report:
        source = self.source(path)
        try:
            return self._analyzer.check(path, source.text)
        except DevtypesError:
            raise  # A wrong stub of the user's spoils every file alike.
        except Exception as error:
            # Only the parser can say whether the file is to blame.
            parse(source.text)
            if isinstance(error, MemoryError):
                raise
            raise SourceError(f"a fault in devtypes, not in this file: {error!r}") from error

    @staticmethod
    def _with_package_marks(path: Path, report: Report) -> Report:
        """Add the `__init__.py` files, present or not, that decide where each file's absolute imports start."""
        dependencies = set(report.dependencies)
        pending = {os.path.dirname(file) for file in (str(path), *dependencies) if os.path.isfile(file)}
        while pending:
            directory = pending.pop()
            mark = os.path.join(directory, "__init__.py")
            dependencies.add(mark)
            if os.path.isfile(mark) and (above := os.path.dirname(directory)) != directory:
                pending.add(above)
        return replace(report, dependencies=tuple(sorted(map(sys.intern, dependencies - {str(path)}))))

    @cached_property
    def _analyzer(self) -> "Analyzer":
        # A run that the cache serves does without these.
        from devtypes._ops import RuleBook
        from devtypes._static.analyzer import Analyzer

        return Analyzer(self._search_paths, lambda path: self.source(path).text, RuleBook(self._stubs))
