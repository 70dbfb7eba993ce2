"""Finds the `# devtypes: ignore` comments that silence nothing, or that name a code which does not exist."""

from collections.abc import Iterable, Iterator, Set
from pathlib import Path

from devtypes._core import codes
from devtypes._core.sources import Source
from devtypes._core.values import nearest_hint
from devtypes._diagnostics.finding import Finding, Fix, Note
from devtypes._diagnostics.ignores import Ignore, Ignores
from devtypes._source.edits import Edit


def unknown_codes(path: Path, ignores: Ignores) -> Iterator[Note]:
    """Yield a warning for each code in our ignore comments that does not exist."""
    for ignore in ignores.reach:
        for code in sorted(ignore.codes - codes.CODES.keys()) if ignore.ours else ():
            message = f'the ignore comment names "{code}", which is no code; {nearest_hint(code, codes.CODES)}'
            yield Note(str(path), ignore.line, ignore.start + 1, message)


def unused(
    path: Path, source: Source, ignores: Ignores, findings: Iterable[Finding], open_lines: Set[int]
) -> Iterator[Finding]:
    """Yield a finding for each of our ignore comments that silences nothing.

    `findings` are those of every code. `open_lines` are those that a run, or another file's check, may blame.
    """
    used = {(ignore, finding.code) for finding in findings for ignore in ignores.covering(finding)}
    silencing = {ignore for ignore, _ in used}
    for ignore, lines in ignores.reach.items():
        if not ignore.ours or codes.UNUSED_IGNORE.name in ignore.codes or not open_lines.isdisjoint(lines):
            continue
        idle = {code for code in ignore.codes if (ignore, code) not in used and _is_for_checks(code)}
        if idle == ignore.codes and ignore not in silencing:
            yield _finding(path, ignore, "the ignore comment silences nothing", _removal(source, ignore))
        elif idle:
            yield _finding(path, ignore, f"the ignore comment silences no {' and no '.join(sorted(idle))}", None)


def _is_for_checks(name: str) -> bool:
    """Return whether the static checks find a code wherever a run would.

    They do not for `device-sync`, which they report only in a model or a training loop.
    """
    code = codes.CODES.get(name)
    return code is not None and code.static and code is not codes.SYNC


def _finding(path: Path, ignore: Ignore, message: str, fix: Fix | None) -> Finding:
    place = (ignore.line, ignore.start + 1, ignore.line, ignore.end + 1)
    return Finding(str(path), *place, codes.UNUSED_IGNORE.name, message, fix=fix)


def _removal(source: Source, ignore: Ignore) -> Fix | None:
    """Return the fix that deletes a comment, or None if it goes on to give a reason that its author should see."""
    line = source.lines[ignore.line - 1]
    before, after = line[: ignore.start], line[ignore.end :].lstrip()
    if after and not after.startswith("#"):
        return None
    start = len((before if after else before.rstrip()).encode())
    return Fix((Edit(ignore.line, start, ignore.line, len(line.encode()) - len(after.encode()), ""),), safe=True)
