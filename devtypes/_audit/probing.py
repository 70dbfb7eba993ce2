"""Run the probe in a child process, so that nothing in the project or in torch can end the audit."""

import json
import os
import pickle
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from devtypes._audit.children import Child
from devtypes._audit.progress import Progress
from devtypes._audit.reach import reach_from
from devtypes._audit.staging import Stage
from devtypes._audit.units import Unit
from devtypes._diagnostics.identity import CauseKey
from devtypes._scenarios.probing.requests import Request, Result

ORDER, RESULTS = "order", "results"
"""The files through which the two processes talk."""


def name_of(result: Result) -> str:
    """Return the cache key of a probe result, made of its file, name and kind, which stays the same when lines move."""
    return f"{result.file}::{result.name}::{result.kind}"


def unit_of(result: Result) -> Unit:
    """Return a probe result in the form that the audit caches. If it was not traced, any edit may affect it."""
    mark = next((value for kind, value in result.rows if kind == "mark"), {"reach": None, "aims": None})
    fields = vars(result) | {"file": str(result.file), "inside": sorted(result.inside), "rows": []}
    probed = {"result": fields, "aims": mark["aims"]}
    rows = [row for row in result.rows if row[0] != "mark"]
    return Unit(name_of(result), rows, reach_from(mark["reach"]), probed=probed)


def result_of(unit: Unit) -> Result:
    """Return a probe result, rebuilt from the form that the audit caches."""
    fields = unit.probed["result"]
    inside = {(file, name) for file, name in fields["inside"]}
    known = [CauseKey(*cause) for cause in fields["known"]]
    return Result(**fields | {"file": Path(fields["file"]), "inside": inside, "known": known, "rows": list(unit.rows)})


class ProbeRun:
    """A run of the probe in a child process, which starts at once and does not repeat the `known` results.

    With `traced_root`, it records which of the functions under that folder each unit runs.
    """

    def __init__(
        self,
        request: Request,
        known: Mapping[str, Unit],
        traced_root: Path | None,
        work: Path,
        stage: Stage | None = None,
    ) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="probe-", dir=work))
        (self._folder / ORDER).write_bytes(pickle.dumps((request, known, traced_root and os.fspath(traced_root))))
        (self._folder / RESULTS).touch()
        self._units: list[Unit] = []
        self._bytes_read = 0
        command = [sys.executable, "-P", "-m", "devtypes._audit.probe_child", str(self._folder)]
        self._child = Child(command, self._folder, Path.cwd(), stage=stage)

    def finish(self, progress: Progress) -> tuple[list[Unit], str | None]:
        """Wait for the probe's process, and return its results and the reason why it stopped early, if it did."""
        status = self._child.wait(lambda: progress.update(f"{len(self._read())} done"))
        return self._read(), f"the probe stopped: {self._child.last_words()}" if status else None

    def stop(self) -> list[Unit]:
        """End the probe's process now, and return its results so far."""
        self._child.stop()
        return self._read()

    def _read(self) -> list[Unit]:
        with open(self._folder / RESULTS, "rb") as file:
            file.seek(self._bytes_read)
            for line in file.read().split(b"\n")[:-1]:
                self._bytes_read += len(line) + 1
                self._units.append(Unit.from_data(json.loads(line)))
        return self._units
