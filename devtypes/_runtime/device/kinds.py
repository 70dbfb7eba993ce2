"""A kind of device, as data. `cuda` and `mps` each fill this in, and a backend stands in for the driver."""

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
"""Is given a kernel's arguments by name. Those that have their default values may be absent."""


def caller_name(name: str) -> str:
    """The name under which a table knows a function, its method, its operator and its in-place form."""
    return name.rpartition(".")[2].strip("_").removeprefix("linalg_").removeprefix("special_")


@dataclass(frozen=True)
class Kernels:
    """What tools/generate_kernel_tables.py has found. A kernel is named as an ATen overload is."""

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
    """The notable kernels that each function reaches. Any other that it reaches is the CPU's own affair."""


@dataclass(frozen=True)
class Alert:
    """A kernel with no deterministic form."""

    name: str
    in_backward: bool = True
    applies: Callable[[dict[str, Any]], bool] = lambda arguments: True


@dataclass(frozen=True)
class Wording:
    """The device's own errors, as templates."""

    no_kernel: str
    no_dtype: Mapping[str, tuple[type[Exception], str]]
    """By the start of a kernel's name. The first that fits counts."""
    misplaced: Mapping[str, str]
    """By the start of an operator's name, for operands on two devices. "" is for all but the pointwise ones."""
    out_of_memory: tuple[type[Exception], str]


@dataclass(frozen=True, eq=False)
class Kind:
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
    """Those that no tensor may have, with the error."""
    checks: Mapping[str, Check] = field(default_factory=dict)
    """By kernel, the limits that depend on more than a dtype."""
    backward_checks: Mapping[str, Check] = field(default_factory=dict)
    """Likewise, but the error waits for the gradient."""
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
    """Whether each torch gives it more kernels, so that a newer one cannot be judged by the table alone."""
    breaks_on_fork: bool = False

    @cached_property
    def kernels(self) -> Kernels:
        table = json.loads((TABLES / f"{self.type}.json").read_text())
        if self.is_still_growing and torch.__version__ >= f"{table['torch']}.99":
            _drop_the_outdated(table, self.type.upper())
        dtypes = {
            title: {name: frozenset(getattr(torch, each) for each in row) for name, row in table[title].items()}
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
        """The functions that autocast lowers. A GPU is fast at them in half precision, and most CPUs very slow."""
        low = (name for name, policy in self.kernels.autocast.items() if policy == "low")
        return frozenset(caller_name(name.partition(".")[0]) for name in low) | {"multi_head_attention_forward"}

    @cached_property
    def notable_kernels(self) -> frozenset[str]:
        return frozenset().union(*self.kernels.callers.values(), self.alerts)


def _drop_the_outdated(table: dict[str, Any], key: str) -> None:
    """Keep only what the installed torch's own list of kernels bears out."""
    listing = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text()
    entries = (re.sub("#.*", "", each).partition("(") for each in listing.split("\n- func: ")[1:])
    present = {caller_name(name.partition(".")[0]) for name, _, body in entries if re.search(rf"\b{key}\b", body)}

    def is_missing(kernel: str) -> bool:
        return caller_name(kernel.partition(".")[0]) not in present

    table["missing"], table["falls_back"] = (
        list(filter(is_missing, table[each])) for each in ("missing", "falls_back")
    )
    table["missing_backward"] = {name: each for name, each in table["missing_backward"].items() if is_missing(each)}
    table["refused"] = {}
