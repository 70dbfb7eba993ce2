"""The process in which the audit runs the probe. It writes each result, as a unit, to a file.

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
    """Gives the probe the results that are still valid, and notes what each of the others runs."""

    def __init__(self, known: Mapping[str, Unit], traced_root: str | None) -> None:
        self._known, self._root = known, traced_root

    def supervise(self, empty: Result, work: Callable[[], Result]) -> Result:
        """Return the result that is known for a piece of work. Or else do it, and mark what it has run."""
        known, aims = self._known.get(name_of(empty)), list(empty.unreached)
        if known is not None and empty.name and known.probed["aims"] == aims:
            result, reach = result_of(known), known.reach
        else:
            tracer = Tracer(self._root or "", self._root is not None)
            try:
                result, reach = work(), tracer.take()
            finally:
                tracer.stop()
        result.rows.append(("mark", {"reach": None if reach is None else sorted(reach), "aims": aims}))
        return result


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
        results = scheduler.run(request, lambda more: None, memory.supervise)
    with closing(results), open(folder / RESULTS, "ab", buffering=0) as file:
        for result in results:
            file.write(json.dumps(unit_of(result).as_data()).encode() + b"\n")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except DevtypesError as error:
        sys.exit(str(error))
