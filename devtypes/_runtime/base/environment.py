"""What a run hands down to its child processes.

A forked child has it already. Any other Python child finds boot/sitecustomize.py on its PYTHONPATH, which is
there only while the run lasts.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from devtypes._core.locations import PACKAGE

VARIABLE = "DEVTYPES_WATCH"
_BOOT = str(PACKAGE / "_runtime" / "boot")
_PROGRAMS = os.path.join(_BOOT, "bin")
"""Stand-ins for the programs that come with NVIDIA's driver."""


def _layers() -> dict[str, dict[str, Any]]:
    """One layer of facts for each open block, the innermost last. Blocks in coroutines may close in any order."""
    layers: dict[str, dict[str, Any]] = json.loads(os.environ.get(VARIABLE) or "{}")
    return layers


def inherited() -> dict[str, Any]:
    return {name: value for layer in _layers().values() for name, value in layer.items()}


@contextmanager
def inheriting(**facts: object) -> Iterator[None]:
    """Children started in this block inherit `facts`, beside those of the enclosing blocks."""
    if "gpus" in facts:
        facts["visible"] = os.environ.get("CUDA_VISIBLE_DEVICES")
    name = os.urandom(8).hex()
    _store(_layers() | {name: facts})
    try:
        yield
    finally:
        _store({other: layer for other, layer in _layers().items() if other != name})


def disinherit() -> None:
    _store({})


def has_cuda(facts: dict[str, Any]) -> bool:
    return "gpus" in facts and facts.get("accelerator", "cuda") == "cuda"


def visible_gpus(facts: dict[str, Any]) -> int:
    """How many GPUs are left if the program has narrowed CUDA_VISIBLE_DEVICES since the run began."""
    count: int = facts["gpus"]
    choice = os.environ.get("CUDA_VISIBLE_DEVICES")
    if choice is None or choice == facts["visible"] or not has_cuda(facts):
        return count
    return min(count, sum(entry.strip().isdecimal() or entry.startswith("GPU-") for entry in choice.split(",")))


def _store(layers: dict[str, dict[str, Any]]) -> None:
    _put(VARIABLE, json.dumps(layers) if layers else "")
    has_driver = has_cuda(facts := inherited()) and facts["gpus"] > 0
    _put("DEVTYPES_PYTHON", sys.executable * has_driver)
    _lead_with("PYTHONPATH", _BOOT, bool(layers))
    if "PATH" in os.environ:
        _lead_with("PATH", _PROGRAMS, has_driver)


def _lead_with(variable: str, entry: str, is_wanted: bool) -> None:
    """The program may have extended the path meanwhile, so touch our entry only."""
    path = os.environ[variable].split(os.pathsep) if os.environ.get(variable) else []
    _put(variable, os.pathsep.join([entry] * is_wanted + [each for each in path if each != entry]))


def _put(variable: str, value: str) -> None:
    if value:
        os.environ[variable] = value
    else:
        os.environ.pop(variable, None)
