"""Decide when two findings are the same one. Merging, fixing, baselines and SARIF all ask here.

A finding is identified by its file, its kind of fault and its place. Within one version of the file the place is a
line (`cause_of`). Across versions it is the enclosing function and the reported expression (`identity_of`).
"""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from devtypes._core import codes
from devtypes._core.options import CONFIDENCES
from devtypes._core.sources import Source
from devtypes._diagnostics import excerpts
from devtypes._diagnostics.finding import Finding, Fix

_PLACEMENT_CODES = {
    code.name for code in (codes.MISMATCH, codes.HARDCODED, codes.UNREGISTERED, codes.DISCARDED_MOVE, codes.RESULT)
}


class CauseKey(NamedTuple):
    """The file, line and kind of fault that identify a finding while no lines move. No fix adds or removes a line."""

    file: str
    line: int
    kind: str


class Identity(NamedTuple):
    """The error code, function and source text that identify a finding in its file after lines have moved."""

    code: str
    scope: str
    source: str

    def fingerprint(self) -> str:
        """Return a short hash that stays the same when the code is formatted."""
        words = "\0".join((self.code, self.scope, excerpts.canonical(self.source)))
        return hashlib.sha256(words.encode(errors="replace")).hexdigest()[:16]


def kind_of(code: str) -> str:
    """Return a code's kind of fault. The codes for a tensor that is left on the wrong device are one kind."""
    return codes.MISMATCH.name if code in _PLACEMENT_CODES else code


def cause_of(finding: Finding) -> CauseKey:
    """Return a finding's file, line and kind of fault. Findings for which these are equal are reported as one."""
    return CauseKey(finding.file, finding.line, kind_of(finding.code))


def identity_of(finding: Finding, source: Source) -> Identity:
    """Return what a baseline or a SARIF log remembers of a finding in `source`."""
    return Identity(finding.code, finding.scope, excerpts.excerpt(finding, source))


def merge(findings: Iterable[Finding]) -> list[Finding]:
    """Return one finding for each cause, in order. It names every engine that found the cause."""
    by_cause: dict[CauseKey, Finding] = {}
    for finding in findings:
        known = by_cause.setdefault(cause_of(finding), finding)
        if known is not finding:
            engines = tuple(sorted({*known.engines, *finding.engines}))
            by_cause[cause_of(finding)] = replace(_combined(known, finding), engines=engines)
    return sorted(by_cause.values())


def _combined(known: Finding, new: Finding) -> Finding:
    """Return the surer of two findings with one cause, or else the one that has a fix."""
    if new.confidence != known.confidence:
        return max(known, new, key=lambda finding: CONFIDENCES.index(finding.confidence))
    if (known.code == codes.RESULT.name) != (new.code == codes.RESULT.name):  # A failure says more than a result.
        return new if known.code == codes.RESULT.name else known
    if new.fix is None or known.fix is None:
        return known if new.fix is None else new
    is_same_expression = (new.column, new.end_column) == (known.column, known.end_column)
    if is_same_expression or set(new.fix.edits) <= set(known.fix.edits):
        return known
    # One line may need two edits, as `torch.zeros(n), torch.zeros(n)` does.
    edits = tuple(sorted({*known.fix.edits, *new.fix.edits}))
    changes_checkpoint = known.fix.changes_checkpoint or new.fix.changes_checkpoint
    return replace(min(known, new), fix=Fix(edits, known.fix.safe and new.fix.safe, changes_checkpoint))
