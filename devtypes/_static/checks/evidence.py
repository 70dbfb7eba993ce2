"""Holds what the interpreter saw while it ran a file. `findings` decides which of it to report."""

import ast
from dataclasses import dataclass, field

from devtypes._rules.diagnoses import Diagnosis
from devtypes._rules.findings import code_of
from devtypes._rules.guesses import Guess
from devtypes._source.sites import Site
from devtypes._static.checks.callers import Calls
from devtypes._static.domain.devices import AbstractDevice
from devtypes._static.domain.structures import Value
from devtypes._static.domain.values import ARRAY_LIKE, Function, Operand, Place, Symbolic


@dataclass(slots=True)
class Candidate:
    """A suspected device bug, which becomes a finding unless the rest of the file speaks against it."""

    diagnosis: Diagnosis
    path: list[Site] = field(default_factory=list)
    """The calls that led to the failure, and the failure itself."""
    places: tuple[Place, ...] = ()
    """The devices that it rests on, the one at fault first."""
    doubts: tuple[Symbolic, ...] = ()
    """The values that must turn out to be tensors."""
    proof: int = ARRAY_LIKE
    """How much evidence each of the doubts needs."""
    assumed: bool = False
    """Whether it was seen on an object that the analysis made up, rather than one that the program built."""
    entry: Function | None = None
    """The function that was called with made-up arguments."""
    repeated: bool = False
    """Whether it was seen on a loop's second pass."""
    constructing: bool = False
    """Whether it was seen inside a module's constructor."""
    forked: bool = False
    """Whether it needs one side of a choice, or of a test in another file, that nothing here decides."""
    needs_one_side: bool = False
    """Whether an operand is what one side of an earlier branch gave, whose test has nothing to do with devices."""
    operands: tuple[Value, ...] = ()
    """The values that meet, the wrong one first."""
    is_declared: bool = False
    """Whether the entry point's annotations say that its object can be on any device."""
    tested: tuple[Value, ...] = ()
    """The values that a library's test, which is not read, has found to be of some kind on the way here."""
    lowered_by: tuple[Guess, ...] = ()
    """The guesses by which the code is right as it is. They make the finding a `possible` one."""

    @property
    def code(self) -> str:
        """Return the name of the error code under which this suspected bug would be reported."""
        return code_of(self.diagnosis).name

    @property
    def site(self) -> Site:
        """Return the line to change."""
        return self.diagnosis.site

    @property
    def origins(self) -> list[ast.AST]:
        """Return the expressions that decided the devices involved in this suspected bug."""
        return [place.site.node for place in self.places]


@dataclass(slots=True)
class Evidence:
    """The candidate findings, calls and other facts that the static checks have collected about one file."""

    candidates: list[Candidate] = field(default_factory=list)
    revealed: dict[ast.expr, list[str]] = field(default_factory=dict)
    """The answers to each `reveal_device`."""
    calls: Calls = field(default_factory=Calls)
    made_up: dict[ast.arg, Value] = field(default_factory=dict)
    """The argument that was last made up for each parameter."""
    without_tensors: set[ast.AST] = field(default_factory=set)
    """The entry points that used no argument as a tensor, and returned none."""
    sent_on: set[ast.arg] = field(default_factory=set)
    """The parameters from which the code computes something and moves that to a device, so expects on the CPU."""
    built_early: set[ast.AST] = field(default_factory=set)
    """The layers that were built while a constructor ran, or before the program moved their owner."""
    explained: dict[ast.AST, int] = field(default_factory=dict)
    """The origins of tensors whose move was dropped, each with the first candidate that this can explain."""
    collected: dict[Value, Site] = field(default_factory=dict)
    """Where a tensor was added to a list."""
    polymorphic: set[Value | None] = field(default_factory=set)
    """The functions that ask whether a value is a NumPy array."""
    filled: dict[ast.AST, tuple[Operand, Site]] = field(default_factory=dict)
    """For the origin of a buffer on a fixed GPU, the caller's data that was copied into it, and where."""
    program_devices: set[AbstractDevice | Site] = field(default_factory=set)
    """The default GPU, or the literals behind device variables, if the file moves a model there."""
    trains: dict[ast.AST, bool] = field(default_factory=dict)
    """Whether each loop that holds a sync is a training loop."""
    operations: dict[ast.AST, bool] = field(default_factory=dict)
    """For each operation of the file that combines arrays, whether all their devices were known."""
    assumed_to_agree: set[ast.AST] = field(default_factory=set)
    """Those among them whose operands come from different parameters, so that a caller can make them fail."""

    def note_model_on(self, place: Place) -> None:
        """Record that the file moves a model to `place`, which makes that the program's own GPU."""
        if place.device.kind == "auto":
            self.program_devices.add(place.device)
        elif place.device.kind == "fixed" and place.named_at and not place.named_at.shares_line(place.site):
            self.program_devices.add(place.named_at)
