"""Runs the static analysis on a project's files, in the main process and in each worker."""

import gc
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from devtypes._core.errors import DevtypesError
from devtypes._core.sources import Source, SourceError, parse
from devtypes._project.files import Files
from devtypes._rules import guesses
from devtypes._static.report import Report

if TYPE_CHECKING:
    from devtypes._ops import RuleBook
    from devtypes._static.analyzer import Analyzer
    from devtypes._static.inferred import InferredFunction
    from devtypes._static.sightings import Sighting
    from devtypes._static.source.sources import Sources, Trees

_T = TypeVar("_T")

_RECURSION_LIMIT = 2**14
"""That of mypy, so that the analysis follows deep code equally far in every process."""


@dataclass(frozen=True)
class Setup:
    """The settings that a file's static result depends on. The workers get them, and the cache is keyed by them."""

    search_paths: tuple[Path, ...]
    stubs: tuple[Path, ...]
    disabled_guesses: tuple[str, ...] = ()
    lacks_float64: bool = False


class Result(NamedTuple):
    """One file's static findings, with a hash of each file that was read to reach them."""

    report: Report
    states: Mapping[str, str]
    """Those of the file and of all that was read for it, as the analysis saw them."""


def tune_process() -> None:
    """Raise the recursion limit and slow the garbage collector down, for a process whose job is to check."""
    sys.setrecursionlimit(_RECURSION_LIMIT)
    gc.set_threshold(2_000_000, 10, 10)  # Syntax trees are many small objects that stay alive.


def _with_room(analysis: Callable[[Path, str], _T], path: Path, text: str) -> _T:
    """Call the analysis from a very large frame, which makes its deep recursion faster.

    CPython keeps frames in blocks of 16 KiB, and asks the system for one each time that recursion passes an edge. A
    frame just over 1 MiB gets a block of 2 MiB, and the rest of that holds all the frames below it.
    """
    return analysis(path, text)


_with_room.__code__ = _with_room.__code__.replace(co_stacksize=2**17 + 1)


class Engine:
    """Runs the static analysis on one file at a time. It imports the analysis only once a file needs it."""

    def __init__(self, setup: Setup, overlay: Mapping[Path, bytes | Source]) -> None:
        self._setup = setup
        self.refresh(overlay)

    def refresh(self, overlay: Mapping[Path, bytes | Source]) -> None:
        """Forget what was read, so that files are read anew. The stubs, and the trees of unchanged files, are kept."""
        self.files = Files(overlay)
        for name in ("_analyzer", "_sources"):
            self.__dict__.pop(name, None)

    def analyze(self, path: Path) -> Result:
        """Analyse a file and return its result. Raise SourceError if it cannot be checked."""
        report = self._run(self._analyzer.check, path)
        return Result(report, {file: self.files.state_of(file) for file in (str(path), *report.reads.files)})

    def sightings(self, path: Path) -> "list[Sighting]":
        """Return the inferred devices of a file's expressions, for an editor."""
        return self._run(self._analyzer.sightings, path)

    def infer(self, path: Path) -> "list[InferredFunction]":
        """Return what each function of a file shows of the devices of its parameters and results."""
        return self._run(self._analyzer.infer, path)

    def still_answers(self, file: str, answers: str) -> bool:
        """Return whether an edit to `file` left alone the parts that another file's cached analysis read from it."""
        return self._sources.still_answers(Path(file), answers)

    def _run(self, analysis: Callable[[Path, str], _T], path: Path) -> _T:
        try:
            text = self._read(path)
            try:
                with guesses.disabled(self._setup.disabled_guesses):
                    return _with_room(analysis, path, text)
            except DevtypesError:
                raise  # A wrong stub of the user's spoils every file alike.
            except Exception as error:
                parse(text)  # Only the parser can say whether the file is to blame.
                if isinstance(error, MemoryError):
                    raise
                raise SourceError(f"a fault in devtypes, not in this file: {error!r}") from error
        except MemoryError:
            raise SourceError("there is not enough memory") from None

    def _read(self, path: Path) -> str:
        return self.files.source(path).text

    @cached_property
    def _analyzer(self) -> "Analyzer":
        from devtypes._static.analyzer import Analyzer

        return Analyzer(self._setup.search_paths, self._read, self._rules, self._trees, self._setup.lacks_float64)

    @cached_property
    def _sources(self) -> "Sources":
        from devtypes._static.source.sources import Sources

        return Sources((), self._read, self._trees)

    @cached_property
    def _trees(self) -> "Trees":
        from devtypes._static.source.sources import Trees

        return Trees()

    @cached_property
    def _rules(self) -> "RuleBook":
        from devtypes._ops import RuleBook

        return RuleBook(self._setup.stubs)
