"""Turn what a run has recorded into results that point at the project's source files."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from devtypes._core.settings import Settings
from devtypes._core.sources import Source, is_notebook, split_cell_name
from devtypes._diagnostics.display import shown
from devtypes._diagnostics.finding import Finding, Related
from devtypes._diagnostics.identity import merge
from devtypes._diagnostics.journal import Seen
from devtypes._diagnostics.outcome import Outcome
from devtypes._project.copies import Copies
from devtypes._project.discovery import discover
from devtypes._project.layout import TEST_CODE, is_project, is_test_file
from devtypes._project.patterns import Patterns
from devtypes._project.reading import read_source
from devtypes._report.coverage import Coverage
from devtypes._report.results import Engine, Results


def results_of_run(
    engine: Engine,
    seen: Seen,
    settings: Settings,
    roots: Iterable[Path] | None = None,
    is_counted: Callable[[Path], bool] = lambda path: True,
) -> Results:
    """Return the findings and GPU coverage that a run has recorded, located in the project's source files.

    Coverage is that of the files under `roots`, or else of the whole project, for which `is_counted` holds.
    """
    files = _Files(settings)
    on_gpu, on_cpu = (files.lines_by_file(seen.lines[where]) for where in ("gpu", "cpu"))
    ran = {*on_gpu, *on_cpu}
    results = Results(
        engine,
        files.outcomes(seen.findings),
        unfinished=list(dict.fromkeys(seen.unfinished)),
        not_checked=seen.not_checked,
        protected=seen.protected,
        refused=seen.refused,
        calls={call._replace(file=files.source_name(call.file)) for call in seen.calls},
        passages={passage.renamed(files.source_name) for passage in seen.passages},
        ran_on_gpu=bool(on_gpu or seen.findings),
        lines_on_gpu=on_gpu,
        lines_on_cpu=on_cpu,
    )
    found = discover(_project_around(ran, settings) if roots is None else list(roots), settings)
    results.left_out = found.left_out
    candidates = {files.copies.source_of(path) for path in found.files if not is_notebook(path)}
    excluded = Patterns(settings.root, settings.exclude)
    results.coverage = Coverage(settings.stubs)
    for path in sorted(filter(is_counted, candidates | ran)):
        if excluded.cover(path):
            continue
        # A script that `devtypes run` is given is the user's program, even if it holds tests.
        if is_test_file(path, settings.root) and not (engine != "tests" and path in on_gpu):
            results.left_out[path] = TEST_CODE
        else:
            results.coverage.add(path, files.source(path), on_gpu.get(path, set()), on_cpu.get(path, set()))
    return results


def _project_around(ran: Iterable[Path], settings: Settings) -> list[Path]:
    """Return the project's root, or without a project the files beside those that ran."""
    if is_project(settings.root):
        return [settings.root]
    # The working directory may well be a home directory.
    return sorted({file for path in ran if path.is_absolute() for file in path.parent.glob("*.py")})


class _Files:
    """Translates the file names and lines of running code, which may be a notebook's cell or an installed copy."""

    def __init__(self, settings: Settings) -> None:
        self.copies = Copies(settings)
        self._sources: dict[Path, Source] = {}

    def source(self, path: Path) -> Source:
        """Return a file's content. It is empty for code that has no file, or none that can be read now."""
        if path not in self._sources:
            self._sources[path] = read_source(path) or Source("", "utf-8")
        return self._sources[path]

    def source_name(self, file: str) -> str:
        """Return the name of the source file of running code, which may be an installed copy."""
        return os.fspath(self.copies.source_of(Path(file)))

    def locate(self, file: str, line: int) -> tuple[Path, int]:
        """Return the source file, and the line in all of its code, for a place in running code."""
        name, cell = split_cell_name(file)
        path = self.copies.source_of(Path(name))
        if cell is not None:
            source = self.source(path)
            for number in range(1, len(source.lines) + 1):
                if (source.place(number).cell, source.place(number).line) == (cell, line):
                    return path, number
        return path, line

    def lines_by_file(self, lines_by_name: Mapping[str, set[int]]) -> dict[Path, set[int]]:
        """Return the recorded lines by their source files."""
        by_file: dict[Path, set[int]] = defaultdict(set)
        for file, lines in lines_by_name.items():
            for line in lines:
                path, number = self.locate(file, line)
                by_file[path].add(number)
        return dict(by_file)

    def outcomes(self, findings: Iterable[Finding]) -> list[Outcome]:
        """Return the findings by their source files, with one for each cause."""
        by_file: dict[str, list[Finding]] = defaultdict(list)
        for finding in merge(map(self._in_source, findings)):
            by_file[finding.file].append(finding)
        return [Outcome(Path(file), self.source(Path(file)), found) for file, found in by_file.items()]

    def _in_source(self, finding: Finding) -> Finding:
        """Return a run's finding with its places translated from a notebook cell or an installed copy to the source."""
        path, line = self.locate(finding.file, finding.line)
        shift = line - finding.line
        lines = self.source(path).lines
        lines.extend([""] * (finding.end_line + shift - len(lines)))  # The file may be gone, or shorter now.
        related = tuple(self._related_in_source(note, path) for note in finding.related)
        fix = finding.fix
        if fix is not None:
            edits = (replace(edit, line=edit.line + shift, end_line=edit.end_line + shift) for edit in fix.edits)
            fix = replace(fix, edits=tuple(edits))
        # Only the audit tries other fixes, and it edits neither notebooks nor installed copies.
        other_fixes = finding.other_fixes if os.fspath(path) == finding.file else ()
        if (original := self.copies.differing_source(path)) is not None:
            advice = f"this is an installed copy that differs from {shown(original)}; install the project again"
            related, fix = (*related, Related(os.fspath(path), line, advice)), None
        end_line = finding.end_line + shift
        finding = replace(finding, fix=fix, other_fixes=other_fixes)
        return replace(finding, file=os.fspath(path), line=line, end_line=end_line, related=related)

    def _related_in_source(self, note: Related, finding_path: Path) -> Related:
        path, line = self.locate(note.file, note.line)
        if is_notebook(path) and path != finding_path:
            return note  # A report can name the cells of the finding's own notebook only.
        return replace(note, file=os.fspath(path), line=line)
