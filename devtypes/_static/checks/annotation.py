"""`device-annotation`: an annotation that its reader refuses, wherever it stands."""

from devtypes._core import codes
from devtypes._static.checks.evidence import Candidate
from devtypes._static.machine import Machine
from devtypes._static.source.index import Site


def report(m: Machine, site: Site, message: str) -> None:
    m.seen.candidates.append(Candidate(codes.ANNOTATION.name, site, message))
