"""The levels of `strict()` that are in force, and what happens to a line that goes against them."""

import warnings
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import Literal

from devtypes._core.errors import StrictError, StrictWarning
from devtypes._runtime.state import run
from devtypes._runtime.tracking import frames

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

Level = Literal["allow", "log", "raise"]
Kind = Literal["transfers", "syncs", "frameworks"]
DEFAULTS: dict[Kind, Level] = {"transfers": "log", "syncs": "allow", "frameworks": "raise"}


@dataclass(frozen=True)
class Policy:
    levels: dict[Kind, Level]
    logged: set[tuple[str, int]] = field(default_factory=set)
    """The lines already warned of. Nested contexts share one set."""


policy: ContextVar[Policy | None] = ContextVar("devtypes_policy", default=None)


def chosen(*sources: object) -> dict[Kind, Level]:
    """Each level as the first of `sources` (flags, then settings) gives it, or else its default."""
    return {
        kind: next(filter(None, (getattr(source, kind) for source in sources)), default)
        for kind, default in DEFAULTS.items()
    }


def is_watched(kind: Kind) -> bool:
    current = policy.get()
    return run.tally is not None or (current is not None and current.levels[kind] != "allow")


def offend(
    kind: Kind, event: str, advice: str, size: int = 0, notes: tuple[str, ...] = (), frame: FrameType | None = None
) -> None:
    """Count, log or refuse an event, if the user's own line caused it."""
    if not is_watched(kind):
        return
    frame = frame or frames.author()
    if frame is None or frames.owner_of(frame) is not frames.Owner.USER:
        return
    file, line = frame.f_code.co_filename, frame.f_lineno
    if run.tally is not None and kind != "frameworks":
        run.tally.add(kind, file, line, event, size)
    current = policy.get()
    if current is None or current.levels[kind] == "allow":
        return
    message = f"{frames.shortened(file)}:{line}: {event}; {advice}  [{kind}]"
    if current.levels[kind] == "raise":
        error = StrictError(message)
        for note in notes:
            error.add_note(note)
        raise error
    if (file, line) not in current.logged:
        warnings.warn_explicit(message, StrictWarning, file, line, frame.f_globals.get("__name__"))
        current.logged.add((file, line))
