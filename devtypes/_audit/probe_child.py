"""The process in which the audit runs the probe. It writes each result, as a unit, to a file.

Usage: python -m devtypes._audit.probe_child FOLDER
"""

import json
import os
import pickle
import sys
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from devtypes._audit.probing import ORDER, RESULTS, name_of, result_of, unit_of
from devtypes._audit.reach import Tracer
from devtypes._audit.units import Unit
from devtypes._core.errors import DevtypesError
from devtypes._runtime.contexts import require_torch
from devtypes._scenarios.probing.requests import Request, Result


class _Memory:
    """Gives the probe the results that are still valid, and notes what each of the others runs."""

    def __init__(self, known: Mapping[str, Unit], traced_root: str | None) -> None:
        self._known, self._root = known, traced_root
        self._tracer: Tracer | None = None
        self._aims: list[int] = []

    def should_run(self, result: Result) -> bool:
        """Fill in a result that is known, or else start to trace the work for it."""
        known, self._aims = self._known.get(name_of(result)), list(result.unreached)
        if known is not None and result.name and known.probed["aims"] == self._aims:
            vars(result).update(vars(result_of(known)))
            result.rows.append(("mark", {"reach": known.as_data()["reach"], "aims": self._aims, "is_reused": True}))
            return False
        self._tracer = Tracer(self._root or "", self._root is not None)
        return True

    def has_run(self, result: Result) -> None:
        """Mark a new result with the functions that it has run."""
        assert self._tracer is not None
        reach = self._tracer.take()
        self._tracer.stop()
        result.rows.append(("mark", {"reach": None if reach is None else sorted(reach), "aims": self._aims}))


def main(folder: Path) -> None:
    """Carry out the order in a folder."""
    request: Request
    request, known, traced_root = pickle.loads((folder / ORDER).read_bytes())
    require_torch()
    from devtypes._scenarios.probing import scheduler, spawning

    memory = _Memory(known, traced_root)
    if request.jobs and not hasattr(os, "fork"):
        results = spawning.run(request, lambda more: None)
    else:
        results = scheduler.run(request, lambda more: None, memory.should_run, memory.has_run)
    with closing(results), open(folder / RESULTS, "ab", buffering=0) as file:
        for result in results:
            file.write(json.dumps(unit_of(result).as_data()).encode() + b"\n")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except DevtypesError as error:
        sys.exit(str(error))
