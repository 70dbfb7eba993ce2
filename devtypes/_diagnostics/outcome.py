"""Defines `Outcome`: one file's findings, sorted by whether the project has silenced them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from devtypes._core.codes import CODES
from devtypes._core.options import CONFIDENCES
from devtypes._core.settings import Settings
from devtypes._core.sources import Source, SourceError
from devtypes._diagnostics.baseline import Baseline
from devtypes._diagnostics.finding import Finding, Note
from devtypes._diagnostics.ignores import Ignore, Ignores

ContractStatus = Literal["proved", "guessed", "unchecked", "broken"]
"""How far the static checks got with a function's contract."""


@dataclass
class Outcome:
    """The result of checking or running one file: its findings, shown or silenced, and what could not be checked."""

    path: Path
    source: Source = field(default_factory=lambda: Source("", "utf-8"))
    """The file's content. It is empty where there is nothing to show, to save reading and keeping every file."""
    findings: list[Finding] = field(default_factory=list)
    """The findings to show. Until `sifted` has sorted them, these are all of them."""
    ignored: dict[Finding, list[Ignore]] = field(default_factory=dict)
    """The findings that comments silence, each with those comments."""
    accepted: list[Finding] = field(default_factory=list)
    """The findings that are in the baseline."""
    doubtful: list[Finding] = field(default_factory=list)
    """The findings that are less sure than `min-confidence` asks for."""
    revealed: Sequence[Note] = ()
    """The answers to `reveal_device`."""
    gaps: Sequence[Note] = ()
    """The functions that were not checked to their end, each with a message that says why."""
    warnings: Sequence[Note] = ()
    operations: tuple[int, int] = (0, 0)
    """How many operations combine arrays, and in how many of them every device was known."""
    contracts: Sequence[ContractStatus] = ()
    """The status of each function that has a contract."""
    error: SourceError | None = None
    """Why the file was not checked at all."""

    @property
    def failing(self) -> list[Finding]:
        """The shown findings that make a command fail, which are all but the `possible` ones."""
        return [finding for finding in self.findings if finding.confidence != "possible"]

    def sifted(self, baseline: Baseline | None, min_confidence: str) -> "Outcome":
        """Return a copy in which findings that are ignored, in the baseline or below `min_confidence` are set apart."""
        if not self.findings:
            return self
        findings = sorted(self.findings)
        ignores = Ignores.concerning(self.source.text, findings)
        ignored = {finding: comments for finding in findings if (comments := ignores.covering(finding))}
        findings = [finding for finding in findings if finding not in ignored]
        accepted = dict.fromkeys([] if baseline is None else baseline.accepted(self.path, findings, self.source))
        findings = [finding for finding in findings if finding not in accepted]
        sure_enough = CONFIDENCES[CONFIDENCES.index(min_confidence) :]
        return replace(
            self,
            findings=[finding for finding in findings if finding.confidence in sure_enough],
            ignored=ignored,
            accepted=list(accepted),
            doubtful=[finding for finding in findings if finding.confidence not in sure_enough],
        )

    def accept_all(self) -> None:
        """Move the findings that an update of the baseline has recorded to `accepted`."""
        recorded = [finding for finding in self.doubtful if finding.confidence != "possible"]
        self.accepted = sorted([*self.accepted, *self.findings, *recorded])
        self.findings = []
        self.doubtful = [finding for finding in self.doubtful if finding.confidence == "possible"]


def enabled_codes(settings: Settings) -> frozenset[str]:
    """Return the codes that the static checks report. As in mypy, enabling a code overrides disabling it."""
    defaults = {name for name, code in CODES.items() if code.default}
    return frozenset(defaults.difference(settings.disable).union(settings.enable))
