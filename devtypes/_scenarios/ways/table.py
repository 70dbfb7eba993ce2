"""Lists the scenarios, and says which variants of them are worth running for a given call."""

from collections.abc import Collection, Iterator, Sequence

from devtypes._core.scenarios import DEFAULT_SCENARIOS
from devtypes._scenarios.scenario import Scenario
from devtypes._scenarios.subject import Subject
from devtypes._scenarios.ways.built_on_gpu import BUILT_ON_GPU
from devtypes._scenarios.ways.default_device import DEFAULT_DEVICE, DEVICE
from devtypes._scenarios.ways.load_on_cpu import LOAD_ON_CPU
from devtypes._scenarios.ways.mixed_inputs import MIXED_INPUTS
from devtypes._scenarios.ways.moved import MOVED
from devtypes._scenarios.ways.moved_after_use import MOVED_AFTER_USE
from devtypes._scenarios.ways.own_choice import OWN_CHOICE

BY_NAME = {
    scenario.name: scenario
    for scenario in (MOVED, BUILT_ON_GPU, MOVED_AFTER_USE, OWN_CHOICE, LOAD_ON_CPU, DEFAULT_DEVICE, MIXED_INPUTS)
}


def wanted_by(subject: Subject, chosen: Sequence[str], mentioned: Collection[int]) -> Iterator[tuple[Scenario, int]]:
    """Yield each scenario and variant in which a call that has run in `moved` may do something new.

    `chosen` is what the user has asked for, and is empty for the defaults. `mentioned` holds the variants of
    `default-device` that the project speaks of.
    """
    for name in chosen or DEFAULT_SCENARIOS:
        scenario = BY_NAME[name]
        variants = scenario.variants(subject)
        if scenario is DEFAULT_DEVICE:
            variants = sorted(mentioned) or ([DEVICE] if chosen else [])
        for variant in variants:
            yield scenario, variant
