"""`device-annotation`: an annotation that its reader refuses, wherever it stands."""

from devtypes._core import codes
from devtypes._source.sites import Site
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate


def report(checker: Checker, site: Site, message: str) -> None:
    checker.evidence.candidates.append(Candidate(codes.ANNOTATION.name, site, message))
