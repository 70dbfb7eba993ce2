"""Holds the allow, log or raise settings of `strict()`, and applies them to transfers, syncs and foreign arrays."""

from collections.abc import Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import Literal

from devtypes._core import codes
from devtypes._core.errors import StrictError, StrictWarning
from devtypes._diagnostics.emit import emit
from devtypes._diagnostics.finding import Finding
from devtypes._rules.diagnoses import Refused
from devtypes._rules.findings import finding_for
from devtypes._runtime.events import policy
from devtypes._runtime.tracking import frames
from devtypes._source.instructions import site_at

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

Level = Literal["allow", "log", "raise"]
StrictKind = Literal["transfers", "syncs", "frameworks"]
DEFAULTS: dict[StrictKind, Level] = {"transfers": "log", "syncs": "allow", "frameworks": "raise"}
_CODES = {"transfers": codes.TRANSFER, "syncs": codes.SYNC, "frameworks": codes.FRAMEWORK_MISMATCH}


@dataclass(frozen=True)
class Strictness:
    """Says whether a `strict()` block's transfers, syncs and foreign arrays are allowed, logged or raised."""

    levels: dict[StrictKind, Level]
    logged: set[tuple[str, int]] = field(default_factory=set)
    """The lines already warned of. Nested contexts share one set."""


strictness: ContextVar[Strictness | None] = ContextVar("devtypes_strictness", default=None)


def chosen(*sources: object) -> dict[StrictKind, Level]:
    """Return "allow", "log" or "raise" for each strict-mode check, from the first source that sets it, or its default.

    `sources` are the command's flags, then the settings.
    """
    return {
        kind: next(filter(None, (getattr(source, kind) for source in sources)), default)
        for kind, default in DEFAULTS.items()
    }


def is_watched(kind: StrictKind) -> bool:
    """Return whether events of this kind are being counted, logged or refused."""
    current = strictness.get()
    return policy.current.tally is not None or (current is not None and current.levels[kind] != "allow")


def report(
    kind: StrictKind,
    event: str,
    advice: str,
    size: int = 0,
    notes: tuple[str, ...] = (),
    frame: FrameType | None = None,
) -> None:
    """Count, warn of or raise for a hidden transfer, a sync or a foreign array, if the user's own line caused it."""
    if not is_watched(kind):
        return
    frame = frame or frames.author()
    if frame is None or frames.owner_of(frame) is not frames.Owner.USER:
        return
    file, line = frame.f_code.co_filename, frame.f_lineno
    if policy.current.tally is not None and kind != "frameworks":
        policy.current.tally.add(kind, file, line, event, size)
    current = strictness.get()
    if current is None or current.levels[kind] == "allow":
        return
    is_logged = current.levels[kind] == "log"
    if not (is_logged and (file, line) in current.logged):
        emit(StrictEvent(kind, is_logged, (frame.f_code, frame.f_lasti), event, advice, notes))
        if is_logged:
            current.logged.add((file, line))


@dataclass(frozen=True)
class StrictEvent:
    """A transfer, a sync or a mix of frameworks that `strict()` logs or refuses."""

    kind: StrictKind
    is_logged: bool
    line: frames.Line
    event: str
    advice: str
    notes: tuple[str, ...]
    can_go_on = True

    @property
    def key(self) -> Hashable:
        """Return a value that is equal for events that would give the same finding."""
        return self.kind, self.line

    def exception(self) -> Exception:
        """Return the warning or the error that the program is to see."""
        text = f"{frames.name_of(self.line)}: {self.event}; {self.advice}  [{self.kind}]"
        if self.is_logged:
            return StrictWarning(text)
        error: Exception = StrictError(text)
        for note in self.notes:
            error.add_note(note)
        return error

    def finding(self) -> Finding:
        """Return the event as a finding at its line."""
        site, code = site_at(self.line), _CODES[self.kind]
        return finding_for(Refused(site=site, code=code, reason=self.event, operator_advice=self.advice), "seen")
