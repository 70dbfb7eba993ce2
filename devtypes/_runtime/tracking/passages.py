"""Notes where a call takes a CPU tensor into work on a GPU without failing. That can clear a static finding."""

import ast
from collections.abc import Hashable, Iterator, Sequence
from types import FrameType
from typing import Any

from torch import Tensor

from devtypes._diagnostics.finding import Passage, Span
from devtypes._diagnostics.journal import Journal
from devtypes._runtime.base import internals
from devtypes._runtime.base.mode import Args, Handler, Kwargs
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.placement import MIXED, common_placement, first_gpu, recorded, tensors_in, tracker
from devtypes._source import syntax
from devtypes._source.instructions import Instruction, site_at
from devtypes._source.sites import Site

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


class Passages:
    """Writes to the journal each use that has moved a CPU tensor to a GPU, or has rightly used it with GPU tensors."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._known: set[Hashable] = set()

    def around(self, handler: Handler) -> Handler:
        """Wrap a torch call's handler to also record the CPU tensors with which the call has worked on a GPU."""

        def handle(function: Any, args: Args, kwargs: Kwargs) -> Any:
            faults_before = tracker().faults
            result = handler(function, args, kwargs)
            if tracker().faults == faults_before and common_placement((result, *args)) is MIXED:
                with internals.unwatched():
                    self._note(result, args)
            return result

        return handle

    def _note(self, result: Any, args: Args) -> None:
        if first_gpu(result) is None or not (operands := list(_operands_on_cpu(args))):
            return
        users = [frame for frame in frames.stack() if frames.owner_of(frame) is frames.Owner.USER]
        for tensor, origin in operands:
            if (key := (origin, *((frame.f_code, frame.f_lasti) for frame in users))) not in self._known:
                self._known.add(key)
                for use in _uses_that_end_here(tensor, users):
                    self._journal.add_passage(Passage(Span.of(site_at(origin)), Span.of(use)))


def _operands_on_cpu(args: Args) -> Iterator[tuple[Tensor, Instruction]]:
    """Yield an operation's CPU operands, each with the user's line that made it.

    A 0-dim tensor shows nothing: most operations accept it, and other data may give it dimensions.
    """
    for tensor in tensors_in(args):
        place = recorded(tensor)
        if place is not None and not place.on_gpu and tensor.dim():
            line = place.root.batch or place.root.line
            if line is not None and frames.is_users(line):
                yield tensor, line


def _uses_that_end_here(tensor: Tensor, users: Sequence[FrameType]) -> Iterator[Site]:
    """Yield the running operation, and each call around it that can do nothing else with the tensor on any path."""
    for frame in users:
        yield (site := site_at((frame.f_code, frame.f_lasti)))
        variables = frames.variables_of(frame)
        names = (name for name in syntax.parameters(site.function) if variables.get(name) is tensor)
        if not any(_is_only_use(name, site) for name in names):
            return


def _is_only_use(parameter: str, site: Site) -> bool:
    """Return whether a function reads what it was given for a parameter at one site, and nowhere else."""
    function, statement = site.function, site.statement
    assert function is not None
    mentions = [node for node in ast.walk(function) if isinstance(node, ast.Name) and node.id == parameter]
    here = [node for node in ast.walk(site.node) if node in mentions]
    match statement:
        case ast.Assign([ast.Name(name) as target]) if name == parameter and statement in function.body:
            later = [node for node in mentions if syntax.start(node) >= syntax.end(statement)]
            mentions = [node for node in mentions if node is not target and node not in later]
    return len(here) == 1 and mentions == here
