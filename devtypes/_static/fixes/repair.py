"""The edits that a candidate offers."""

from typing import NamedTuple

from devtypes._diagnostics.finding import Fix
from devtypes._source.edits import Edits


class Repair(NamedTuple):
    edits: Edits = ()
    safe: bool = False
    at_use: Edits = ()

    def fix(self, must_stay: bool) -> Fix | None:
        if self.edits and not must_stay:
            return Fix(self.edits, self.safe)
        return Fix(self.at_use, safe=False) if self.at_use else None
