"""What a front end asks of the probe, and what it gets back. Nothing here needs torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from devtypes._core.hardware import Accelerator
from devtypes._diagnostics.journal import Row
from devtypes._scenarios.probing.inputs import Input


@dataclass(frozen=True)
class Limits:
    """The time and the memory allowed for each file's import, and for each module."""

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
    """The files in which to look for calls of the constructors."""
    inputs: Sequence[Input] = ()
    only: Sequence[str] = ()
    stubs: Sequence[Path] = ()
    packages: Sequence[str] = ()
    accelerator: Accelerator = "cuda"
    disabled_guesses: Sequence[str] = ()
    allow_writes: bool = False
    """Whether the probed code may really change files."""


@dataclass
class Result:
    """The outcome of probing one module or, if it has no `name`, of importing a file."""

    file: Path
    line: int = 0
    name: str = ""
    failure: str = ""
    """Why nothing of it was checked."""
    call: str = ""
    """The arguments with which it ran, as `--input` takes them."""
    took_input: bool = False
    gaps: list[str] = field(default_factory=list)
    """What was left unchecked of a module that ran."""
    inside: set[tuple[str, str]] = field(default_factory=set)
    """The file and the name of each class that ran as a part of this one."""
    rows: list[Row] = field(default_factory=list)
    """Its findings and the lines that it covered, for a journal."""
