"""What a rule makes of a diagnosis."""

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
    """One way to fix a finding. It is no way at all if it has no edits."""

    source: ParsedFile
    edits: Edits
    is_safe: bool = False
    """Whether the edits change no run that works, and give a run that failed the values that it has on the CPU."""
    changes_checkpoint: bool = False
    """Whether the edits add to what a module saves."""


class Ruling(NamedTuple):
    """The words and the fixes for one diagnosis."""

    message: str
    remarks: Sequence[Remark] = ()
    advice: str = ""
    repairs: Sequence[Repair] = ()
    """The best comes first."""
