"""A fault as data. Every engine reports in these terms, and its text is made last."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, order=True)
class Related:
    """A further place that explains a finding."""

    file: str
    line: int
    message: str


@dataclass(frozen=True, slots=True, order=True)
class Edit:
    """A replacement in the finding's file. Lines count from 1; offsets are `ast`'s: UTF-8 bytes from 0."""

    line: int
    offset: int
    end_line: int
    end_offset: int
    text: str


@dataclass(frozen=True, slots=True, order=True)
class Finding:
    """One cause. Lines and columns count from 1, columns in characters; `end_column` is past the end."""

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
    edits: tuple[Edit, ...] = ()
    """The repair, where one is certain."""
    repeats: str = ""
    """Another file whose own report has this cause. A front end that reports on that file drops this finding."""


@dataclass(frozen=True, slots=True, order=True)
class Note:
    """A remark that is no finding."""

    file: str
    line: int
    column: int
    message: str
