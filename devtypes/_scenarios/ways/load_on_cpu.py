"""The scenario `load-on-cpu`: save on a GPU, and load on a machine that has none."""

from devtypes._scenarios.scenario import Scenario, Use
from devtypes._scenarios.subject import Subject
from devtypes._scenarios.ways import moved


def _arrange(subject: Subject, use: Use) -> None:
    subject.blames = "loads"
    if _only_loads(subject):
        subject.stay_on_cpu()
    else:
        moved.arrange(subject, use)


def _only_loads(subject: Subject) -> bool:
    """Return whether a call loads what another has saved. One that does both, as a copy may, is on one machine."""
    return subject.traits.loads and not subject.traits.saves


LOAD_ON_CPU = Scenario(
    "load-on-cpu",
    _arrange,
    lambda subject: [0] if _only_loads(subject) else [],
    uses_current_gpu=True,
    reports_errors=False,
)
