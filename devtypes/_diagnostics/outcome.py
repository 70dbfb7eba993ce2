"""What is to be said of one file: its findings, less those that the project has silenced."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from devtypes._core.codes import CODES
from devtypes._core.settings import CONFIDENCES, Settings
from devtypes._core.sources import Source, SourceError
from devtypes._diagnostics.baseline import Baseline
from devtypes._diagnostics.finding import Finding, Note
from devtypes._diagnostics.ignores import Ignore, Ignores


@dataclass
class Outcome:
    """What a front end shows of one file."""

    path: Path
    source: Source = field(default_factory=lambda: Source("", "utf-8"))
    """Empty where there is nothing to show, to save reading and keeping every file."""
    findings: list[Finding] = field(default_factory=list)
    ignored: dict[Finding, list[Ignore]] = field(default_factory=dict)
    accepted: list[Finding] = field(default_factory=list)
    """Those in the baseline."""
    doubtful: list[Finding] = field(default_factory=list)
    """Those below the least confidence that is asked for."""
    revealed: Sequence[Note] = ()
    gaps: Sequence[Note] = ()
    """The functions that were not checked to their end, each with a message that says why."""
    warnings: Sequence[Note] = ()
    operations: tuple[int, int] = (0, 0)
    """How many operations combine arrays, and in how many of them every device was known."""
    error: SourceError | None = None
    """Why the file was not checked at all."""

    @property
    def failing(self) -> list[Finding]:
        """The shown findings that make a command fail: all but the `possible` ones."""
        return [finding for finding in self.findings if finding.confidence != "possible"]

    def sift(self, findings: Iterable[Finding], baseline: Baseline | None, min_confidence: str = "likely") -> None:
        """Sort the file's findings into the ignored, the accepted, and those to show. `source` must be set."""
        findings = sorted(findings)
        ignores = Ignores.concerning(self.source.text, findings)
        self.ignored = {finding: comments for finding in findings if (comments := ignores.covering(finding))}
        findings = [finding for finding in findings if finding not in self.ignored]
        if baseline is not None:
            self.accepted = baseline.accepted(self.path, findings, self.source)
        accepted = set(self.accepted)
        findings = [finding for finding in findings if finding not in accepted]
        sure_enough = CONFIDENCES[CONFIDENCES.index(min_confidence) :]
        self.findings = [finding for finding in findings if finding.confidence in sure_enough]
        self.doubtful = [finding for finding in findings if finding.confidence not in sure_enough]


def enabled_codes(settings: Settings) -> frozenset[str]:
    """As in mypy, enabling a code overrides disabling it."""
    defaults = {name for name, code in CODES.items() if code.default}
    return frozenset(defaults.difference(settings.disable).union(settings.enable))
