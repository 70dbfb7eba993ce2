"""The types that hold a finding's message, notes, advice and fixes while it is being worded."""

from collections.abc import Sequence
from typing import NamedTuple

from devtypes._source.edits import Edits
from devtypes._source.parsed import ParsedFile
from devtypes._source.sites import Site


class Remark(NamedTuple):
    """A sentence about one line, which explains a finding."""

    site: Site
    message: str


class Repair(NamedTuple):
    """One way to fix a finding: edits to one file, and whether they are safe. With no edits, it is not offered."""

    source: ParsedFile
    edits: Edits
    is_safe: bool = False
    """Whether the edits change no run that works, and give a run that failed the values that it has on the CPU."""
    changes_checkpoint: bool = False
    """Whether the edits add to what a module saves."""


class Ruling(NamedTuple):
    """The message, notes, advice and candidate fixes for one diagnosed bug."""

    message: str
    remarks: Sequence[Remark] = ()
    advice: str = ""
    repairs: Sequence[Repair] = ()
    """The best comes first."""
