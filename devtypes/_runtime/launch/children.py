"""Brings a process into the run that it has inherited, once it imports torch."""

import atexit
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from devtypes._runtime import contexts
from devtypes._runtime.base import environment
from devtypes._runtime.base.imports import when_imported
from devtypes._runtime.events import policy
from devtypes._runtime.events.tally import Tally
from devtypes._runtime.launch import supervision

_joined = ExitStack()
"""The contexts that this process inherited. They last as long as it does."""


def start_afresh() -> None:
    """Leave whatever run this process inherited, for a front end that starts its own."""
    _joined.close()
    environment.disinherit()


def begin(**facts: object) -> None:
    """Start a run that lasts as long as this process, which joins it as its children do."""
    start_afresh()
    _joined.enter_context(environment.inheriting(**facts))
    join_when_torch_is_imported()


def join_when_torch_is_imported() -> None:
    atexit.register(_joined.close)  # Left to the interpreter's shutdown, it would find the modules torn down.
    _joined.callback(when_imported("torch", lambda _: _join()))


def _join() -> None:
    from devtypes._runtime import session

    facts = environment.inherited()
    _joined.enter_context(session.watching())
    if "gpus" in facts:
        _joined.enter_context(contexts.simulate(_visible_count(facts["gpus"], facts["visible"])))
    if "levels" in facts:
        _joined.enter_context(contexts.strict(**facts["levels"]))
    if "report" in facts:
        _joined.enter_context(_counting(Path(facts["report"])))
    if "supervisor" in facts and facts["supervisor"][0] != os.getpid():
        supervision.follow(*facts["supervisor"])


@contextmanager
def _counting(folder: Path) -> Iterator[None]:
    current = policy.current
    tally = current.tally = Tally(folder)
    current.careful.add(tally)
    try:
        yield
    finally:
        tally.save()


def _visible_count(count: int, parents_choice: str | None) -> int:
    """How many GPUs are left if the program has narrowed CUDA_VISIBLE_DEVICES since the run began."""
    choice = os.environ.get("CUDA_VISIBLE_DEVICES")
    if choice is None or choice == parents_choice:
        return count
    return min(count, sum(entry.strip().isdecimal() or entry.startswith("GPU-") for entry in choice.split(",")))
