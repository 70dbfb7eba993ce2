"""Names and describes the scenarios: ways of using a model on a GPU that devtypes tries. `_scenarios` runs them."""

from typing import NamedTuple


class ScenarioName(NamedTuple):
    """Holds the name and the descriptions that users see for a scenario, a way of using a model on a GPU."""

    name: str
    description: str
    """What a GPU user does, in one sentence."""
    occasion: str
    """The same as the end of a sentence about one finding."""
    is_default: bool = True


SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        ScenarioName(
            "moved",
            "Builds with default arguments on the CPU, calls .to(gpu), and passes GPU inputs.",
            "with its modules and inputs moved to the GPU",
        ),
        ScenarioName(
            "built-on-gpu",
            "Gives constructors and functions GPU tensors, GPU modules and device=gpu. What is told of the GPU is not "
            "moved afterwards.",
            "when it is given GPU tensors and device=gpu from the start",
        ),
        ScenarioName(
            "moved-after-use",
            "Calls or fits on one device, moves with the object's own .to(), and calls again. Both directions.",
            "when the object is used, moved with .to(), and used again",
        ),
        ScenarioName(
            "own-choice",
            'Lets the code choose. Imports and all calls see a GPU, and a device or an accelerator of "cpu" becomes '
            "the GPU.",
            "when the code chooses the GPU by itself",
        ),
        ScenarioName(
            "load-on-cpu",
            "Saves on a GPU, and loads on a machine with none.",
            "when it is saved on a GPU and loaded on a machine with none",
        ),
        ScenarioName(
            "default-device",
            "Makes the GPU the default device, or a CUDA type the default tensor type. Unless it is asked for by name, "
            "it runs only if the project mentions one of those.",
            "with the GPU as the default device",
        ),
        ScenarioName(
            "mixed-inputs",
            "Leaves one input, model or callback result at a time on the CPU. Most code rightly refuses that.",
            "with one input left on the CPU",
            is_default=False,
        ),
    )
}
DEFAULT_SCENARIOS = tuple(name for name, scenario in SCENARIOS.items() if scenario.is_default)
