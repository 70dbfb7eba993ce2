"""What a run hands down to its child processes.

A forked child has it already. Any other Python child finds boot/sitecustomize.py on its PYTHONPATH, which is
there only while the run lasts.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from devtypes._core.locations import PACKAGE

VARIABLE = "DEVTYPES_WATCH"
_BOOT = str(PACKAGE / "_runtime" / "boot")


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


def _store(layers: dict[str, dict[str, Any]]) -> None:
    # The program may have extended the path meanwhile, so touch our entry only.
    path = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    path = [_BOOT] * bool(layers) + [entry for entry in path if entry != _BOOT]
    for variable, value in ((VARIABLE, json.dumps(layers) if layers else ""), ("PYTHONPATH", os.pathsep.join(path))):
        if value:
            os.environ[variable] = value
        else:
            os.environ.pop(variable, None)
