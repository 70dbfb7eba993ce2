"""Reports what a run has seen, through the same ignores, baseline, fixes and formats as a check."""

import importlib
import io
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from devtypes._core.codes import CODES
from devtypes._core.errors import DevtypesError
from devtypes._core.settings import Settings
from devtypes._core.sources import Source, SourceError, decode_python, is_notebook, read_bytes, split_cell_name
from devtypes._diagnostics.baseline import Baseline, BaselineError, entry_for
from devtypes._diagnostics.display import count, shown
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.formats import text
from devtypes._diagnostics.journal import Seen
from devtypes._diagnostics.outcome import Outcome
from devtypes._ops import RuleBook
from devtypes._project import fixes
from devtypes._project.coverage import Coverage
from devtypes._project.discovery import discover
from devtypes._project.patterns import Patterns

_CODE_SUFFIXES = (".py", ".pyw", ".ipynb", ".sh")
_PROJECT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")


@dataclass(frozen=True)
class ReportOptions:
    """What a front end's flags ask of the report, beyond the settings."""

    format: str | None = None
    output: Path | None = None
    baseline: Path | None = None
    update_baseline: bool = False
    fix: bool = False
    unsafe_fixes: bool = False


@dataclass(frozen=True)
class Conclusion:
    findings: int
    for_people: str
    for_programs: str
    """The findings in the format that was asked for, unless that is text or has gone to a file."""
    has_failed: bool
    """Whether something that was asked for could not be written."""


class RunReport:
    """Make it before the run, so that whatever would lose the findings is refused first."""

    def __init__(self, settings: Settings, asked: ReportOptions) -> None:
        self._settings, self._options = settings, asked
        self._started = time.time()
        self._format = asked.format or "text"
        self._baseline = _open_baseline(asked.baseline or settings.baseline, asked)
        self._records = self._baseline is not None and (asked.update_baseline or not self._baseline.path.exists())
        self._problems: list[str] = []
        if asked.output is not None:
            if asked.output.suffix.lower() in _CODE_SUFFIXES:
                raise DevtypesError(f"the findings would overwrite {shown(asked.output)}, which is named as code is")
            try:
                asked.output.open("a").close()
            except OSError as error:
                raise DevtypesError(f"cannot write {shown(asked.output)}: {error.strerror}") from None

    def conclude(self, seen: Seen, color: bool, suggest: str = "--fix") -> Conclusion:
        """`suggest` is the front end's flag for fixes."""
        outcomes = self._outcomes(seen.findings)
        remarks = [*self._record(outcomes), *self._fix(outcomes)]
        document = io.StringIO()
        if self._format == "text":
            text.write(outcomes, document, color=False)
        else:
            importlib.import_module(f"devtypes._diagnostics.formats.{self._format}").write(outcomes, document)
        for_programs = "" if self._format == "text" else document.getvalue()
        if (output := self._options.output) is not None:
            try:
                output.write_text(document.getvalue(), "utf-8", "backslashreplace")
                for_programs = ""
            except OSError as error:
                self._problems.append(f"devtypes: cannot write {shown(output)}: {error.strerror}")
        page = io.StringIO()
        if not for_programs:
            text.write(outcomes, page, color)
        findings = [finding for outcome in outcomes for finding in outcome.failing]
        lines = [*page.getvalue().splitlines(), *remarks, *self._problems, *self._summary(outcomes, suggest)]
        return Conclusion(len(findings), "".join(f"{line}\n" for line in lines), for_programs, bool(self._problems))

    def coverage(self, seen: Seen, roots: Iterable[Path] | None, is_counted: Callable[[Path], bool]) -> Coverage:
        """Of the files under `roots`, or else of the project that holds the files which ran."""
        ran = {Path(split_cell_name(file)[0]) for files in seen.lines.values() for file in files}
        if roots is None:
            # With no sign of a project, the working directory may well be a home directory.
            beside = {file for each in ran if each.is_absolute() for file in each.parent.glob("*.py")}
            roots = [self._settings.root] if is_project(self._settings.root) else sorted(beside)
        found = (each for each in discover(list(roots), self._settings).files if not is_notebook(each))
        coverage = Coverage(RuleBook(self._settings.stubs))
        for path in sorted(filter(is_counted, {*found, *ran})):
            source = _source(path)
            coverage.add(path, source, *(_lines_of(path, source, seen.lines[where]) for where in ("gpu", "cpu")))
        return coverage

    def _outcomes(self, findings: Iterable[Finding]) -> list[Outcome]:
        settings, by_file = self._settings, dict[str, list[Finding]]()
        # A run meets a code that is off by default only if it was asked to look for it.
        codes = set(CODES).difference(settings.disable).union(settings.enable)
        excluded = Patterns(settings.root, settings.exclude)
        for finding in findings:
            if finding.code in codes:
                by_file.setdefault(split_cell_name(finding.file)[0], []).append(finding)
        outcomes = []
        for file, found in sorted(by_file.items()):
            if not excluded.verdict(path := Path(file)):
                outcome = Outcome(path, _source(path))
                outcome.sift(
                    [_in_source(each, outcome.source) for each in found], self._baseline, settings.min_confidence
                )
                outcomes.append(outcome)
        return outcomes

    def _record(self, outcomes: list[Outcome]) -> list[str]:
        """A run sees only part of a project, so it adds to a baseline and takes nothing out."""
        if self._baseline is None or not self._records:
            return []
        new = {each.path: [entry_for(finding, each.source) for finding in each.findings] for each in outcomes}
        try:
            self._baseline.update(new, codes=())
        except BaselineError as error:
            self._problems.append(f"devtypes: {error}")
            return []
        for outcome in outcomes:
            outcome.findings, outcome.accepted = [], [*outcome.accepted, *outcome.findings]
        return [f"Recorded {count(sum(map(len, new.values())), 'finding')} in {shown(self._baseline.path)}"]

    def _fix(self, outcomes: list[Outcome]) -> list[str]:
        if not self._options.fix:
            return []
        repaired, unsafe = 0, self._options.unsafe_fixes or self._settings.unsafe_fixes
        for outcome in outcomes:
            chosen = [each for each in outcome.findings if each.fix and (each.fix.safe or unsafe)]
            try:
                if chosen and outcome.path.stat().st_mtime > self._started:
                    raise SourceError("it was changed during the run")
                if chosen:
                    old = read_bytes(outcome.path)
                    new, number = fixes.repair(old, outcome.source, chosen)
                    fixes.save(outcome.path, old, new)
                    repaired += number
            except (SourceError, OSError) as error:
                self._problems.append(f"{shown(outcome.path)}: error: cannot fix: {error}")
        return [f"Fixed {count(repaired, 'finding')}; run again to check the result"]

    def _summary(self, outcomes: list[Outcome], flag: str) -> list[str]:
        findings = [finding for outcome in outcomes for finding in outcome.findings]
        files = count(sum(bool(outcome.findings) for outcome in outcomes), "file")
        accepted = sum(len(outcome.accepted) for outcome in outcomes)
        lines = [f"Found {count(len(findings), 'device error')} in {files}"] * bool(findings)
        lines += [f"{count(accepted, 'finding')} in the baseline"] * bool(accepted)
        if hidden := sum(len(outcome.doubtful) for outcome in outcomes):
            lines.append(f"{count(hidden, 'finding')} below the least confidence")
        safety = [finding.fix.safe for finding in findings if finding.fix and not self._options.fix]
        lines += [f"{safety.count(True)} can be repaired with {flag}"] * (True in safety)
        unsafe = f"{flag} {flag.removesuffix('fix')}unsafe-fixes"
        return lines + [f"{safety.count(False)} can be repaired with {unsafe}"] * (False in safety)


def is_project(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in _PROJECT_MARKS)


def _open_baseline(path: Path | None, asked: ReportOptions) -> Baseline | None:
    if path is None:
        if asked.update_baseline:
            raise BaselineError('updating the baseline needs a file for it, or the setting "baseline"')
        return None
    if os.path.lexists(path) or not (asked.baseline or asked.update_baseline):
        return Baseline.read(path)
    if not os.access(path.parent, os.W_OK):
        raise BaselineError(f"{path}: cannot write the baseline: its directory is missing or read-only")
    return Baseline(path)


def _source(path: Path) -> Source:
    """Empty for code that has no file, or none that can be read now."""
    try:
        if is_notebook(path):
            from devtypes._project.notebooks import Notebook

            return Notebook(read_bytes(path))
        return decode_python(read_bytes(path))
    except SourceError:
        return Source("", "utf-8")


def _joined_line(source: Source, cell: int | None, line: int) -> int:
    """A line of a notebook's cell, as a line of all its code."""
    if cell is None:
        return line
    numbers = range(1, len(source.lines) + 1)
    return next((n for n in numbers if (source.place(n).cell, source.place(n).line) == (cell, line)), line)


def _lines_of(path: Path, source: Source, by_file: dict[str, set[int]]) -> set[int]:
    if not is_notebook(path):
        return by_file.get(str(path), set())
    cells = {
        cell: lines for file, lines in by_file.items() for name, cell in [split_cell_name(file)] if name == str(path)
    }
    return {_joined_line(source, cell, line) for cell, lines in cells.items() for line in lines}


def _in_source(finding: Finding, source: Source) -> Finding:
    file, cell = split_cell_name(finding.file)
    shift = _joined_line(source, cell, finding.line) - finding.line
    source.lines.extend([""] * (finding.end_line + shift - len(source.lines)))  # For a file that is gone.
    related = tuple(
        replace(each, file=file, line=_joined_line(source, number, each.line)) if name == file else each
        for each in finding.related
        for name, number in [split_cell_name(each.file)]
    )
    fix = finding.fix and replace(
        finding.fix,
        edits=tuple(replace(e, line=e.line + shift, end_line=e.end_line + shift) for e in finding.fix.edits),
    )
    return replace(
        finding, file=file, line=finding.line + shift, end_line=finding.end_line + shift, related=related, fix=fix
    )
