"""Hands the watched run on to child processes.

A forked child has it already. Any other Python child finds boot/sitecustomize.py on its PYTHONPATH, which is
there only while the run lasts, and joins the run when it imports torch.
"""

import atexit
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from devtypes._core.locations import PACKAGE
from devtypes._runtime.base.imports import when_imported
from devtypes._runtime.state import run

_VARIABLE = "DEVTYPES_WATCH"
_BOOT = str(PACKAGE / "_runtime" / "boot")

_joined = ExitStack()
"""The contexts that this process inherited. They last as long as it does."""


def _inherited() -> dict[str, Any]:
    found: dict[str, Any] = json.loads(os.environ.get(_VARIABLE) or "{}")
    return found


@contextmanager
def inheriting(**facts: object) -> Iterator[None]:
    """Children started in this block inherit `facts`, beside those of the enclosing blocks."""
    before, path_before = os.environ.get(_VARIABLE), os.environ.get("PYTHONPATH")
    if "gpus" in facts:
        facts["visible"] = os.environ.get("CUDA_VISIBLE_DEVICES")
    own_code = {"stubs": [str(path) for path in run.stubs], "packages": run.packages}
    os.environ[_VARIABLE] = json.dumps(_inherited() | own_code | facts)
    adds_boot = _BOOT not in (path_before or "").split(os.pathsep)
    if adds_boot:
        os.environ["PYTHONPATH"] = _BOOT + (os.pathsep + path_before if path_before else "")
    try:
        yield
    finally:
        _assign(_VARIABLE, before)
        if adds_boot:
            # The program may have extended the path meanwhile, so take out our entry only.
            others = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each != _BOOT]
            _assign("PYTHONPATH", os.pathsep.join(others) or (None if path_before != "" else ""))


def _assign(variable: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(variable, None)
    else:
        os.environ[variable] = value


def start_afresh() -> None:
    """Leave whatever run this process inherited, for a front end that starts its own."""
    _joined.close()
    os.environ.pop(_VARIABLE, None)


def begin(**facts: object) -> None:
    """Start a run that lasts as long as this process, which joins it as its children do."""
    start_afresh()
    _joined.enter_context(inheriting(**facts))
    join_when_torch_is_imported()


def join_when_torch_is_imported() -> None:
    atexit.register(_joined.close)  # Left to the interpreter's shutdown, it would find the modules torn down.
    _joined.callback(when_imported("torch", lambda _: _join()))


def _join() -> None:
    from devtypes._runtime import contexts, session
    from devtypes._runtime.events import tally
    from devtypes._runtime.launch import supervision

    facts = _inherited()
    run.stubs, run.packages = tuple(map(Path, facts.get("stubs", ()))), tuple(facts.get("packages", ()))
    _joined.enter_context(session.watching())
    if "gpus" in facts:
        _joined.enter_context(contexts.simulate(_visible_count(facts["gpus"], facts["visible"])))
    if "levels" in facts:
        _joined.enter_context(contexts.strict(**facts["levels"]))
    if "report" in facts:
        _joined.enter_context(tally.counting(Path(facts["report"])))
    if "supervisor" in facts and facts["supervisor"][0] != os.getpid():
        supervision.follow(*facts["supervisor"])


def _visible_count(count: int, parents_choice: str | None) -> int:
    """How many GPUs are left if the program has narrowed CUDA_VISIBLE_DEVICES since the run began."""
    choice = os.environ.get("CUDA_VISIBLE_DEVICES")
    if choice is None or choice == parents_choice:
        return count
    return min(count, sum(entry.strip().isdecimal() or entry.startswith("GPU-") for entry in choice.split(",")))
