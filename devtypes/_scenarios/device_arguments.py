"""Finds the arguments by which a caller chooses a device, and what a GPU user would pass for them."""

from collections.abc import Mapping
from typing import Any

import torch

from devtypes._rules import guesses


def is_cpu(value: object) -> bool:
    """Return whether a value is the CPU as a device, or its name."""
    return (type(value) is torch.device and value.type == "cpu") or (type(value) is str and value == "cpu")


def names_any_gpu(arguments: Mapping[Any, Any]) -> bool:
    """Return whether one of the arguments is the device to compute on, and is the CPU or was left None."""
    return any(_is_device(name, value) or _is_open(name, value) for name, value in arguments.items())


def replacements(arguments: Mapping[Any, Any], device: torch.device, is_own_choice: bool) -> dict[str, Any]:
    """Return new values, each of the type of the old one, for the arguments that keep a call off a device.

    With `is_own_choice`, flags and `accelerator` change too, and a device of None stays for the code to decide.
    """
    changes: dict[str, Any] = {}
    for name, value in arguments.items():
        if _is_device(name, value):
            changes[name] = str(device) if type(value) is str else device
        elif _is_open(name, value) and not is_own_choice:
            changes[name] = device
        elif not is_own_choice or type(name) is not str or device.type == "cpu":
            continue
        elif name == "accelerator" and is_cpu(value):
            changes[name] = device.type
        elif value is False and device.type == "cuda" and guesses.names_gpu_flag(name):
            changes[name] = True
        elif value is True and guesses.names_cpu_flag(name):
            changes[name] = False
    return changes


def _is_device(name: object, value: object) -> bool:
    return is_cpu(value) and type(name) is str and name != "map_location" and guesses.names_device(name)


def _is_open(name: object, value: object) -> bool:
    return value is None and type(name) is str and guesses.names_device_attribute(name)
