"""Writes a run's device errors to its results folder, once per cause, and decides whether the program goes on."""

import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from devtypes._diagnostics.emit import Event
from devtypes._diagnostics.finding import Finding, Related
from devtypes._diagnostics.journal import Journal
from devtypes._rules.guesses import Guess, lowered
from devtypes._runtime.base import environment, internals
from devtypes._runtime.blame.catching import is_expected
from devtypes._runtime.events.faults import Fault
from devtypes._runtime.events.levels import StrictEvent
from devtypes._runtime.events.tally import current_rank


class Recorder:
    """Receives a run's device errors and strict-mode events, and writes one finding per cause to the journal."""

    def __init__(self, journal: Journal, keep_going: bool) -> None:
        self.journal = journal
        self._keep_going = keep_going
        self._is_paused = False
        # pytest's variable also reaches a run that one of the tests begins.
        self._names_tests = "tests" in environment.inherited()
        self._known: set[Hashable] = set()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Raise faults and record none inside this block, as a test that is expected to fail needs."""
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def on_event(self, event: Event) -> bool:
        """Record an event unless the code expects its error, and return whether the program goes on past it."""
        error = event.error if isinstance(event, Fault) else event.exception()
        if self._is_paused or isinstance(error, Warning) or is_expected(error):
            return False
        if event.can_go_on or isinstance(event, Fault):  # A wrong type in a checked call is no matter of devices.
            self.record(event)
        return self._keep_going

    def record(self, event: Event, doubts: tuple[Guess, ...] = ()) -> None:
        """Write an error's finding to the journal, unless one with the same location and code is there already.

        With `doubts`, the finding is only `possible`, and names them.
        """
        key = event.key if isinstance(event, Fault | StrictEvent) else None
        if key is not None and (key, doubts) in self._known:
            return
        with internals.unwatched():
            finding = lowered(event.finding(), doubts)
        cause = finding.file, finding.line, finding.column, finding.code
        if (cause, doubts) not in self._known:
            self.journal.add_finding(_with_reproducer(finding, self._names_tests))
        self._known |= {(key, doubts), (cause, doubts)}


def _with_reproducer(finding: Finding, names_tests: bool) -> Finding:
    """Return the finding with a note that names the test or the rank in which it was seen."""
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0] if names_tests else ""
    reproducer = test or (None if (rank := current_rank()) is None else f"rank {rank}")
    if reproducer is None:
        return finding
    return replace(finding, related=(*finding.related, Related(finding.file, finding.line, f"{reproducer} shows it")))
