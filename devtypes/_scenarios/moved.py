"""The scenario `moved`: build on the CPU, move, and call with GPU inputs."""

import torch

from devtypes._scenarios.scenario import Scenario
from devtypes._scenarios.subject import Subject


def _arrange(subject: Subject, device: torch.device) -> None:
    if subject.asks_for_cpu:
        subject.stay_on_cpu("the test asks for the CPU")
    elif subject.is_constructor:
        subject.build_for(device)
    elif subject.has_tensors:
        subject.move_owner(device)
        subject.place_arguments(device)
    else:
        subject.stay_on_cpu("")


MOVED = Scenario("moved", "The user builds on the CPU, calls .to(gpu), and passes GPU inputs.", _arrange)
