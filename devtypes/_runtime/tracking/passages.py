"""Notes where a call takes a CPU tensor into work on a GPU without failing. That can clear a static finding."""

import ast
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from devtypes._diagnostics.finding import Passage, Span
from devtypes._diagnostics.journal import Journal
from devtypes._runtime.base import internals
from devtypes._runtime.base.mode import Args, Handler, Kwargs
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.placement import MIXED, common_placement, first_gpu, recorded, tensors_in, tracker
from devtypes._source.instructions import Instruction, site_at
from devtypes._source.sites import Site

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_CHOICES = (ast.If, ast.IfExp, ast.BoolOp, ast.Match, ast.Try)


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
        if first_gpu(result) is None or not (origins := list(_origins_on_cpu(args))):
            return
        users = [frame for frame in frames.stack() if frames.owner_of(frame) is frames.Owner.USER]
        calls = [(frame.f_code, frame.f_lasti) for frame in users]
        for origin in origins:
            if (key := (origin, *calls)) not in self._known:
                self._known.add(key)
                for use in _uses_that_always_lead_here(calls):
                    self._journal.add_passage(Passage(Span.of(site_at(origin)), Span.of(use)))


def _origins_on_cpu(args: Args) -> Iterator[Instruction]:
    """Yield the user's lines that made an operation's CPU operands.

    A 0-dim tensor shows nothing: most operations accept it, and other data may give it dimensions.
    """
    for tensor in tensors_in(args):
        place = recorded(tensor)
        if place is not None and not place.on_gpu and tensor.dim():
            line = place.root.batch or place.root.line
            if line is not None and frames.is_users(line):
                yield line


def _uses_that_always_lead_here(calls: Sequence[Instruction]) -> Iterator[Site]:
    """Yield the running operation and the calls around it, up to the first one that is under a condition.

    Another run of the calls beyond that one could take the other branch, and fail there.
    """
    for site in map(site_at, calls):
        yield site
        if not site.has_syntax or any(isinstance(node, _CHOICES) for node in site.nesting()):
            return
