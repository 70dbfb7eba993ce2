"""The scenario `mixed-inputs`: leave one input at a time on the CPU. Each variant is the position of that input."""

from devtypes._scenarios.scenario import Scenario, Use
from devtypes._scenarios.subject import Subject
from devtypes._scenarios.ways import moved


def _arrange(subject: Subject, use: Use) -> None:
    subject.blames = "inputs"
    subject.left_on_cpu = frozenset(subject.inputs[use.variant : use.variant + 1])
    moved.arrange(subject, use)


def _variants(subject: Subject) -> range:
    has_something_else = len(subject.inputs) > 1 or subject.owner is not None
    return range(len(subject.inputs) if subject.is_on_gpu and has_something_else else 0)


MIXED_INPUTS = Scenario("mixed-inputs", _arrange, _variants, reports_errors=False)
