"""The cacheable result of each test and probed function in an audit, and the instructions for a child pytest."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from devtypes._audit.reach import Reach, joined, reach_from
from devtypes._diagnostics.finding import Finding, Passage
from devtypes._diagnostics.journal import MemoryJournal, Row, Seen

SHARED = ""
"""The name of the unit that holds what belongs to no single test, such as the imports."""


@dataclass
class Unit:
    """The cacheable result of one test in all its scenarios, or of probing one import, module or function."""

    name: str
    rows: list[Row] = field(default_factory=list)
    reach: Reach = field(default_factory=set)
    outcome: str = ""
    """For a test, how it ended on the CPU."""
    not_run: list[str] = field(default_factory=list)
    """Why a test could not run, or for the shared unit, why some could not. The next audit tries those again."""
    probed: dict[str, Any] = field(default_factory=dict)
    """For the probe, the other fields of its result, and as "aims" the lines that it was to reach."""

    @property
    def findings(self) -> Iterator[Finding]:
        """The findings that this test or probe has recorded."""
        return (Finding.from_dict(value) for kind, value in self.rows if kind == "finding")

    @property
    def passages(self) -> Iterator[Passage]:
        """The uses at which this test or probe was the first to take a CPU tensor into work on a GPU."""
        return (Passage.from_json(value) for kind, value in self.rows if kind == "passage")

    @property
    def failed_at(self) -> tuple[str, int] | None:
        """For a test that has failed on the CPU, the project's innermost line in the traceback."""
        return next(((mark["failed_at"][0], mark["failed_at"][1]) for kind, mark in self.rows if kind == "mark"), None)

    def lines(self, where: str) -> set[tuple[str, int]]:
        """Return the lines that this test or probe was the first to run on the "cpu", or on a "gpu"."""
        return {(value[0], value[1]) for kind, value in self.rows if kind == where}

    def as_data(self) -> dict[str, Any]:
        """Return this test's or probe's result as JSON data, for the cache."""
        return vars(self) | {"reach": None if self.reach is None else sorted(self.reach)}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        """Return a test's or probe's result, rebuilt from the JSON data that `as_data` gave."""
        fields: dict[str, Any] = {**data, "reach": reach_from(data["reach"])}
        return cls(**fields)


def seen_by(units: Iterable[Unit]) -> Seen:
    """Return the findings, lines and other records of some tests or probes, combined."""
    journal = MemoryJournal()
    journal.rows = [row for unit in units for row in unit.rows]
    return journal.read()


def units_of_tests(processes: Iterable[list[Row]]) -> tuple[dict[str, Unit], bool]:
    """Split the records of pytest's processes into one result for each test. Also return whether pytest finished."""
    units, has_finished = {SHARED: Unit(SHARED)}, False
    for rows in processes:
        unit = units[SHARED]
        for kind, value in rows:
            if kind != "mark" or "failed_at" in value:
                unit.rows.append((kind, value))
            elif "begins" in value:
                unit = units.setdefault(value["begins"], Unit(value["begins"]))
            elif "finished" in value:
                has_finished = True
            else:
                marked = units.setdefault(value["unit"], Unit(value["unit"]))
                if "reach" in value:
                    marked.reach = joined(marked.reach, reach_from(value["reach"]))
                elif "not_run" in value:
                    marked.not_run = value["not_run"]
                elif marked.outcome != "failed":
                    marked.outcome = value["outcome"]
    # The process that starts the replays records the tests that crashed or hung one.
    for row in [row for row in units[SHARED].rows if row[0] == "not checked" and row[1][0] in units]:
        if row[1][0] != SHARED:
            units[SHARED].rows.remove(row)
            units[row[1][0]].rows.append(row)
            units[row[1][0]].reach = None
    return dict(sorted(units.items())), has_finished


@dataclass
class Assignment:
    """The audit's instructions to a child pytest: which tests to run, in how many jobs, and what to trace.

    It is saved as a file in the folder of that pytest's journal.
    """

    root: str
    jobs: int
    traces_tests: bool
    """Whether to record the functions that each test runs on the CPU."""
    traces_replay: bool
    saves: bool
    """Whether the results are to be saved, and so need the devices of every call."""
    listed: dict[str, None] = field(default_factory=dict)
    """The ids of some tests."""
    runs_listed: bool = False
    """Whether the listed tests are the ones to run, and not the ones to leave out."""
    replayed: list[str] | None = None
    """The ids of the tests to replay on a GPU, if not all that run."""

    def wants(self, test: str) -> bool:
        """Return whether a test is to run."""
        return (test in self.listed) == self.runs_listed

    def save(self, folder: Path) -> None:
        """Write these instructions to a file in `folder`, where the child pytest reads them."""
        (folder / "assignment").write_text(json.dumps(asdict(self)), "ascii")

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read the instructions for a child pytest that the audit has saved in `folder`."""
        return cls(**json.loads((folder / "assignment").read_text("ascii")))

    @staticmethod
    def count_run(folder: Path, is_replay: bool) -> None:
        """Count one more run of a test, for the audit's line of progress."""
        with suppress(OSError), open(folder / ("replayed" if is_replay else "run"), "ab", buffering=0) as file:
            file.write(b".")

    @staticmethod
    def runs_so_far(folder: Path) -> list[int]:
        """Return how many tests have run on the CPU so far, and how many replays on a simulated GPU."""
        return [path.stat().st_size if path.exists() else 0 for path in (folder / "run", folder / "replayed")]

    @staticmethod
    def cancel(folder: Path) -> None:
        """Tell a pytest that is about to be interrupted to start no replay."""
        (folder / "cancelled").touch()

    @staticmethod
    def is_cancelled(folder: Path) -> bool:
        """Return whether the audit has been interrupted."""
        return (folder / "cancelled").exists()
