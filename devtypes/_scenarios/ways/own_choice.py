"""The scenario `own-choice`: the code sees a GPU from its import on, and chooses its device by itself."""

from devtypes._scenarios.scenario import Scenario, Use
from devtypes._scenarios.subject import Subject


def _arrange(subject: Subject, use: Use) -> None:
    subject.name_device(use.named_device, is_own_choice=True)
    subject.place_arguments(use.device)
    if not subject.is_constructor:
        subject.move_owner(use.device)


def _variants(subject: Subject) -> list[int]:
    return [0] if subject.traits.asks_for_gpus or subject.asks_for_cpu else []


OWN_CHOICE = Scenario("own-choice", _arrange, _variants, uses_current_gpu=True, imports_see_gpus=True)
