"""Get each file's static results from memory or the cache if they are still valid, or else by analysing it."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from devtypes._core.sources import Source, SourceError
from devtypes._project.cache import ReportCache
from devtypes._project.engine import Engine, Result, Setup
from devtypes._project.files import UNSTEADY, Files
from devtypes._static.report import Report

if TYPE_CHECKING:
    from devtypes._static.inferred import InferredFunction
    from devtypes._static.sightings import Sighting

_BYTES_A_WORKER = 200_000
"""A worker takes about as long to start as this much code takes to check."""


class Reports:
    """Gives each file's static results, cached or newly analysed. It sees no edit to a file until `refresh`."""

    def __init__(self, setup: Setup, cache: Path | None, overlay: Mapping[Path, bytes | Source]) -> None:
        self._setup = setup
        self._engine = Engine(setup, overlay)
        self._cache = None if cache is None else ReportCache(cache, setup)
        self._results: dict[Path, Result] = {}
        """The latest for each file, of any moment."""
        self._current: dict[Path, Report | SourceError | None] = {}
        """None where a file is known to need the analysis."""

    @property
    def files(self) -> Files:
        return self._engine.files

    def refresh(self, overlay: Mapping[Path, bytes | Source]) -> None:
        """Read files anew from now on, with the contents in `overlay` standing in for what is on disk."""
        self._engine.refresh(overlay)
        self._current.clear()

    def report(self, path: Path) -> Report:
        """Return the static analysis of a file. Raise SourceError if the file cannot be checked."""
        if self._known(path) is None:
            self._take(path, self._engine.analyze)
        found = self._current[path]
        if isinstance(found, SourceError):
            raise found
        assert found is not None
        return found

    def sightings(self, path: Path) -> "list[Sighting]":
        """Return the inferred devices of a file's expressions, for an editor."""
        return self._engine.sightings(path)

    def infer(self, path: Path) -> "list[InferredFunction]":
        """Return what each function of a file shows of its devices, for writing annotations."""
        return self._engine.infer(path)

    def source(self, path: Path) -> Source:
        """Return a file's source as it was analysed. Raise SourceError if it changed during the check."""
        source = self.files.source(path)
        if self.files.state_of(str(path)) == UNSTEADY:
            raise SourceError("it was changed while it was being checked")
        return source

    def consulted(self) -> set[str]:
        """Return every path that was read or looked for."""
        reads = [found.reads for found in self._current.values() if isinstance(found, Report)]
        return set(self.files.states).union(*(read.probes for read in reads))

    def prepare(self, paths: Iterable[Path], jobs: int | None, advance: Callable[[], object] = lambda: None) -> None:
        """Analyse these files ahead of their use, in up to `jobs` processes or one for each core.

        Call `advance` after every file.
        """
        sizes = {}
        for path in paths:
            if self._known(path) is None:
                sizes[path] = _size(path)
            else:
                advance()
        if (workers := _count_workers(list(sizes.values()), jobs)) > 1:
            from devtypes._project.pool import analyze_all

            for path, finished in analyze_all(list(sizes), workers, self._setup, self.files.overlay):
                self._take(path, lambda _: finished.result())  # noqa: B023
                advance()
            return
        for path in sizes:
            with contextlib.suppress(SourceError):
                self.report(path)
            advance()

    def _take(self, path: Path, analyze: Callable[[Path], Result]) -> None:
        """Analyse a file with `analyze`, and keep its report or its error."""
        try:
            result = analyze(path)
        except SourceError as error:
            self._current[path] = error.with_traceback(None)
            return
        self._current[path] = result.report
        for file, state in result.states.items():
            self.files.note(file, state)  # A worker reads for itself.
        if UNSTEADY not in result.states.values():
            self._keep(path, result)

    def _keep(self, path: Path, result: Result) -> None:
        self._results[path] = result
        if self._cache is not None:
            self._cache.store(path, result)

    def _known(self, path: Path) -> Report | SourceError | None:
        """Return a file's report from memory or the cache, or None if it needs the analysis."""
        if path not in self._current:
            result = self._results.get(path) or (self._cache and self._cache.load(path))
            self._current[path] = result.report if result and self._holds(path, result) else None
        return self._current[path]

    def _holds(self, path: Path, result: Result) -> bool:
        """Return whether an earlier result is still right.

        A file that it read may have changed, as long as it still gives the same answers.
        """
        files, reads = self.files, result.report.reads
        changed = [file for file, state in result.states.items() if files.state_of(file) != state]
        if str(path) in changed or any(files.kind_of(probed) != kind for probed, kind in reads.probes.items()):
            return False
        for file in changed:
            if (answers := reads.files[file]) is None or not self._engine.still_answers(file, answers):
                return False
        states = {file: files.state_of(file) for file in result.states} if changed else result.states
        if changed and UNSTEADY not in states.values():
            self._keep(path, result._replace(states=states))
        else:
            self._results[path] = result
        return True


def _count_workers(sizes: list[int], jobs: int | None) -> int:
    """Return how many processes are to check files of these sizes."""
    if jobs is not None:
        return min(jobs, len(sizes))
    worthwhile = min(sum(sizes) // _BYTES_A_WORKER, len(sizes))
    if worthwhile < 2:
        return 1
    from devtypes._project.pool import cores

    return min(worthwhile, cores())


def _size(path: Path) -> int:
    try:
        return min(os.path.getsize(path), _BYTES_A_WORKER)
    except (OSError, ValueError):
        return 0
