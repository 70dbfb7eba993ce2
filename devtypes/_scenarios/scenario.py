"""The interface of a scenario, and the description of one run in it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import torch

from devtypes._core.scenarios import SCENARIOS
from devtypes._diagnostics.finding import Finding, Related
from devtypes._scenarios.subject import Subject


@dataclass(frozen=True)
class Scenario:
    """One way in which a GPU user uses code, such as building a module on the CPU and then moving it.

    It serves both tests and the probe, since it sees their calls only through `Subject`.
    """

    name: str
    arrange: Callable[[Subject, "Use"], None]
    """Prepares one call. What must be undone after the call goes on the subject's `undo`."""
    variants: Callable[[Subject], Iterable[int]]
    """Takes a subject that has run in `moved`, and gives the variants in which it may do something new."""
    uses_current_gpu: bool = False
    """Whether it runs on the GPU that "cuda" means. The others use another one, so that a bare `.cuda()` shows."""
    imports_see_gpus: bool = False
    """Whether the project must be imported anew for it, with GPUs in sight."""
    reports_errors: bool = True
    """Whether an exception that is no device fault can be a finding. Some scenarios misuse the code too much."""


@dataclass(frozen=True)
class Use:
    """The scenario, variant and device for one run of some code. With the CPU, it is the control for a GPU run."""

    scenario: Scenario
    device: torch.device
    variant: int = 0
    is_bare: bool = False
    """Whether the device is named without its index, as "cuda"."""
    left_on_cpu: frozenset[tuple[str, str]] = frozenset()
    """For a control: the inputs that stay on the CPU, each as its subject's name and its own."""

    @property
    def named_device(self) -> torch.device:
        """The device as it is passed to the code."""
        is_bare = self.is_bare or self.scenario.uses_current_gpu
        return torch.device(self.device.type) if is_bare else self.device

    def witnessed(self, finding: Finding, witness: str, command: str) -> Finding:
        """Return a finding that names this scenario, what shows it, and the shell command that shows it again."""
        note = f"{witness} shows it, {SCENARIOS[self.scenario.name].occasion} (scenario {self.scenario.name})"
        related = (*finding.related, Related(finding.file, finding.line, note))
        reproduce = command if finding.confidence == "seen" else None
        return replace(finding, related=related, scenario=self.scenario.name, reproduce=reproduce)
