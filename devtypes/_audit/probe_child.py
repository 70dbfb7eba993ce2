"""The child process in which the audit runs the probe. It writes each result to a file, as a line of JSON.

Usage: python -m devtypes._audit.probe_child FOLDER
"""

import json
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

from devtypes._audit.probing import ORDER, RESULTS, name_of, result_of, unit_of
from devtypes._audit.reach import Tracer
from devtypes._audit.units import Unit
from devtypes._core.errors import DevtypesError
from devtypes._runtime.contexts import require_torch
from devtypes._scenarios.probing.requests import Request, Result


class _Memory:
    """Gives the probe its cached results that are still valid, and records which functions each new probe runs."""

    def __init__(self, known: Mapping[str, Unit], traced_root: str | None) -> None:
        self._known, self._root = known, traced_root

    def supervise(self, empty: Result, work: Callable[[], Result]) -> Result:
        """Return the cached result for one probe, or else call `work` and record which functions it ran."""
        known, aims = self._known.get(name_of(empty)), list(empty.unreached)
        if known is not None and empty.name and known.probed["aims"] == aims and _is_still_reported(known, empty):
            result, reach = result_of(known), known.reach
        else:
            tracer = Tracer(self._root or "", self._root is not None)
            try:
                result, reach = work(), tracer.take()
            finally:
                tracer.stop()
        result.rows.append(("mark", {"reach": None if reach is None else sorted(reach), "aims": aims}))
        return result


def _is_still_reported(cached: Unit, empty: Result) -> bool:
    """Return whether the findings that a cached probe has left to earlier ones are still among theirs."""
    return set(map(tuple, cached.probed["result"]["known"])).issubset(empty.known)


def main(folder: Path) -> None:
    """Run the probe request that is saved in `folder`, and append each result to a file there."""
    request: Request
    request, known, traced_root = pickle.loads((folder / ORDER).read_bytes())
    require_torch()
    from devtypes._scenarios.probing import scheduler, spawning

    memory = _Memory(known, traced_root)
    if request.jobs and not hasattr(os, "fork"):
        results = spawning.run(request, lambda more: None)
    else:
        results = scheduler.run(request, lambda more: None, memory.supervise)
    with closing(results), open(folder / RESULTS, "ab", buffering=0) as file:
        for result in results:
            file.write(json.dumps(unit_of(result).as_data()).encode() + b"\n")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except DevtypesError as error:
        sys.exit(str(error))
