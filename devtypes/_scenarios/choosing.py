"""Notices code that chooses its own device, and in the scenario `own-choice` turns its choice of the CPU into the GPU.

A test tells a program to use the CPU through its command line, or through a configuration that ends up in a trainer.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from devtypes._runtime.base.patches import Patches
from devtypes._scenarios import device_arguments
from devtypes._scenarios.runner import Runner

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_QUESTIONS = (
    *(
        f"torch.{backend}.{name}"
        for backend in ("cuda", "mps", "accelerator")
        for name in ("is_available", "device_count")
    ),
    "torch.backends.mps.is_available",
    "torch.accelerator.current_accelerator",
)
_LIGHTNING = {
    "lightning.pytorch.trainer.trainer": "Trainer",
    "pytorch_lightning.trainer.trainer": "Trainer",
    "lightning.fabric.fabric": "Fabric",
}
_ALL_DEVICES = (None, "auto", -1, "-1")
"""The values of Lightning's `devices` that take every GPU."""


def install(patches: Patches, runner: Runner, on_question: Callable[[], None], is_own_choice: bool) -> None:
    """Call `on_question` whenever code outside torch asks whether there is a GPU, or is told to use the CPU.

    Code that chooses for itself counts one GPU. With more, a trainer would start the whole test run again for each.
    """
    counts_one = is_own_choice

    def ask(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        answer = original(*args, **kwargs)
        if str(sys._getframe(2).f_globals.get("__name__")).startswith(("torch.", "devtypes.")):
            return answer
        on_question()
        return min(answer, 1) if counts_one and type(answer) is int else answer

    def choose_gpu(options: dict[str, Any]) -> None:
        """Replace the CPU with the GPU, in place, in the options of a call that runs in a scenario."""
        if runner.subject is not None:
            changes = device_arguments.replacements(options, runner.use.named_device, is_own_choice=True)
            if changes:
                on_question()
                options.update(changes if runner.use.scenario.name == "own-choice" else {})

    def parse(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        options, rest = original(*args, **kwargs)
        choose_gpu(getattr(options, "__dict__", {}))
        return options, rest

    def build_trainer(original: Callable[..., None], trainer: Any, /, *args: Any, **kwargs: Any) -> None:
        nonlocal counts_one
        choose_gpu(kwargs)
        counts_one = is_own_choice or kwargs.get("devices") in _ALL_DEVICES
        try:
            original(trainer, *args, **kwargs)
        finally:
            counts_one = is_own_choice

    def finish_arguments(original: Callable[..., None], arguments: Any) -> None:
        choose_gpu(vars(arguments))
        original(arguments)

    def patch_lightning(module: ModuleType) -> None:
        patches.around(f"{module.__name__}.{_LIGHTNING[module.__name__]}.__init__", build_trainer)

    for question in _QUESTIONS:
        patches.around(question, ask)
    patches.around("argparse.ArgumentParser.parse_known_args", parse)
    for name in _LIGHTNING:
        patches.on_import(name, patch_lightning)
    arguments = "transformers.training_args"
    patches.on_import(
        arguments, lambda _: patches.around(f"{arguments}.TrainingArguments.__post_init__", finish_arguments)
    )
