"""Makes a call once with made-up arguments, and records how that fails."""

import ast
import functools
import inspect
import random
import re
import sys
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType, TracebackType
from typing import Any

import torch
from torch import nn

from devtypes._runtime.base import internals
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.placement import holder, mark
from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.examples.supplied import SupplierError
from devtypes._scenarios.probing.operations import OperationCounter, TooCostly
from devtypes._scenarios.probing.reading.tensor_lines import lines_of
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.making import MadeUp, Maker, Placing
from devtypes._scenarios.probing.values import CALL, Path, Plan
from devtypes._source.instructions import site_at
from devtypes._source.sites import Site
from devtypes._source.syntax import Definition, last_name, without_docstring

_MOST_WORK, _MOST_FOR_CALL = 12.0, 0.5
"""The most work for one attempt at a module and at anything else, in the operation counter's seconds."""
_OVERHEAD = 3e-3
_MOST_FRAMES = 12
_LONGEST_REASON, _LONGEST_MESSAGE = 160, 2000


@dataclass
class Failure:
    """The exception of one call with made-up arguments, with all that may tell which argument to change."""

    error: BaseException
    is_built: bool
    progress: tuple[int, ...]
    """How far the attempt got. A greater one got further."""
    stack: list[tuple[FrameType, Site]]
    """The project's frames, from the inside out."""
    operation: str = ""
    shapes: list[tuple[int, ...]] = field(default_factory=list)
    """The shapes of the failing operation's tensors."""
    sources: list[Path] = field(default_factory=list)
    """The arguments from which they were computed."""
    named: list[Path] = field(default_factory=list)
    """The arguments that the failing lines name, by whatever names they have there."""
    has_arguments: bool = True
    """Whether all the arguments could be made, so that it was the constructor or the call itself that failed."""
    is_about_owner: bool = False
    """Whether the called object lacked an attribute."""

    @functools.cached_property
    def message(self) -> str:
        """The start of the exception's message."""
        return _message_of(self.error)

    @property
    def text(self) -> str:
        """The exception's type and message."""
        return f"{type(self.error).__name__}: {self.message}"

    @property
    def is_beyond_arguments(self) -> bool:
        """Whether the call failed on a missing name, package, file or implementation, not on a bad argument.

        Only arguments that avoid the failing line can help.
        """
        lacks = isinstance(self.error, AttributeError) and self.message.startswith("module ")
        if isinstance(self.error, NotImplementedError) and self.stack:
            site = self.stack[0][1]
            lacks = site.function is not None and without_docstring(site.function.body) == [site.statement]
        return lacks or type(self.error) is NameError or isinstance(self.error, ImportError | OSError)

    @property
    def attributes_read(self) -> set[str]:
        """The attributes of `self` that the project's functions on the stack have, up to their failing lines."""
        functions = ((site.function, lines_of(site.statement or site.node).stop) for _, site in self.stack)
        nodes = (node for function, end in functions if function for node in _self_reads(function) if node.lineno < end)
        return {node.attr for node in nodes}

    @property
    def statements(self) -> list[ast.AST]:
        """The syntax that was running in each of the project's frames. For a `raise`, also the tests that led to it."""
        return [node for _, site in self.stack for node in (*tests_before(site), site.node) if node is not None]


@functools.cache
def _self_reads(function: Definition) -> list[ast.Attribute]:
    attributes = (node for node in ast.walk(function) if isinstance(node, ast.Attribute))
    return [node for node in attributes if last_name(node.value) == "self"]


def tests_before(site: Site) -> list[ast.expr]:
    """Return the conditions that made an `assert` or a `raise` at this site fail. For other code there are none."""
    if isinstance(statement := site.statement, ast.Assert):
        is_unconditional = isinstance(statement.test, ast.Constant)  # As in `assert False`.
        return [statement.test, *tests_around(site)] if is_unconditional else [statement.test]
    return tests_around(site) if isinstance(statement, ast.Raise) else []


def tests_around(site: Site) -> list[ast.expr]:
    """Return the conditions of the `if` statements around a site, innermost first."""
    return [node.test for node in site.ancestors() if isinstance(node, ast.If)]


def _message_of(error: BaseException) -> str:
    """Return the start of an exception's message. A key that is no plain value is not printed, which can be slow."""
    if isinstance(error, KeyError) and error.args and not isinstance(error.args[0], str | int | float | None):
        return f"<{type(error.args[0]).__name__}>"
    with internals.unwatched():
        return str(error)[:_LONGEST_MESSAGE]


def describe(error: BaseException) -> str:
    """Return an exception as one line of text, with the project's line that led to it."""
    if isinstance(error, TooCostly):
        return "it is too much work for the CPU"
    first = _message_of(error).strip().partition("\n")[0]
    first = re.sub(r" at 0x\w+|[^\s'\"]*devtypes-probe-\w+", "", first)  # These differ from run to run.
    text = f"{type(error).__name__}: {first}" if first else type(error).__name__
    text = f"it exits, with {error.code!r}" if isinstance(error, SystemExit) else text
    text = text if len(text) <= _LONGEST_REASON else text[: _LONGEST_REASON - 3] + "..."
    lines = [(frame, n) for frame, n in traceback.walk_tb(error.__traceback__) if _is_projects(frame)]
    return f"{text} (at {frames.shortened(lines[-1][0].f_code.co_filename)}:{lines[-1][1]})" if lines else text


def seed(number: int = 0) -> None:
    """Seed the random numbers of Python, torch and NumPy."""
    random.seed(number)
    with internals.unwatched():
        torch.default_generator.manual_seed(number)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(number)


class Attempts:
    """Calls the code with one set of made-up arguments after another, and adds up the work.

    The built object is reused while that changes nothing.
    """

    def __init__(self, candidates: Candidates, counter: OperationCounter) -> None:
        self._candidates, self._counter = candidates, counter
        self._built: tuple[Plan, Maker, Any] | None = None
        self._lines_of_build: set[tuple[str, int]] = set()
        self.lines: set[tuple[str, int]] = set()
        """The lines on which the last attempt ran an operation. While `traced_files` has any, all their lines."""
        self.traced_files: Collection[str] = ()
        self.count, self.work = 0, 0.0
        self.needs_gradients = self._has_entered = False

    def run(self, plan: Plan, placing: Placing, is_training: bool) -> tuple[Plan, Failure | None]:
        """Make the call with these arguments. Return them with all values filled in, and the failure or None."""
        maker, builder, is_built = Maker(self._candidates, plan, placing), None, False
        is_forward = self._candidates.callee.style == "module"
        self._counter.reset(
            _MOST_WORK if is_forward or self._candidates.callee.style == "constructor" else _MOST_FOR_CALL
        )
        self._counter.is_measuring = True
        failure, self._has_entered, maker.on_entry = None, False, self._enter
        try:
            with _tracing(self.traced_files, self._counter.lines):
                seed()
                wanted = {path: value for path, value in plan.items() if path[:1] != CALL}
                if self._built is not None and self._built[0] == wanted and self._built[1].used == wanted:
                    _, builder, owner = self._built
                else:
                    self._built, builder = None, Maker(self._candidates, plan, placing)
                    builder.on_entry = self._enter
                    owner = self._build(builder, plan, placing)
                    self._lines_of_build = set(self._counter.lines)
                    # A method may leave its object in a state that a new one would not have.
                    if is_forward or not self._candidates.reach.writes:
                        self._built = dict(builder.used), builder, owner
                is_built, self._has_entered = True, False
                self._counter.steps.clear()
                if isinstance(owner, nn.Module):
                    owner.train(is_training)
                with torch.set_grad_enabled(self.needs_gradients or not is_forward):
                    maker.call(owner)
        except (Exception, SystemExit, TooCostly) as error:
            self._counter.is_measuring = False
            if isinstance(error, SupplierError):
                raise
            failure = self._failure(error, is_built)
            failure.named = _arguments_named(failure, (builder.paths if builder else {}) | maker.paths)
            failure.is_about_owner = is_built and isinstance(error, AttributeError) and _is_from(error, owner)
        finally:
            self._counter.is_measuring = False
            self.count, self.work = self.count + 1, self.work + self._counter.work + _OVERHEAD
            self.lines = self._counter.lines | self._lines_of_build
        used = {**(builder.used if builder else {}), **maker.used}
        return used | {path: value for path, value in plan.items() if path not in used}, failure

    def _enter(self) -> None:
        """Start counting progress anew, so that the work of making an argument does not pass for it."""
        self._has_entered = True
        self._counter.steps.clear()

    def forget(self) -> None:
        """Drop the cached object, so that the next call builds a new one."""
        self._built = None

    def _build(self, builder: Maker, plan: Plan, placing: Placing) -> Any:
        """Build the object, make the calls that come before the probed one, and return the object."""
        owner = builder.build()
        if isinstance(owner, nn.Module):
            if placing.device.type != "cpu":
                owner.to(placing.device)
            # A cache that outlives the attempt may take its device from these.
            place = MadeUp(placing.device, builder, ())
            for tensor in (*owner.parameters(), *owner.buffers()):
                if not nn.parameter.is_lazy(tensor):
                    mark(holder(tensor), place)
        for root, _ in values.earlier_calls(plan):
            builder.call(owner, root)
        return owner

    def _failure(self, error: BaseException, is_built: bool) -> Failure:
        entries: list[TracebackType] = []
        entry = error.__traceback__
        while entry is not None and len(entries) < _MOST_FRAMES:
            if _is_projects(entry.tb_frame):
                entries.append(entry)
            entry = entry.tb_next
        progress = (is_built, self._has_entered, len(self._counter.steps), *(entry.tb_lineno for entry in entries))
        failure = Failure(error, is_built, progress, [*map(_at, reversed(entries))], has_arguments=self._has_entered)
        if self._counter.failed is not None and self._counter.failed[0] is error:
            _, failure.operation, operands = self._counter.failed
            failure.shapes = [operand.shape for operand in operands]
            roots = [operand.place.root for operand in operands if operand.place is not None]
            failure.sources = list(dict.fromkeys(root.path for root in roots if isinstance(root, MadeUp) and root.path))
        return failure


def _is_from(error: AttributeError, owner: object) -> bool:
    """Return whether it is this object that lacks an attribute. A module's error does not hold the object."""
    return owner is not None and _message_of(error).startswith(f"'{type(owner).__name__}' object has no attribute")


def _arguments_named(failure: Failure, made: Mapping[int, tuple[object, Path]]) -> list[Path]:
    """Return the made-up arguments that the variables and attributes on the innermost failing lines hold."""
    held: list[object] = [getattr(failure.error, "obj", None) if isinstance(failure.error, AttributeError) else None]
    for frame, site in failure.stack[:2]:
        variables = frame.f_locals
        for node in (part for root in (*tests_before(site), site.node) for part in ast.walk(root)):
            match node:
                case ast.Attribute(ast.Name("self"), name) if "self" in variables:
                    held.append(inspect.getattr_static(variables["self"], name, None))
                case ast.Name(name) if name != "self":
                    held.append(variables.get(name))
    return list(dict.fromkeys(made[id(value)][1] for value in held if id(value) in made))


@contextmanager
def _tracing(files: Collection[str], lines: set[tuple[str, int]]) -> Iterator[None]:
    """Add each line of these files that runs in the block to `lines`."""

    def trace(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code.co_filename not in files:
            return None
        if event == "line":
            lines.add((frame.f_code.co_filename, frame.f_lineno))
        return trace

    before = sys.gettrace()
    if files:
        sys.settrace(trace)
    try:
        yield
    finally:
        if files:
            sys.settrace(before)


def _is_projects(frame: FrameType) -> bool:
    return frames.owner_of(frame) is frames.Owner.USER


def _at(entry: TracebackType) -> tuple[FrameType, Site]:
    return entry.tb_frame, site_at((entry.tb_frame.f_code, entry.tb_lasti))
