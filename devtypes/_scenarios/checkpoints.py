"""Watches what is saved and loaded, for the scenario `load-on-cpu`: `device-checkpoint`."""

import ast
from collections.abc import Callable
from typing import Any

from devtypes._diagnostics.finding import Finding
from devtypes._rules.diagnoses import LoadsGpuFile
from devtypes._rules.findings import finding_for
from devtypes._runtime.base import internals
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.placement import on_record
from devtypes._scenarios.runner import Runner
from devtypes._source.instructions import site_at

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


def install(patches: Patches, runner: Runner, report: Callable[[Finding], None]) -> None:
    """Save tensors as on their simulated GPU in `load-on-cpu`, and as on the CPU otherwise, since tests load them."""

    def tag(original: Callable[[Any], str], storage: Any) -> str:
        if runner.subject is not None:
            runner.subject.traits.saves = True
        place = on_record(internals.untyped_storage(storage))
        if runner.use.scenario.name == "load-on-cpu" and place is not None and place.simulated:
            return str(place.device)
        with internals.unwatched():
            return original(storage)

    def restore(original: Callable[[Any, str], Any], storage: Any, location: str) -> Any:
        subject = runner.subject
        if subject is not None:
            subject.traits.loads = True
        if runner.use.scenario.name != "load-on-cpu" or not location.startswith(runner.use.device.type):
            return original(storage, location)
        if subject is not None and not subject.is_on_gpu and (finding := _refusal(location)) is not None:
            report(finding)
        return storage

    patches.around("torch.serialization.location_tag", tag)
    patches.around("torch.serialization.default_restore_location", restore)


def _refusal(location: str) -> Finding | None:
    """Return the finding for loading a GPU checkpoint with no GPU, or None if the caller can set `map_location`."""
    if (frame := frames.user_frame()) is None:
        return None
    site = site_at((frame.f_code, frame.f_lasti))
    if (call := site.call) is not None:
        given = site.keyword("map_location") or site.keyword(None) or next(iter(call.args[1:2]), None)
        if given is not None and not isinstance(given, ast.Constant):
            return None
    return finding_for(LoadsGpuFile(site=site, device=location), "seen")
