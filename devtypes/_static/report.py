"""Defines the data that the static analysis of one file returns to a front end."""

from dataclasses import dataclass, field

from devtypes._diagnostics.finding import Finding, Note
from devtypes._diagnostics.outcome import ContractStatus
from devtypes._static.source.parameters import FunctionName, Parameter
from devtypes._static.source.reads import Reads


@dataclass(frozen=True, slots=True)
class Premise:
    """Pairs a finding with what it assumes about callers outside its file, so that other files can refute it."""

    finding: Finding
    parameters: tuple[Parameter, ...]
    """One of these gets a GPU. If there are none, it needs no such caller."""
    needs_cpu_default: bool
    """Nobody has made a GPU the default device."""
    needs_gpu_user: bool
    """Somebody uses the file's code on a GPU."""
    functions: tuple[FunctionName, ...]
    """One of these is given a GPU tensor, of which the file itself shows no sign. If there are none, it shows one."""
    is_about_integers: bool
    """Whether the tensor at fault holds ids or a mask."""


@dataclass(frozen=True, slots=True)
class Callers:
    """Records what a file's findings assume about its callers, and which devices the file passes to other files."""

    premises: tuple[Premise, ...] = ()
    on_cpu: tuple[Parameter, ...] = ()
    """The parameters to which it passes a CPU tensor."""
    on_gpu: tuple[Parameter, ...] = ()
    """Those to which it passes one that can be on a GPU."""
    given_gpu: tuple[FunctionName, ...] = ()
    """The functions, its own too, to which it passes a tensor whose device is meant to be a GPU."""
    given_unknown: tuple[FunctionName, ...] = ()
    """Those to which it passes nothing whose device is known."""
    handed_on: tuple[tuple[FunctionName, FunctionName], ...] = ()
    """Its functions that pass their caller's tensors on, each with a function that gets them."""
    sets_default: bool = False
    """Whether it makes a GPU the default device."""
    imports: tuple[str, ...] = ()
    """The files that its import statements name."""
    may_choose_gpu: bool = False
    """Whether it names a GPU, or moves something to a device that may be one."""
    is_script: bool = False
    """Whether it is a program, which does its work when it is run."""
    is_complete_program: bool = False
    """Whether running it is its purpose, and no quick test: it is an example, or exports a module on the CPU."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """The outcome of trying to prove one function's device annotations."""

    status: ContractStatus
    finding: Finding | None = None
    """The `device-unknown` finding, unless the contract is proved, or another finding shows that it is broken."""


@dataclass(frozen=True, slots=True)
class Report:
    """Holds the findings and notes from the static analysis of one file.

    It depends on that file, its `reads` and the stubs, and on nothing else.
    """

    findings: tuple[Finding, ...] = ()
    """Those of every code; all are located in this file. Ignore comments are not yet applied."""
    revealed: tuple[Note, ...] = ()
    """The answers to `reveal_device`."""
    unchecked: tuple[Note, ...] = ()
    """Functions that were not checked to their end because the analysis reached a limit."""
    faults: tuple[Note, ...] = ()
    """Functions that were not checked because of a fault in devtypes."""
    reads: Reads = field(default_factory=Reads)
    operations: tuple[int, int] = (0, 0)
    """How many operations combine arrays, and in how many of them every device was known."""
    open_lines: tuple[int, ...] | None = None
    """The lines that a run or another file's check may blame. None if the file has no ignore comment of ours."""
    callers: Callers = Callers()
    contracts: tuple[Verdict, ...] = ()
    """One for each function of the file that has a contract and a body."""
