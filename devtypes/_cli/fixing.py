"""`--fix` and `--diff`. Both make the same repairs in memory first, so they always agree."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from devtypes._core.sources import SourceError
from devtypes._diagnostics.display import count, printable, shown
from devtypes._diagnostics.formats.places import label
from devtypes._diagnostics.outcome import Outcome
from devtypes._project.patches import patch
from devtypes._project.project import Project
from devtypes._project.repairing import Repairs


def fix(
    outcomes: list[Outcome],
    project: Project,
    project_with: Callable[[Mapping[Path, bytes]], Project],
    save: Callable[[Path, bytes, bytes], object],
    write: bool,
    unsafe: bool,
) -> tuple[list[Outcome], bool]:
    """Give the outcomes for the files as they now are on disk, and whether any file could not be repaired."""
    repairs = Repairs(outcomes, project, project_with, unsafe)
    repairs.make()
    contents, refused, after = dict(repairs.contents), repairs.refused, repairs.outcomes
    if write:
        for path in sorted(contents):
            try:
                save(path, repairs.originals[path], contents[path])
            except SourceError as error:
                refused[path] = error
                del contents[path]
        after = after if contents == repairs.contents else repairs.check(contents)
    else:
        text, base = patch({path: (repairs.originals[path], contents[path]) for path in contents})
        sys.stdout.buffer.write(text)
        if base != Path.cwd():
            print(f"Apply this patch in {shown(base)}", file=sys.stderr)
    sys.stdout.flush()
    by_path = {outcome.path: outcome for outcome in outcomes}
    for (path, line, _), reason in sorted(repairs.undone.items()):
        print(f"{label(by_path[path], str(path), line)}: note: not fixed: {reason}", file=sys.stderr)
    for path, cause in sorted(refused.items()):
        print(f"{shown(path)}: error: cannot fix: {printable(str(cause))}", file=sys.stderr)
    gone = sum(len(each.findings) for each in outcomes) - sum(len(each.findings) for each in after)
    verb = "Fixed" if write else "Would fix"
    print(f"{verb} {count(gone, 'finding')} in {count(len(contents), 'file')}", file=sys.stderr)
    return after if write else outcomes, bool(refused)
