"""Checks the devices of a call's results, and of what it passes to the caller's own callback: `device-result`."""

import ast
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from devtypes._diagnostics.finding import Finding
from devtypes._rules import guesses
from devtypes._rules.diagnoses import UnchosenResult
from devtypes._rules.findings import finding_for
from devtypes._rules.guesses import Guess
from devtypes._runtime.blame.origins import parameters_that_give_a_device
from devtypes._runtime.events import policy
from devtypes._runtime.tracking.objects import is_a, tensors_and_modules_in
from devtypes._runtime.tracking.placement import PlacedBy, Placement, holder, on_record, recorded
from devtypes._runtime.tracking.scopes import targets_on
from devtypes._scenarios.subject import Subject
from devtypes._source import syntax
from devtypes._source.instructions import site_at
from devtypes._source.sites import Site

_DEPTH = 3
_CONVERSIONS = ("tensor", "Tensor", "asarray", "from_numpy", "load")
"""The endings of the names of torch's functions that make a tensor from data that is on the CPU."""
_WORKS_ON_CPU = frozenset({"cpu", "numpy", "tolist"})


def tensors_in_result(result: Any) -> Iterator[Tensor]:
    """Yield the tensors that a caller finds in a result."""
    return (value for value in tensors_and_modules_in(result, _DEPTH) if is_a(value, Tensor))


def misplacement(tensor: Tensor, device: torch.device, is_projects: Callable[[str], bool]) -> Placement | None:
    """Return where a tensor got its device, if a project line put it elsewhere than `device` without being asked.

    This is quick. An explicit `.cpu()`, or a device that came from a variable, is a choice.
    """
    place = recorded(tensor)
    if place is None or place.device == device or place.device.type == "meta":
        return None
    origin = place.root
    if origin.line is None or not is_projects(origin.line[0].co_filename):
        return None
    return origin if origin.cause is (PlacedBy.CURRENT_GPU if place.on_gpu else PlacedBy.DEFAULT) else None


def finding_of(
    tensor: Tensor, origin: Placement, subject: Subject, device: torch.device, use: Site, is_for_callback: bool = False
) -> Finding | None:
    """Return the finding for a misplaced tensor that leaves the project at `use`, or None if the caller chose that."""
    assert origin.line is not None
    site = site_at(origin.line)
    if origin.on_gpu and _is_moved_argument(origin, subject):
        return None  # Moving is what the function is for.
    if not origin.on_gpu and _declines_to_choose(subject, use):
        return None
    evidence = policy.current.evidence
    diagnosis = UnchosenResult(
        site=site,
        use=use,
        device=str(origin.device) if origin.on_gpu else "the CPU",
        wanted=str(device),
        is_for_callback=is_for_callback,
        targets=targets_on(device, evidence.scopes.at(origin.line)) if evidence else (),
    )
    reasons = (*subject.doubts, *(() if origin.on_gpu else _doubts(tensor, origin, site, subject, use)))
    return guesses.lowered(finding_for(diagnosis, "seen"), [guess for guess in dict.fromkeys(reasons) if guess.is_on])


def _declines_to_choose(subject: Subject, use: Site) -> bool:
    """Return whether the caller could have named a device, or given a tensor to take it from, and has not."""
    optional = parameters_that_give_a_device(use.function) if use.function is not None else []
    is_left_out = any(name in subject.arguments and subject.arguments[name] is None for name in optional)
    return is_left_out or (subject.takes_device and not subject.was_told)


def _is_moved_argument(origin: Placement, subject: Subject) -> bool:
    given = tensors_in_result(list(subject.arguments.values()))
    return any(on_record(holder(tensor), "moved") is origin for tensor in given)


def _doubts(tensor: Tensor, origin: Placement, site: Site, subject: Subject, use: Site) -> Iterator[Guess]:
    """Yield the reasons why a caller might be content to get this tensor on the CPU."""
    if tensor.dim() == 0 or tensor.numel() <= 1 or not (tensor.is_floating_point() or tensor.is_complex()):
        yield guesses.SMALL_RESULT
    functions = [function for function in (site.function, use.function) if function is not None]
    names = {syntax.last_name(node) for function in functions for node in ast.walk(function)}
    is_kept = site.function is None or site.function.name == "__init__"
    if site.callee.endswith(_CONVERSIONS) or names & _WORKS_ON_CPU or is_kept:
        yield guesses.RESULT_OF_CPU_WORK
    if site.keyword("device") is not None or site.keyword(None) is not None:
        yield guesses.DEVICE_FROM_CALLER
    name = subject.name.rpartition(".")[2]
    if name.startswith("_") and not name.endswith("__"):
        yield guesses.PRIVATE_RESULT
