"""The pieces of an audit's work, each with what it has found and what it has run, and the tests that are to run."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from devtypes._audit.reach import Reach, joined, reach_from
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.journal import MemoryJournal, Row, Seen

SHARED = ""
"""The name of the unit that holds what belongs to no single test, such as the imports."""


@dataclass
class Unit:
    """One test in all its scenarios, or one import, module or function of the probe."""

    name: str
    rows: list[Row] = field(default_factory=list)
    reach: Reach = field(default_factory=set)
    outcome: str = ""
    """For a test, how it ended on the CPU."""
    probed: dict[str, Any] = field(default_factory=dict)
    """For the probe, the other fields of its result, and as "aims" the lines that it was to reach."""

    @property
    def findings(self) -> Iterator[Finding]:
        """What it has found."""
        return (Finding.from_dict(value) for kind, value in self.rows if kind == "finding")

    def lines(self, where: str) -> set[tuple[str, int]]:
        """Return the lines that it was the first to run on the "cpu", or on a "gpu"."""
        return {(value[0], value[1]) for kind, value in self.rows if kind == where}

    def as_data(self) -> dict[str, Any]:
        """Return it as JSON data."""
        return vars(self) | {"reach": None if self.reach is None else sorted(self.reach)}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        """Return the unit that `as_data` has given this for."""
        return cls(**data | {"reach": reach_from(data["reach"])})


def seen_by(units: Iterable[Unit]) -> Seen:
    """Return all that some units have recorded."""
    journal = MemoryJournal()
    journal.rows = [row for unit in units for row in unit.rows]
    return journal.read()


def units_of_tests(processes: Iterable[list[Row]]) -> tuple[dict[str, Unit], bool]:
    """Sort the rows of a pytest's processes by the marks among them. Also return whether it got to its end."""
    units, has_finished = {SHARED: Unit(SHARED)}, False
    for rows in processes:
        unit = units[SHARED]
        for kind, value in rows:
            if kind != "mark":
                unit.rows.append((kind, value))
            elif "begins" in value:
                unit = units.setdefault(value["begins"], Unit(value["begins"]))
            elif "finished" in value:
                has_finished = True
            else:
                marked = units.setdefault(value["unit"], Unit(value["unit"]))
                if "reach" in value:
                    marked.reach = joined(marked.reach, reach_from(value["reach"]))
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
    """What the audit asks of a pytest. It is a file in the folder of that pytest's journal."""

    root: str
    jobs: int
    traces_tests: bool
    """Whether to record the functions that each test runs on the CPU."""
    traces_replay: bool
    listed: dict[str, None] = field(default_factory=dict)
    """The ids of some tests."""
    runs_listed: bool = False
    """Whether the listed tests are the ones to run, and not the ones to leave out."""

    def wants(self, test: str) -> bool:
        """Return whether a test is to run."""
        return (test in self.listed) == self.runs_listed

    def save(self, folder: Path) -> None:
        """Put it into a folder."""
        (folder / "assignment").write_text(json.dumps(asdict(self)), "ascii")

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Return the assignment in a folder."""
        return cls(**json.loads((folder / "assignment").read_text("ascii")))

    @staticmethod
    def count_run(folder: Path, is_replay: bool) -> None:
        """Count one more run of a test, for the audit's line of progress."""
        with suppress(OSError), open(folder / ("replayed" if is_replay else "run"), "ab", buffering=0) as file:
            file.write(b".")

    @staticmethod
    def runs_so_far(folder: Path) -> list[int]:
        """Return how many tests have run, and how many replays."""
        return [path.stat().st_size if path.exists() else 0 for path in (folder / "run", folder / "replayed")]

    @staticmethod
    def cancel(folder: Path) -> None:
        """Tell a pytest that is about to be interrupted to start no replay."""
        (folder / "cancelled").touch()

    @staticmethod
    def is_cancelled(folder: Path) -> bool:
        """Return whether the audit has been interrupted."""
        return (folder / "cancelled").exists()
