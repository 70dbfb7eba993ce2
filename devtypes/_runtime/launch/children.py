"""Sets up the parent's GPU simulation and recording in a child process, once it imports torch."""

import atexit
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import TracebackType

from devtypes._core.errors import DevtypesError
from devtypes._core.imports import when_imported
from devtypes._diagnostics.journal import Journal
from devtypes._runtime import contexts
from devtypes._runtime.base import environment
from devtypes._runtime.events import policy
from devtypes._runtime.events.tally import Tally
from devtypes._runtime.tracking import frames

_joined = ExitStack()
"""The contexts that this process inherited. They last as long as it does."""


def start_afresh() -> None:
    """Turn off any simulation and recording that this process inherited, for a command that starts its own."""
    _joined.close()
    environment.disinherit()


def join_when_torch_is_imported() -> None:
    atexit.register(_joined.close)  # Left to the interpreter's shutdown, it would find the modules torn down.
    _joined.callback(when_imported("torch", lambda _: _join()))


def _join() -> None:
    from devtypes._runtime import session

    facts = environment.inherited()
    _joined.enter_context(session.watching())
    if "gpus" in facts:
        hardware = {name: facts[name] for name in ("accelerator", "memory") if name in facts}
        _joined.enter_context(contexts.simulate(environment.visible_gpus(facts), **hardware))
    if "levels" in facts:
        _joined.enter_context(contexts.strict(**facts["levels"]))
    if "journal" in facts:
        _joined.enter_context(contexts.recording(Journal(Path(facts["journal"])), facts["keep_going"]))
    if "report" in facts:
        _joined.enter_context(_counting(Path(facts["report"])))
    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = _print_trimmed


def _print_trimmed(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Print an uncaught exception's traceback, without devtypes' own frames if devtypes raised it on purpose."""
    if isinstance(error, DevtypesError) or any("devtypes" in note for note in getattr(error, "__notes__", ())):
        entries = []
        while trace is not None:
            if not frames.is_ours(trace.tb_frame):
                entries.append(trace)
            trace = trace.tb_next
        for entry in reversed(entries):
            trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    sys.__excepthook__(kind, error.with_traceback(trace), trace)


@contextmanager
def _counting(folder: Path) -> Iterator[None]:
    current = policy.current
    tally = current.tally = Tally(folder)
    current.careful.add(tally)
    try:
        yield
    finally:
        tally.save()
