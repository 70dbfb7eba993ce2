"""The scenario `built-on-gpu`: give constructors and functions GPU tensors and `device=gpu` from the start."""

from devtypes._scenarios.scenario import Scenario, Use
from devtypes._scenarios.subject import Subject


def _arrange(subject: Subject, use: Use) -> None:
    if not subject.takes_device and (subject.asks_for_cpu or not (subject.has_tensors or subject.owner_was_told)):
        subject.stay_on_cpu()
        return
    if subject.takes_device:
        subject.name_device(use.named_device)
    subject.place_arguments(use.device)
    # A module that has no way to be told of the GPU makes its weights on the CPU, so every user moves it.
    if not subject.is_constructor and not subject.owner_was_told:
        subject.move_owner(use.device)


def _variants(subject: Subject) -> list[int]:
    return [0] if subject.takes_device or (subject.is_constructor and subject.has_tensors) else []


BUILT_ON_GPU = Scenario("built-on-gpu", _arrange, _variants)
