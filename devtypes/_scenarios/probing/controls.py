"""Decides by control runs whether a fault is the project's, or may come from what the probe made up.

The probe may have put a tensor of lengths on the GPU, or passed a tensor where a number was meant. So a module with
faults is run again with each other choice that its user could have made. A fault that one of those avoids is kept as a
`possible` finding, which names that choice as its guess.
"""

import ast
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch

from devtypes._core import codes, private_names
from devtypes._diagnostics.identity import CauseKey
from devtypes._rules import guesses
from devtypes._rules.guesses import Guess
from devtypes._runtime.device import gpus
from devtypes._scenarios.probing import trials, values
from devtypes._scenarios.probing.search import code, names
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.making import Placing
from devtypes._scenarios.probing.trials import Setup, Sighting, Trial
from devtypes._scenarios.probing.values import CALL, INIT, Device, Path, Plan, Tensor

_NOT_SETTERS = ("__init__", "to", "cuda", "cpu", private_names.MODULE_APPLY, "forward")
_MOST_SINGLE_INPUTS, _MOST_SINGLE_CONSTRUCTOR_TENSORS = 8, 4


class _Construction(NamedTuple):
    """Another way to build the module, which is as good as the first."""

    guess: Guess
    setup: Setup
    is_on_current_gpu: bool = False
    """Whether it uses the current GPU, where a hard-coded GPU cannot show."""


def spare_gpu() -> torch.device:
    """Return a GPU that is not the current one, so that a bare `.cuda()` shows."""
    assert gpus.simulated is not None
    return gpus.simulated.devices[(gpus.simulated.current + 1) % gpus.simulated.count]


def run_with_controls(candidates: Candidates, plan: Plan) -> tuple[Trial, Setup]:
    """Run a plan on a GPU, and return the trial with the fewest faults and its setup. The rest are its `possible`."""
    setup = _first_setup(plan)
    trial = trials.run(candidates, setup)
    only_raises = all(sighting.findings[0].code == codes.ERROR.name for sighting in trial.seen.values())
    if not trial.calls and only_raises and setup.placing.device.index != setup.current_gpu:
        setup = _on_current_gpu(setup)  # DataParallel, for one, wants its module on the first GPU.
        trial = trials.run(candidates, setup)
    if trial.seen:
        trial, setup = _try_other_inputs(candidates, trial, setup)
        _try_other_constructions(candidates, trial, setup)
    return trial, setup


def _try_other_inputs(candidates: Candidates, trial: Trial, setup: Setup) -> tuple[Trial, Setup]:
    """Keep each change of the inputs that avoids some faults and brings no new one."""
    for guess, change in list(_other_inputs(candidates, setup.plan, trial)):
        if not trial.seen or not guess.is_on:
            continue
        other_setup = _changed(setup, change)
        other = trials.run(candidates, other_setup)
        if not other.seen.keys() < trial.seen.keys() or not _gets_as_far(other, trial):
            continue
        avoided = trial.seen.keys() - other.seen.keys()
        # With everything on the CPU any module is right, so that counts only if there is a sign that it is meant.
        wants_cpu = guess is guesses.names_cpu_input or all(trial.seen[cause].needs_input_on_cpu for cause in avoided)
        if other.ends_on_gpu or wants_cpu:
            other.possible += [*trial.possible, *_take_as_possible(trial, avoided, guess)]
            trial, setup = other, other_setup
    return trial, setup


def _try_other_constructions(candidates: Candidates, trial: Trial, setup: Setup) -> None:
    """Lower each of the trial's faults that another way of building the module avoids."""
    for construction in _other_constructions(candidates, setup, trial):
        if not trial.seen or not construction.guess.is_on:
            continue
        other = trials.run(candidates, construction.setup)
        if not _gets_as_far(other, trial):
            continue
        avoided = trial.seen.keys() - other.seen.keys()
        if construction.is_on_current_gpu:
            avoided = {cause for cause in avoided if trial.seen[cause].findings[0].code != codes.HARDCODED.name}
        trial.possible += _take_as_possible(trial, avoided, construction.guess)


def _gets_as_far(control: Trial, trial: Trial) -> bool:
    """Return whether a control has really passed the faults that it lacks, and has not merely stopped before them."""
    lacking = [sighting for cause, sighting in trial.seen.items() if cause not in control.seen]
    raising = {sighting.step for sighting in lacking if sighting.findings[0].code == codes.ERROR.name}
    return control.calls >= trial.calls and raising <= control.passed


def _take_as_possible(trial: Trial, causes: Collection[CauseKey], guess: Guess) -> list[Sighting]:
    """Remove these causes from what the trial has seen, and return their sightings with the guess as their doubt."""
    return [replace(trial.seen.pop(cause), doubts=(guess,)) for cause in sorted(causes)]


def _first_setup(plan: Plan) -> Setup:
    """Return the setup with which a user would run a plan. It is on a GPU that is not current, if one can say so."""
    assert gpus.simulated is not None
    setup = Setup(plan, Placing(spare_gpu()), gpus.simulated.current)
    forms = {value.form for value in plan.values() if isinstance(value, Device)}
    if gpus.simulated.is_default_type or torch.get_default_device().type != "cpu":
        return _on_current_gpu(setup)
    if forms & {"index", "indices"}:  # Whoever passes a rank makes that GPU current.
        return replace(setup, current_gpu=setup.placing.device.index)
    if "switch" in forms:  # `use_cuda=True` has no way to name another GPU.
        return _on_current_gpu(setup)
    return setup


def _on_current_gpu(setup: Setup) -> Setup:
    assert gpus.simulated is not None
    return replace(setup, placing=replace(setup.placing, device=gpus.simulated.devices[setup.current_gpu]))


def _changed(setup: Setup, change: Plan | tuple[Path, ...]) -> Setup:
    """Return the setup with other values, or with the tensors at these paths left on the CPU."""
    if isinstance(change, tuple):
        return replace(setup, placing=replace(setup.placing, on_cpu=(*setup.placing.on_cpu, *change)))
    return replace(setup, plan=values.changed(setup.plan, change))


def _other_inputs(candidates: Candidates, plan: Plan, trial: Trial) -> Iterator[tuple[Guess, Plan | tuple[Path, ...]]]:
    """Yield groups of inputs to leave on the CPU, and then numbers to pass for tensors, each with its guess."""
    tensors = {path: value for path, value in plan.items() if path[:1] == CALL and isinstance(value, Tensor)}
    lengths = tuple(path for path in tensors if any(map(names.may_be_on_cpu, path[1:])))
    integers = tuple(path for path, tensor in tensors.items() if not tensor.dtype.startswith("float"))
    arguments = tuple(dict.fromkeys(path[:2] for path in tensors))

    groups = [lengths, integers, *((path,) for path in (*arguments, *list(tensors)[:_MOST_SINGLE_INPUTS]))]
    if any(sighting.needs_input_on_cpu for sighting in trial.seen.values()):
        groups.append(arguments)
    needs_cpu_tensor = any(sighting.findings[0].code == codes.HOST_ONLY.name for sighting in trial.seen.values())
    for group in dict.fromkeys(filter(None, groups)):
        if needs_cpu_tensor or not any(names.is_moved_with_batch(path[-1]) for path in group):
            yield guesses.names_cpu_input if set(group) <= set(lengths) else guesses.INPUT_ON_CPU, group

    for path in list(tensors)[1:] or integers:
        if not candidates.is_surely_a_tensor(path) and not names.is_moved_with_batch(path[-1]):
            yield guesses.INPUT_IS_NUMBER, {path: values.of(2 if path in integers else 0.5)}


def _other_constructions(candidates: Candidates, setup: Setup, trial: Trial) -> Iterator[_Construction]:
    """Yield the other ways in which a user might give the constructor its tensors, or tell the module its GPU."""
    kinds = (Tensor, values.DefaultTensor)
    tensors = tuple(path for path, value in setup.plan.items() if path[:1] == INIT and isinstance(value, kinds))
    groups = [tensors, *((path,) for path in tensors[:_MOST_SINGLE_CONSTRUCTOR_TENSORS])]
    for group in dict.fromkeys(filter(None, groups)):
        yield _Construction(guesses.INPUT_ON_CPU, _changed(setup, group))

    told_otherwise, on_current = guesses.DEVICE_GIVEN_OTHERWISE, _on_current_gpu(setup)
    forms = {value.form for value in setup.plan.values() if isinstance(value, Device)}
    if forms & {"name", "device"}:  # The code may test `device == "cuda"`.
        bare = replace(on_current, placing=replace(on_current.placing, is_bare=True))
        yield _Construction(told_otherwise, bare, is_on_current_gpu=True)
    settable = [name for kind in (candidates.kind, *trial.classes_run) for name in _device_attributes(kind)]
    if settable:
        with_setters = replace(on_current, device_attributes=tuple(dict.fromkeys(settable)))
        yield _Construction(told_otherwise, with_setters, is_on_current_gpu=True)
    if not forms and candidates.takes_any_keyword:
        yield _Construction(told_otherwise, _changed(setup, {(*INIT, "device"): Device("device")}))


def _device_attributes(kind: type) -> Iterator[str]:
    """Yield the attributes about the device that a method such as `set_device` is there to change."""
    setters = (method for method in code.methods_of(kind) if method.name not in _NOT_SETTERS)
    for setter in setters:
        for node in ast.walk(setter):
            match node:
                case ast.Assign([ast.Attribute(ast.Name("self"), name)]) if names.device_for(name, None):
                    yield name
