"""Defines `Finding`, the data in which every engine reports a device bug. Its text is made last."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from devtypes._source.edits import Edit
from devtypes._source.sites import Site

Confidence = Literal["possible", "likely", "certain", "seen"]
"""How sure a finding is, from least to most.

`possible` rests on a weak guess, or a guess excuses a failure that was seen; it never fails a command. `likely` rests
on a guess that is usually right. `certain` follows from the code with no guess. `seen` failed in a run.
"""


@dataclass(frozen=True, slots=True, order=True)
class Related:
    """A note on a finding: a file, a line, and a message that helps to explain it."""

    file: str
    line: int
    message: str


@dataclass(frozen=True, slots=True)
class Cause:
    """The lines to change, where they are in another file than the finding."""

    file: str
    line: int
    end_line: int


class Span(NamedTuple):
    """The file and the extent of one expression."""

    file: str
    line: int
    column: int
    end_line: int
    end_column: int

    @classmethod
    def of(cls, site: Site) -> Self:
        """Return the extent of a place in the source."""
        return cls(site.path, *site.span())


class Passage(NamedTuple):
    """The way of a CPU tensor from the expression that makes it to a use on a GPU.

    A static finding claims that it fails. A run records those that do not.
    """

    origin: Span
    use: Span

    @classmethod
    def from_json(cls, spans: Sequence[Sequence[Any]]) -> Self:
        """Return a passage that has been written as JSON."""
        return cls(*(Span(*span) for span in spans))

    def renamed(self, rename: Callable[[str], str]) -> Self:
        """Return this passage with both of its paths passed through `rename`."""
        return type(self)(*(span._replace(file=rename(span.file)) for span in self))


@dataclass(frozen=True, slots=True)
class Fix:
    """The edits that remove a finding's cause."""

    edits: tuple[Edit, ...]
    safe: bool
    """Whether they cannot change what a working program computes."""
    changes_checkpoint: bool = False
    """Whether they add to what a module saves, so that its old checkpoints may no longer load."""
    file: str = ""
    """The file that they edit, if that is not the finding's."""

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Return the fix that `dataclasses.asdict` has turned into these fields."""
        return cls(**{**fields, "edits": tuple(Edit(**edit) for edit in fields["edits"])})


@dataclass(frozen=True, slots=True, order=True)
class Finding:
    """One reported device bug: its place in the source, error code, message, notes, confidence and fix.

    Lines and columns count from 1, columns in characters. `end_column` is past the end.
    """

    file: str
    line: int
    column: int
    end_line: int
    end_column: int
    code: str
    message: str
    related: tuple[Related, ...] = ()
    scope: str = ""
    """The qualified name of the enclosing function or class."""
    fix: Fix | None = field(default=None, compare=False)
    repeats: str = ""
    """Another file whose own report has this cause. A front end that reports on that file drops this finding."""
    confidence: Confidence = "certain"
    cause: Cause | None = field(default=None, compare=False)
    guesses: tuple[str, ...] = ()
    """The ids of the guesses that it rests on."""
    engines: tuple[str, ...] = field(default=(), compare=False)
    """The engines that found it, out of `check`, `tests`, `probe` and `run`. The report fills this in."""
    scenario: str | None = field(default=None, compare=False)
    """The scenario in which it was seen."""
    reproduce: str | None = field(default=None, compare=False)
    """For a finding that was seen, one shell command that shows it again."""
    other_fixes: tuple[Fix, ...] = field(default=(), compare=False)
    """The fixes that the audit tries if `fix` fails, the best first."""
    passages: tuple[Passage, ...] = field(default=(), compare=False)
    """All that runs have to get through to clear a static finding. It is empty if no run can clear it."""

    @property
    def places(self) -> set[tuple[str, int]]:
        """The file and the line of the finding itself, and of each of its notes."""
        return {(self.file, self.line), *((note.file, note.line) for note in self.related)}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Return the finding that `dataclasses.asdict` has turned into these fields."""
        related = tuple(Related(**note) for note in fields["related"])
        fix = fields["fix"] and Fix.from_dict(fields["fix"])
        other_fixes = tuple(map(Fix.from_dict, fields.get("other_fixes", ())))
        cause = fields.get("cause") and Cause(**fields["cause"])
        names = {key: tuple(fields[key]) for key in ("guesses", "engines")}
        passages = tuple(map(Passage.from_json, fields.get("passages", ())))
        parts = {"related": related, "fix": fix, "other_fixes": other_fixes, "cause": cause, "passages": passages}
        return cls(**{**fields, **names, **parts})


@dataclass(frozen=True, slots=True, order=True)
class Note:
    """A remark about a line, which is no finding."""

    file: str
    line: int
    column: int
    message: str
