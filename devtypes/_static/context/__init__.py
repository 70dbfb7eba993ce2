"""Holds the interpreter's current position: the scope, the call stack and the device settings in force."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from devtypes._source.sites import Site
from devtypes._static.context.proof import Attempt, Obstacle
from devtypes._static.domain.devices import CPU, AbstractDevice
from devtypes._static.domain.state import Exit, Mark, State
from devtypes._static.domain.structures import UNKNOWN, Choice, Store, Test, Value
from devtypes._static.domain.values import DeviceValue, Function, How, Place, Scope
from devtypes._static.source.index import Source

_MAX_SPREADS = 4

_T = TypeVar("_T")


@dataclass(slots=True)
class Block:
    """A function body or loop body that is being run, with the paths that have left it early."""

    mark: Mark
    depth: int
    exits: list[Exit] = field(default_factory=list)


@dataclass(slots=True)
class Frame:
    """One entry of the interpreter's call stack."""

    scope: Scope
    called_at: Site | None
    body: Block | None = None
    loops: list[Block] = field(default_factory=list)
    yielded: list[Value] = field(default_factory=list)


class Context:
    """Holds the interpreter's current scope, call stack, open loops and device settings while it checks one file."""

    def __init__(self, source: Source) -> None:
        self.source = source
        """The file that is being checked."""
        self.state = State()
        self.scope = Scope(source, None)
        self.frames = [Frame(self.scope, None)]
        self.loops: list[Site] = []
        """The loops of unknown length that are running."""
        self.settings = Store({})
        """What holds for the whole process: the default device, the current GPU, and what has been saved where."""
        self.muted = 0
        """Positive where the program expects an operation to fail."""
        self.constructing = 0
        """How many constructors of modules are running."""
        self.spreads: list[Test] = []
        """The tests of the choices that are being tried one side at a time."""
        self.repeats = 0
        """How many loops are on their second pass."""
        self.own_is_declared = False
        """Whether the entry point's annotations tell "self" from its other device variables."""
        self.attempt: Attempt | None = None
        """The attempt to prove the entry point's contract, unless the running code has no bearing on that."""
        self.made_up_self = False
        """Whether the entry point is a method of an object that the analysis made up."""
        self.needed_on_cpu: set[ast.AST] = set()
        """The origins of CPU tensors that something relies on being there, so that moving one is no certain fix."""

    @property
    def entry(self) -> Function | None:
        """Return the entry point that is running with made-up arguments, or None at the file's top level."""
        return self.frames[1].scope.function if len(self.frames) > 1 and self.frames[1].called_at is None else None

    def is_running(self, function: Function) -> bool:
        return any(frame.scope.function and frame.scope.function.node is function.node for frame in self.frames)

    def note_unknown(self, node: ast.AST | None, reason: str) -> None:
        """Record that the function being checked cannot be proved to meet its annotations, as a device is unknown."""
        if self.attempt is not None and self.attempt.unknown is None:
            self.attempt.unknown = self._obstacle(node, reason, "a device is not known in the code that this calls")

    def note_guess(self, node: ast.AST | None, reason: str) -> None:
        """Record that the function being checked meets its device annotations only if a guess is right."""
        if self.attempt is not None and self.attempt.guess is None:
            self.attempt.guess = self._obstacle(node, reason, "a device is guessed in the code that this calls")

    def _obstacle(self, node: ast.AST | None, reason: str, if_elsewhere: str) -> Obstacle:
        """Return the line of the checked file at which a proof of device annotations got stuck, with the reason.

        Nothing of other files is quoted, as those may change.
        """
        if self.scope.source is self.source:
            function = self.scope.function
            return Obstacle(Site(self.source, node or (function.node if function else self.source.tree)), reason)
        calls = (frame.called_at for frame in reversed(self.frames) if frame.called_at is not None)
        return Obstacle(
            next((site for site in calls if site.source is self.source), Site(self.source, self.source.tree)),
            if_elsewhere,
        )

    def site(self, node: ast.AST) -> Site:
        return Site(self.scope.source, node)

    def place(self, device: AbstractDevice, node: ast.AST, how: How) -> Place:
        return Place(device, Site(self.scope.source, node), how, self.scope)

    def default_place(self, node: ast.AST, how: How = "default") -> Place | None:
        """Return where a factory such as `torch.zeros` puts a tensor when it is given no device, or None if unknown."""
        default = self.settings.slots.get("default")
        if default is None:
            return Place(CPU, Site(self.scope.source, node), how, self.scope, is_default=True)
        if type(default) is not DeviceValue or default.place is None:
            return None
        return self.place(default.place.device, node, "given")._replace(named_at=default.place.site, is_default=True)

    def spread(self, choice: Choice, action: Callable[[Value], Value]) -> Value:
        """Apply `action` to both values of a branch-dependent value, each on its own path, and merge the results."""
        if len(self.spreads) >= _MAX_SPREADS:
            return action(UNKNOWN)
        self.spreads.append(choice.test)
        result = self.state.fork(
            choice.test,
            lambda: action(self.state.resolve(choice.then)),
            lambda: action(self.state.resolve(choice.otherwise)),
        )
        self.spreads.pop()
        return result or UNKNOWN

    def within(self, scope: Scope, action: Callable[[], _T]) -> _T:
        """Run `action` with `scope` as the current scope, and return its result."""
        outer, self.scope = self.scope, scope
        try:
            return action()
        finally:
            self.scope = outer

    def detached(self, scope: Scope, action: Callable[[], _T], muted: bool = True) -> _T:
        """Return the result of `action`, run in `scope` without the current branch conditions and device settings.

        This is for code that really ran earlier, such as a global's definition.
        """
        saved = (self.state.facts, self.settings, self.state.tests, self.loops, self.frames)
        self.state.facts, self.settings, self.state.tests, self.loops = Store({}), Store({}), [], []
        self.frames = [*self.frames, Frame(scope, None)]
        self.muted += muted
        attempt, self.attempt = self.attempt, None
        try:
            return self.within(scope, action)
        finally:
            self.muted -= muted
            self.attempt = attempt
            self.state.facts, self.settings, self.state.tests, self.loops, self.frames = saved

    @contextmanager
    def trial(self, keep: bool = False) -> Iterator[None]:
        """Undo the block's changes to the state when it ends. With `keep`, undo them only if it raises."""
        stack = (self.scope, self.frames[:], self.state.tests[:], self.loops[:], self.spreads[:])
        counters = (self.muted, self.constructing, self.repeats, self.own_is_declared)
        mark = self.state.mark()
        close = self.state.undo
        try:
            yield
            close = self.state.keep if keep else self.state.undo
        finally:
            close(mark)
            self.attempt = self.state.on_join = None
            self.scope, self.frames, self.state.tests, self.loops, self.spreads = stack
            self.muted, self.constructing, self.repeats, self.own_is_declared = counters
