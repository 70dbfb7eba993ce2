"""Reports a malformed device annotation, wherever it stands."""

from devtypes._core import codes
from devtypes._rules.diagnoses import Refused
from devtypes._source.sites import Site
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate


def report(checker: Checker, site: Site, reason: str) -> None:
    """Record a finding for a malformed device annotation. It is wrong on every path, so nothing can clear it."""
    checker.evidence.candidates.append(Candidate(Refused(site=site, code=codes.ANNOTATION, reason=reason)))
