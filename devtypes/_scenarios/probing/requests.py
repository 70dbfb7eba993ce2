"""What a front end asks of the probe, and what it gets back. Nothing here needs torch."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from devtypes._core.hardware import Accelerator
from devtypes._diagnostics.identity import CauseKey
from devtypes._diagnostics.journal import Row
from devtypes._scenarios.probing.inputs import Input

KEEP_EXAMPLES = "DEVTYPES_EXAMPLES"
"""The environment variable under which the replay of tests records their calls for the probe."""


@dataclass(frozen=True)
class Limits:
    """The time and the memory allowed for each file's import, and for each module or function."""

    seconds: float
    memory: int
    """The memory in bytes, beyond what the process holds when it begins."""


@dataclass(frozen=True)
class Request:
    """The files to probe, and the options."""

    files: Sequence[Path]
    limits: Limits
    jobs: int
    roots: Sequence[Path]
    """Where the project's absolute imports start from."""
    callers: Sequence[Path] = ()
    """The files in which to look for calls of the constructors and the functions."""
    inputs: Sequence[Input] = ()
    only: Sequence[str] = ()
    stubs: Sequence[Path] = ()
    packages: Sequence[str] = ()
    accelerator: Accelerator = "cuda"
    disabled_guesses: Sequence[str] = ()
    allow_writes: bool = False
    """Whether the probed code may really change files."""
    scenarios: Sequence[str] = ()
    """The scenarios that the user has chosen. With none, the default ones run."""
    project: Path | None = None
    """The project's root, whose files say whether it is a library."""
    supplier: tuple[Path, str] | None = None
    """The file and the name of the user's function that gives arguments."""
    examples: Sequence[dict[str, Any]] = ()
    """The calls that tests have made, as `Seen.examples` holds them."""
    covered: Mapping[Path, Collection[int]] = field(default_factory=dict)
    """The lines that have already run on a GPU. A function with no other tensor code is not called."""
    targets: Mapping[Path, Collection[int]] = field(default_factory=dict)
    """The lines to reach, even if they have run before."""


@dataclass
class Result:
    """The outcome of probing one module, function or method or, if it has no `name`, of importing a file."""

    file: Path
    line: int = 0
    name: str = ""
    failure: str = ""
    """Why nothing of it was checked."""
    kind: Literal["import", "module", "constructor", "function", "default-device"] = "import"
    """What it is about. Methods and properties count as functions. The last is a further run of any of the others."""
    lacks: str = ""
    """For a file that may define a module, the error about a package without which it was imported."""
    call: str = ""
    """The arguments with which it ran on a GPU."""
    took_input: bool = False
    is_contrived: bool = False
    """Whether it ran with made-up state or under a default device, so that its success clears no static finding."""
    gaps: list[str] = field(default_factory=list)
    """What was left unchecked of something that ran."""
    unreached: list[int] = field(default_factory=list)
    """The targets, and the lines that make or move tensors, that nothing has reached in its own source."""
    inside: set[tuple[str, str]] = field(default_factory=set)
    """The file and the name of each class that ran as a part of this one."""
    known: list[CauseKey] = field(default_factory=list)
    """The causes that it met and did not report, as an earlier result has. Before the work, all that may be."""
    rows: list[Row] = field(default_factory=list)
    """Its findings and the lines that it covered, for a journal."""
    examples: list[dict[str, Any]] = field(default_factory=list)
    """The arguments that were found to work, for later searches to start from."""
