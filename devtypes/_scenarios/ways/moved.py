"""The scenario `moved`: build on the CPU, move, and call with GPU inputs."""

from devtypes._scenarios.scenario import Scenario, Use
from devtypes._scenarios.subject import Subject


def arrange(subject: Subject, use: Use) -> None:
    """Set a call up as most GPU users would: build on the CPU, then move the object and its inputs to the GPU.

    Other scenarios do so too, for calls of no interest.
    """
    if subject.is_constructor:
        subject.build_for(use.device)
    elif subject.has_tensors and not subject.asks_for_cpu:
        subject.move_owner(use.device)
        subject.place_arguments(use.device)
    else:
        subject.stay_on_cpu()


MOVED = Scenario("moved", arrange, lambda subject: ())
