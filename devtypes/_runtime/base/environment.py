"""Passes a run's configuration to its child processes through environment variables.

A forked child has it already. Any other Python child finds boot/sitecustomize.py on its PYTHONPATH, which is
there only while the run lasts.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from devtypes._core.locations import BOOT, SCRATCH_VARIABLE

VARIABLE = "DEVTYPES_WATCH"
_PROGRAMS = str(BOOT / "bin")
"""Stand-ins for the programs that come with NVIDIA's driver."""


def _layers() -> dict[str, dict[str, Any]]:
    """Return the settings that child processes inherit, as one dict per open `inheriting` block, the innermost last.

    Blocks in coroutines may close in any order.
    """
    layers: dict[str, dict[str, Any]] = json.loads(os.environ.get(VARIABLE) or "{}")
    return layers


def inherited() -> dict[str, Any]:
    """Return the run's settings, such as the number of GPUs, as stored in the DEVTYPES_WATCH environment variable.

    Those of all the open `inheriting` blocks are merged.
    """
    return {name: value for layer in _layers().values() for name, value in layer.items()}


@contextmanager
def inheriting(**config: object) -> Iterator[None]:
    """Add settings to the run configuration that child processes inherit, for the length of the block."""
    if "gpus" in config:
        config["visible"] = os.environ.get("CUDA_VISIBLE_DEVICES")
    name = os.urandom(8).hex()
    _store(_layers() | {name: config})
    try:
        yield
    finally:
        _store({other: layer for other, layer in _layers().items() if other != name})


def disinherit() -> None:
    """Remove the run configuration from the environment, so that child processes run unwatched."""
    _store({})


def has_cuda(config: dict[str, Any]) -> bool:
    return "gpus" in config and config.get("accelerator", "cuda") == "cuda"


def visible_gpus(config: dict[str, Any]) -> int:
    """Return how many simulated GPUs remain visible, given that the program may have narrowed CUDA_VISIBLE_DEVICES."""
    count: int = config["gpus"]
    choice = os.environ.get("CUDA_VISIBLE_DEVICES")
    if choice is None or choice == config["visible"] or not has_cuda(config):
        return count
    return min(count, sum(entry.strip().isdecimal() or entry.startswith("GPU-") for entry in choice.split(",")))


def _store(layers: dict[str, dict[str, Any]]) -> None:
    _set_variable(VARIABLE, json.dumps(layers) if layers else "")
    has_driver = has_cuda(config := inherited()) and config["gpus"] > 0
    _set_variable("DEVTYPES_PYTHON", sys.executable if has_driver else "")
    _set_first_path_entry("PYTHONPATH", str(BOOT), bool(layers) or SCRATCH_VARIABLE in os.environ)
    if "PATH" in os.environ:
        _set_first_path_entry("PATH", _PROGRAMS, has_driver)


def _set_first_path_entry(variable: str, entry: str, is_wanted: bool) -> None:
    """Put `entry` at the front of a path variable, or remove it.

    The program may have extended the path meanwhile, so the other entries stay.
    """
    path = os.environ[variable].split(os.pathsep) if os.environ.get(variable) else []
    others = [other for other in path if other != entry]
    _set_variable(variable, os.pathsep.join([entry, *others] if is_wanted else others))


def _set_variable(variable: str, value: str) -> None:
    if value:
        os.environ[variable] = value
    else:
        os.environ.pop(variable, None)
