"""Defines the dataclasses that describe a kind of GPU: its kernels, its limits and its error messages.

`cuda` and `mps` each fill it in, and a backend replaces the driver.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch

TABLES = Path(__file__).parent / "tables"

Refusal = tuple[Exception, str]
"""The device's error, and what to do about it."""
Check = Callable[[dict[str, Any]], Refusal | None]
"""A function that takes a kernel's arguments by name and returns the device's error, if any. Defaults may be absent."""


def caller_name(name: str) -> str:
    """Return the kernel table's key for a function: `torch.add`, `Tensor.add_` and `__add__` all give "add"."""
    return name.rpartition(".")[2].strip("_").removeprefix("linalg_").removeprefix("special_")


@dataclass(frozen=True)
class Kernels:
    """The table of which kernels and dtypes a kind of GPU has, as written by tools/generate_kernel_tables.py.

    Kernels are named as ATen overloads are.
    """

    autocast: Mapping[str, str]
    missing: frozenset[str]
    missing_backward: Mapping[str, str]
    """By kernel, the missing one that its gradient needs."""
    falls_back: frozenset[str]
    """These run on the CPU, with a warning."""
    refused: Mapping[str, frozenset[torch.dtype]]
    """By kernel, the dtypes that the CPU has and the device has not."""
    extra: Mapping[str, frozenset[torch.dtype]]
    """By caller, the dtypes that the device has and the CPU has not."""
    callers: Mapping[str, frozenset[str]]
    """By function, the kernels with special rules that it reaches. All other kernels behave as on the CPU."""


@dataclass(frozen=True)
class Alert:
    """Describes a kernel with no deterministic form, which fails under `torch.use_deterministic_algorithms`."""

    name: str
    in_backward: bool = True
    applies: Callable[[dict[str, Any]], bool] = lambda arguments: True


@dataclass(frozen=True)
class Requirement:
    """A condition that a GPU puts on the arguments of a Python function, and the CPU does not.

    The check gets the arguments by their names in the stubs, before autocast has changed them.
    """

    check: Check
    dtypes: frozenset[torch.dtype] = frozenset()
    """If any are given, a call whose first tensor has none of these is sure to pass, and is not slowed down."""


@dataclass(frozen=True)
class Wording:
    """The templates of the error messages that a kind of GPU raises."""

    no_kernel: str
    no_dtype: Mapping[str, tuple[type[Exception], str]]
    """By the start of a kernel's name. The first that fits counts."""
    misplaced: Mapping[str, str]
    """By the start of an operator's name, for operands on two devices. "" is for all but the pointwise ones."""
    out_of_memory: tuple[type[Exception], str]


@dataclass(frozen=True, eq=False)
class GpuKind:
    """Describes one kind of GPU, such as CUDA or MPS: its limits, its error messages and its kernels."""

    type: str
    code: int
    """c10's number for the device type."""
    most: int
    """How many one machine can have."""
    memory: int
    generator_state: int
    """The bytes in a generator's state."""
    wording: Wording
    lacked_dtypes: Mapping[torch.dtype, str] = field(default_factory=dict)
    """The dtypes that no tensor on this device may have, each with its error message."""
    checks: Mapping[str, Check] = field(default_factory=dict)
    """By kernel, the limits that depend on more than a dtype."""
    backward_checks: Mapping[str, Check] = field(default_factory=dict)
    """By kernel, the limits whose error is raised only in the backward pass."""
    requirements: Mapping[str, Requirement] = field(default_factory=dict)
    """By the `caller_name` of a function."""
    alerts: Mapping[str, Alert] = field(default_factory=dict)
    substitutes: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """By function, where the CPU cannot do what the device does. Each is given the function, then its arguments."""
    host_only: str = "(?!)"
    """A pattern for the operators outside ATen that have no kernel for it."""
    fallback_switch: str | None = None
    """The environment variable that sends missing kernels to the CPU."""
    checks_scalars: bool = True
    """Whether it is known to refuse a CPU scalar wherever the stubs do."""
    is_still_growing: bool = False
    """Whether each torch release adds kernels for it, so that the table alone is not reliable for a newer torch."""
    breaks_on_fork: bool = False

    @cached_property
    def is_outdated(self) -> bool:
        """Return whether the installed torch may have lifted limits that are listed for this kind of GPU."""
        return self.is_still_growing and torch.__version__ >= f"{self._read_table()['torch']}.99"

    def _read_table(self) -> Any:
        return json.loads((TABLES / f"{self.type}.json").read_text())

    @cached_property
    def kernels(self) -> Kernels:
        table = self._read_table()
        if self.is_outdated:
            _drop_the_outdated(table, self.type.upper())
        dtypes = {
            title: {name: frozenset(getattr(torch, dtype) for dtype in row) for name, row in table[title].items()}
            for title in ("refused", "extra")
        }
        return Kernels(
            table["autocast"],
            frozenset(table["missing"]),
            table["missing_backward"],
            frozenset(table["falls_back"]),
            dtypes["refused"],
            dtypes["extra"],
            {name: frozenset(row) for name, row in table["callers"].items()},
        )

    @cached_property
    def autocast_operators(self) -> frozenset[str]:
        return frozenset(self.kernels.autocast)

    @cached_property
    def products(self) -> frozenset[str]:
        """Return the names of the functions, such as matrix products, that autocast runs in half precision.

        A GPU is fast at them in half precision, and most CPUs very slow.
        """
        low = (name for name, policy in self.kernels.autocast.items() if policy == "low")
        return frozenset(caller_name(name.partition(".")[0]) for name in low) | {"multi_head_attention_forward"}

    @cached_property
    def notable_kernels(self) -> frozenset[str]:
        return frozenset().union(*self.kernels.callers.values(), self.alerts)


def _drop_the_outdated(table: dict[str, Any], key: str) -> None:
    """Remove from a kernel table the limits that the installed, newer torch's list of kernels does not confirm."""
    listing = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text()
    entries = (re.sub("#.*", "", entry).partition("(") for entry in listing.split("\n- func: ")[1:])
    present = {caller_name(name.partition(".")[0]) for name, _, body in entries if re.search(rf"\b{key}\b", body)}

    def is_missing(kernel: str) -> bool:
        return caller_name(kernel.partition(".")[0]) not in present

    table["missing"], table["falls_back"] = (
        list(filter(is_missing, table[title])) for title in ("missing", "falls_back")
    )
    table["missing_backward"] = {
        name: needed for name, needed in table["missing_backward"].items() if is_missing(needed)
    }
    table["refused"] = {}
