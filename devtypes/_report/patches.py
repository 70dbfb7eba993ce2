"""Write fixes as a patch for `git apply` or `patch -p1`."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path

_NEARBY = [(skipped, total - skipped) for total in range(16) for skipped in range(total + 1)]
"""How many old and new lines to pass over in search of the next common one, the fewest first."""


def patch(changes: Mapping[Path, tuple[bytes, bytes]]) -> tuple[bytes, Path]:
    """Return the patch from each file's old content to its new, and the directory in which it applies.

    git refuses a name that passes through a link or through "..". So the names are the files' real ones, from the
    working directory if all lie within it, and else from their repository or the directory that holds them all.
    """
    real = {Path(os.path.realpath(path)): contents for path, contents in changes.items()}
    base = Path.cwd()
    if not all(path.is_relative_to(base) for path in real):
        base = Path(os.path.commonpath([path.parent for path in real]))
        base = next((above for above in (base, *base.parents) if os.path.exists(above / ".git")), base)
    return b"".join(_diff(path.relative_to(base).as_posix(), *real[path]) for path in sorted(real)), base


class _Matcher(difflib.SequenceMatcher[str]):
    """Matches lines in linear time, for small edits that keep their order. difflib's own search is quadratic."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        old, new, blocks = self._old, self._new, list[difflib.Match]()
        i = j = 0
        while i < len(old) and j < len(new):
            for skipped, added in _NEARBY:
                if i + skipped < len(old) and j + added < len(new) and _is_context(old[i + skipped], new[j + added]):
                    i, j = i + skipped, j + added
                    is_next = blocks and (blocks[-1].a + blocks[-1].size, blocks[-1].b + blocks[-1].size) == (i, j)
                    start = blocks.pop() if is_next else difflib.Match(i, j, 0)
                    blocks.append(start._replace(size=start.size + 1))
                    break
            i, j = i + 1, j + 1
        return [*blocks, difflib.Match(len(old), len(new), 0)]


def _is_context(old: str, new: str) -> bool:
    """Return whether a line may be shown as unchanged.

    After a space, a line that starts with "::" would be a command to a GitHub runner. After "-" or "+" it is none.
    """
    return old == new and not old.lstrip().startswith("::")


def _diff(name: str, old: bytes, new: bytes) -> bytes:
    before, after, lines = _lines(old), _lines(new), []
    for hunk in _Matcher(before, after).get_grouped_opcodes():
        spans = ((hunk[0][1], hunk[-1][2]), (hunk[0][3], hunk[-1][4]))
        lines.append("@@ -{} +{} @@\n".format(*(f"{start + (end > start)},{end - start}" for start, end in spans)))
        for kind, first, last, new_first, new_last in hunk:
            lines += [(" " if kind == "equal" else "-") + line for line in before[first:last]]
            lines += ["+" + line for line in after[new_first:new_last] if kind != "equal"]
    text = "".join(line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines)
    sides = (_quoted(side + os.fsencode(name)) for side in (b"a/", b"b/"))
    return b"--- %s\n+++ %s\n%s" % (*sides, text.encode("latin-1")) if text else b""


def _lines(data: bytes) -> list[str]:
    """Split bytes into lines as a patch does, for which a lone carriage return ends no line."""
    *whole, rest = data.decode("latin-1").split("\n")
    return [line + "\n" for line in whole] + ([rest] if rest else [])


def _quoted(name: bytes) -> bytes:
    """Quote a file name as git does."""
    escaped = b"".join(b"\\%03o" % byte if byte < 32 or byte in b'"\\#' else bytes([byte]) for byte in name)
    return name if escaped == name and b" " not in name else b'"' + escaped + b'"'
