"""`--fix` and `--diff`. Both repair in memory until nothing is left to repair, so they always agree."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

from devtypes._core.sources import SourceError
from devtypes._diagnostics.formats.places import printable, shown
from devtypes._diagnostics.outcome import Outcome
from devtypes._diagnostics.summary import count
from devtypes._project.fixes import repair
from devtypes._project.patches import patch
from devtypes._project.project import Project

_MAX_PASSES = 8
"""One repair can uncover the next, as when a kept move changes what a later line meets."""


def fix(
    outcomes: list[Outcome],
    project: Project,
    project_with: Callable[[Mapping[Path, bytes]], Project],
    save: Callable[[Path, bytes, bytes], object],
    write: bool,
) -> tuple[list[Outcome], bool]:
    """Give the outcomes for the files as they now are on disk, and whether any file could not be repaired."""
    originals: dict[Path, bytes] = {}
    contents: dict[Path, bytes] = {}
    repaired: Counter[Path] = Counter()
    refused: dict[Path, SourceError] = {}

    def check_again() -> tuple[Project, list[Outcome]]:
        fresh = project_with(dict(contents))
        return fresh, [outcome if outcome.error else fresh.check(outcome.path) for outcome in outcomes]

    current = outcomes
    for _ in range(_MAX_PASSES):
        before = repaired.total()
        for outcome in current:
            path = outcome.path
            if path in refused or not any(finding.fix for finding in outcome.findings):
                continue
            try:
                content = project.reports.content(path)
                contents[path], number = repair(content, outcome.source, outcome.findings)
            except SourceError as error:
                refused[path] = error
                continue
            originals.setdefault(path, content)
            repaired[path] += number
        if repaired.total() == before:
            break
        project, current = check_again()

    if not write:
        text, base = patch({path: (originals[path], contents[path]) for path in contents})
        sys.stdout.buffer.write(text)
        if base != Path.cwd():
            print(f"Apply this patch in {shown(base)}", file=sys.stderr)
    for path in sorted(contents) if write else ():
        try:
            save(path, originals[path], contents[path])
        except SourceError as error:
            refused[path] = error
            del contents[path], repaired[path]
    sys.stdout.flush()
    for path, cause in sorted(refused.items()):
        print(f"{shown(path)}: error: cannot fix: {printable(str(cause))}", file=sys.stderr)
    verb = "Fixed" if write else "Would fix"
    print(f"{verb} {count(repaired.total(), 'finding')} in {count(len(repaired), 'file')}", file=sys.stderr)
    if not write:
        return outcomes, bool(refused)
    return (check_again()[1] if refused else current), bool(refused)
