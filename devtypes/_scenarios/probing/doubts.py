"""Finds reasons why a GPU user might not make a call that the probe has made up.

Each only lowers a finding to `possible`. The doubts that an experiment can settle are in `controls.py`.
"""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from torch import nn, optim

from devtypes._core import codes
from devtypes._diagnostics.finding import Finding
from devtypes._rules import guesses
from devtypes._rules.guesses import Guess
from devtypes._runtime.events.faults import Fault
from devtypes._scenarios import movers
from devtypes._scenarios.lifting import doubts as of_tests
from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.made_up import ProbedObject
from devtypes._scenarios.probing.reading.callees import is_module
from devtypes._scenarios.probing.search import hints
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.making import MadeUp
from devtypes._scenarios.scenario import Scenario
from devtypes._scenarios.ways.default_device import DEFAULT_DEVICE, would_place
from devtypes._scenarios.ways.own_choice import OWN_CHOICE
from devtypes._source.instructions import site_at, site_of_function

_WORD = re.compile(r"[A-Z]?[a-z]+")
_ABOUT_DEVICES = re.compile(r"(\w+_)?device|is_cuda|cuda|cpu|type_as|new_(zeros|ones|empty|full|tensor)")


def about_callee(candidates: Candidates, finding: Finding) -> list[Guess]:
    """Return reasons to doubt that users call this function on a GPU as the probe did. A `forward` has none."""
    callee = candidates.callee
    if callee.style == "module" or (function := callee.function) is None:
        return []
    found = list(of_tests.from_libraries(site_of_function(function.__code__)))
    dotted = f"{callee.file.stem}.{callee.name}"
    names, words = dotted.split("."), _WORD.findall(dotted)
    # A function that is given a model to run does more than prepare data.
    if not any(guesses.names_model(path[-1]) for path in candidates.slots if path[:-1] == values.CALL):
        found += [guess for guess in (guesses.names_dataset, guesses.names_loading) if any(map(guess, names))]
    if any(map(guesses.names_plotting, words)):
        found.append(guesses.names_plotting)
    if callee.is_private:
        found.append(guesses.PRIVATE_CALLEE)
    if is_module(callee.home) and callee.style != "constructor" and guesses.names_setup(callee.attribute):
        found.append(guesses.CALLED_BEFORE_MOVE)
    if finding.code != codes.CHECKPOINT.name and not _has_gpu_callers(candidates, finding):
        found.append(guesses.NO_GPU_CALLER)
    return [guess for guess in found if guess.is_on]


def about_setup(plan: values.Plan, is_under_default_device: bool) -> list[Guess]:
    """Return reasons to doubt that users have an object in the state, or the default device, of a made-up call."""
    found = [guesses.MADE_UP_STATE] if any(map(values.attribute_at, plan)) else []
    found += [guesses.NO_DEFAULT_DEVICE] if is_under_default_device else []
    return [guess for guess in found if guess.is_on]


def _has_gpu_callers(candidates: Candidates, finding: Finding) -> bool:
    """Return whether there is evidence that a function or a method is given GPU tensors."""
    kind, knowledge = candidates.kind, candidates.knowledge
    if kind is not None and (issubclass(kind, nn.Module | optim.Optimizer) or movers.has_own_to(kind)):
        return True
    if candidates.callee.is_autograd_function or not knowledge.used_by_layers.isdisjoint(candidates.reach.close[:1]):
        return True
    if _speaks_of_devices(candidates):
        return True
    if _is_for_data(candidates.callee.file, knowledge.root):
        return False
    # A function that makes an array of a tensor may well be meant for CPU tensors, whatever its annotation.
    needs_cpu = finding.code == codes.HOST_ONLY.name
    return knowledge.is_library or (not needs_cpu and _has_tensor_annotation(candidates, candidates.slots))


def _speaks_of_devices(candidates: Candidates) -> bool:
    return any(_ABOUT_DEVICES.fullmatch(word) for body in candidates.bodies for word in body.words)


def _is_for_data(file: Path, root: Path | None) -> bool:
    parts = file.with_suffix("").relative_to(root).parts if root and file.is_relative_to(root) else [file.stem]
    return any(guesses.names_cpu_folder(part) or guesses.names_data_code(part) for part in parts)


def _has_tensor_annotation(candidates: Candidates, paths: Collection[values.Path]) -> bool:
    slots = (candidates.slots[path] for path in paths if path in candidates.slots and len(path) == 2)
    allowed = (value for slot in slots for value in hints.allowed(slot.hint, True))
    return any(isinstance(value, values.Tensor) and not value.is_numpy for value in allowed)


def promises_gpu_tensors(candidates: Candidates, paths: Collection[values.Path]) -> bool:
    """Return whether a module's users can expect its constructor to take these tensors on a GPU."""
    is_declared = all(map(candidates.is_declared_a_tensor, paths))
    return is_declared and (candidates.knowledge.is_library or _has_tensor_annotation(candidates, paths))


def about_fault(fault: Fault, probed: ProbedObject, scenario: Scenario) -> Iterator[Guess]:
    """Yield reasons to doubt that a GPU user would have a fault's tensors on the devices where the probe had them."""
    return (guess for guess in dict.fromkeys(_about_fault(fault, probed, scenario)) if guess.is_on)


def _about_fault(fault: Fault, probed: ProbedObject, scenario: Scenario) -> Iterator[Guess]:
    roots = [operand.place.root for operand in fault.operands]
    if fault.code is codes.UNSUPPORTED:
        is_made_up = any(isinstance(root, MadeUp) and probed.maker.has_unusual_dtype(root.path) for root in roots)
        if is_made_up or (values.DOUBLE in probed.plan and probed.actions[-1].verb == "move"):
            yield guesses.UNUSUAL_DTYPE
    wrong, reference = fault.sides
    if fault.indexed_on_cpu is not None:  # The doubts are about why that tensor is on the CPU.
        wrong, reference = fault.indexed_on_cpu, wrong
    if wrong is None or reference is None or (origin := wrong.place.root).line is None:
        return
    if probed.candidates.knowledge.project_sets_default and would_place(origin):
        yield guesses.PROJECT_SETS_DEFAULT
    if scenario is DEFAULT_DEVICE and origin.line[0].co_name == "<module>":
        yield guesses.DEFAULT_SET_BEFORE_IMPORT
    if probed.candidates.callee.style != "module" and origin.stale is None and site_at(origin.line).function:
        has_device = any(isinstance(value, values.DeviceArgument) for value in probed.plan.values())
        has_device &= not (scenario is OWN_CHOICE and of_tests.was_placed_by_devtypes(reference))
        for guess in of_tests.from_origin(origin, probed.candidates.knowledge.files):
            # Code that handles devices, and takes batches from a loader, is the code that has to move them.
            must_move_batch = origin.batch is not None and _speaks_of_devices(probed.candidates)
            if not {guesses.DEVICE_FROM_CALLER: has_device, guesses.LOADED_DATA: must_move_batch}.get(guess):
                yield guess
