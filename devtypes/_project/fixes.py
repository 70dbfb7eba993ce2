"""Apply findings' edits to a file's bytes, changing nothing else."""

import bisect
from collections.abc import Iterable
from pathlib import Path

from devtypes._core.atomic import write_atomically
from devtypes._core.sources import Source, SourceError, decode_python, parse, read_bytes
from devtypes._diagnostics.finding import Finding
from devtypes._project.notebooks import Notebook
from devtypes._source.edits import Edit

_Splice = tuple[int, int, str]


class BrokenRepairError(SourceError):
    """The edits would leave code that does not parse."""


def repair(data: bytes, source: Source, findings: Iterable[Finding]) -> tuple[bytes, int]:
    """Return a file's content with the findings' fixes made, and how many were made.

    A fix that overlaps an earlier one is left for a later pass.
    """
    chosen: list[_Splice] = []  # In order.
    repaired = 0
    for finding in findings:
        splices = {_splice(source, edit) for edit in finding.fix.edits} if finding.fix else set()
        places = {new: bisect.bisect(chosen, new) for new in splices}
        near = {new: chosen[max(at - 1, 0) : at + 1] for new, at in places.items()}
        fresh = [new for new in splices if new not in near[new]]
        if splices and not any(_collide(new, old) for new in fresh for old in near[new]):
            for new in fresh:
                bisect.insort(chosen, new)
            repaired += 1
    pieces, done = [], 0
    for start, end, text in chosen:
        pieces += [source.saved[done:start], text]
        done = end
    try:
        if source.saved.encode(source.encoding) != data:
            raise SourceError(f"saving it as {source.encoding} would change other bytes")
        result = "".join([*pieces, source.saved[done:]]).encode(source.encoding)
    except UnicodeError:
        raise SourceError(f"the fix cannot be written in {source.encoding}") from None
    try:
        parse((Notebook(result) if isinstance(source, Notebook) else decode_python(result)).text)
    except SourceError as error:
        raise BrokenRepairError(f"a fault in devtypes: the fix would break it ({error})") from None
    return result, repaired


def save(path: Path, old: bytes, new: bytes) -> None:
    """Replace a file's content, unless it is no longer `old`. Raise SourceError if that fails."""
    if read_bytes(path) != old:
        raise SourceError("it was changed while it was being checked")
    try:
        write_atomically(path, new)
    except OSError as error:
        raise SourceError(error.strerror or str(error)) from None


def _splice(source: Source, edit: Edit) -> _Splice:
    return *source.span(edit.line, edit.offset, edit.end_line, edit.end_offset), source.escape(edit.text)


def _collide(first: _Splice, second: _Splice) -> bool:
    """Return whether two edits overlap or touch. If they touch, their order would be a guess."""
    return first[0] <= second[1] and second[0] <= first[1]
