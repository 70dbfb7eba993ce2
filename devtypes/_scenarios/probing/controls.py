"""Reruns a failing call with other inputs, to tell the project's faults from those of made-up arguments.

The probe may have put a tensor of lengths on the GPU, or passed a tensor where a number was meant. So a callee with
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
from devtypes._scenarios.probing import doubts, trials, values
from devtypes._scenarios.probing.made_up import Building
from devtypes._scenarios.probing.reading import code
from devtypes._scenarios.probing.reading.callees import is_module
from devtypes._scenarios.probing.search import names
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.making import Placing
from devtypes._scenarios.probing.trials import Setup, Sighting, Trial
from devtypes._scenarios.probing.values import INIT, DeviceArgument, Path, Plan, Tensor
from devtypes._scenarios.scenario import Scenario
from devtypes._scenarios.ways.built_on_gpu import BUILT_ON_GPU
from devtypes._scenarios.ways.moved import MOVED

_NOT_SETTERS = ("__init__", "to", "cuda", "cpu", private_names.MODULE_APPLY, "forward")
_SIGNS_OF_CPU = (guesses.names_cpu_input, guesses.LOADED_BATCHES, guesses.INPUT_IS_ARRAY)
_ALL_BUT_HARDCODED = codes.CODES.keys() - {codes.HARDCODED.name}
"""On the current GPU, a hard-coded one cannot show."""
_LONGEST_LIST = 16
_MOST_SINGLE_INPUTS, _MOST_SINGLE_CONSTRUCTOR_TENSORS = 8, 4


class _Construction(NamedTuple):
    """An alternative way for a user to build the object or name the GPU, tried to see whether a fault goes away."""

    guess: Guess
    setup: Setup
    codes: Collection[str] | None = None
    """The only codes that it can lower, if it cannot lower all."""


def spare_gpu() -> torch.device:
    """Return a GPU that is not the current one, so that a bare `.cuda()` shows."""
    assert gpus.simulated is not None
    return gpus.simulated.devices[(gpus.simulated.current + 1) % gpus.simulated.count]


def run_with_controls(candidates: Candidates, setup: Setup) -> tuple[Trial, Setup]:
    """Run made-up calls on the GPU, and rerun them with a user's other choices to see which faults remain.

    Return the outcome with the fewest faults, and its setup. The other faults are in its `possible`.
    """
    trial = trials.run(candidates, setup)
    only_raises = all(sighting.findings[0].code == codes.ERROR.name for sighting in trial.seen.values())
    is_off_current = setup.placing.device.index != setup.current_gpu
    if not trial.calls and not trial.known and only_raises and is_off_current and setup.scenario.reports_errors:
        setup = _on_current_gpu(setup)  # DataParallel, for one, wants its module on the first GPU.
        trial = trials.run(candidates, setup)
    if trial.seen and setup.scenario.reports_errors:  # The other scenarios are about one placement, which must stay.
        trial, setup = _try_other_inputs(candidates, trial, setup)
        _try_other_constructions(candidates, trial, setup)
    return trial, setup


def _try_other_inputs(candidates: Candidates, trial: Trial, setup: Setup) -> tuple[Trial, Setup]:
    """Rerun with other inputs, and return the outcome and setup after each change that only removes faults."""
    for guess, change in list(_other_inputs(candidates, setup.plan, trial)):
        if not trial.seen or not guess.is_on:
            continue
        other_setup = _changed(setup, change)
        other = trials.run(candidates, replace(other_setup, ends_at=frozenset(trial.seen)))
        if not other.seen.keys() < trial.seen.keys() or not _gets_as_far(other, trial):
            continue
        avoided = trial.seen.keys() - other.seen.keys()
        # With everything on the CPU any module is right, so that counts only if there is a sign that it is meant.
        wants_cpu = guess in _SIGNS_OF_CPU or all(trial.seen[cause].needs_input_on_cpu for cause in avoided)
        is_no_tensor = guess is guesses.INPUT_IS_NUMBER and candidates.callee.style != "module"
        if other.ends_on_gpu or wants_cpu or is_no_tensor:
            other.possible += [*trial.possible, *_take_as_possible(trial, avoided, guess)]
            other.is_on_gpu |= trial.is_on_gpu
            other.subjects = trial.subjects
            trial, setup = other, other_setup
    return trial, setup


def _try_other_constructions(candidates: Candidates, trial: Trial, setup: Setup) -> None:
    """Rerun with the object built in other ways, and lower each fault that one of them avoids to `possible`."""
    for construction in _other_constructions(candidates, setup, trial):
        if not trial.seen or not construction.guess.is_on:
            continue
        other = trials.run(candidates, replace(construction.setup, ends_at=frozenset(trial.seen)))
        if not _gets_as_far(other, trial):
            continue
        avoided = trial.seen.keys() - other.seen.keys()
        if construction.codes is not None:
            avoided = {cause for cause in avoided if trial.seen[cause].findings[0].code in construction.codes}
        trial.possible += _take_as_possible(trial, avoided, construction.guess)


def _gets_as_far(control: Trial, trial: Trial) -> bool:
    """Return whether a rerun has really passed the faults that it lacks, and has not merely stopped before them."""
    lacking = [sighting for cause, sighting in trial.seen.items() if cause not in control.seen]
    raising = {sighting.step for sighting in lacking if sighting.findings[0].code == codes.ERROR.name}
    return control.calls >= trial.calls and raising <= control.passed


def _take_as_possible(trial: Trial, causes: Collection[CauseKey], guess: Guess) -> list[Sighting]:
    """Remove these faults from `trial.seen`, and return them with `guess` as the reason to doubt them."""
    return [replace(trial.seen.pop(cause), doubts=(guess,)) for cause in sorted(causes)]


def first_setup(plan: Plan, scenario: Scenario, variant: int) -> Setup:
    """Return the devices and settings with which a user would first run these arguments in a scenario.

    The GPU is not the current one, if the arguments can name another.
    """
    assert gpus.simulated is not None
    setup = Setup(plan, Placing(spare_gpu()), gpus.simulated.current, scenario=scenario, variant=variant)
    forms = {value.form for value in plan.values() if isinstance(value, DeviceArgument)}
    if scenario.uses_current_gpu or gpus.simulated.is_default_type or torch.get_default_device().type != "cpu":
        return _on_current_gpu(setup)
    if forms & {"index", "indices"}:  # Whoever passes a rank makes that GPU current.
        return replace(setup, current_gpu=setup.placing.device.index)
    if "switch" in forms:  # `use_cuda=True` has no way to name another GPU.
        return _on_current_gpu(setup)
    return setup


def with_loaders_on_cpu(setup: Setup) -> Setup | None:
    """Return the setup with its loaders giving CPU batches, as a DataLoader does, or None if it has no loader."""
    lists = (path for path, value in setup.plan.items() if isinstance(value, values.Items) and len(path) == 2)
    real = (path for path, value in setup.plan.items() if getattr(value, "kind", None) is torch.utils.data.DataLoader)
    if not (loaders := (*(path for path in lists if names.is_loader(path[-1])), *real)):
        return None
    placing = replace(setup.placing, on_cpu=(*setup.placing.on_cpu, *loaders), loaders_on_cpu=loaders)
    return replace(setup, placing=placing)


def _on_current_gpu(setup: Setup) -> Setup:
    assert gpus.simulated is not None
    return replace(setup, placing=replace(setup.placing, device=gpus.simulated.devices[setup.current_gpu]))


def _changed(setup: Setup, change: Plan | tuple[Path, ...]) -> Setup:
    """Return a copy of the setup with some arguments replaced, or with the tensors at these paths on the CPU."""
    if isinstance(change, tuple):
        return replace(setup, placing=replace(setup.placing, on_cpu=(*setup.placing.on_cpu, *change)))
    return replace(setup, plan=values.changed(setup.plan, change))


def _other_inputs(candidates: Candidates, plan: Plan, trial: Trial) -> Iterator[tuple[Guess, Plan | tuple[Path, ...]]]:
    """Yield groups of inputs to leave on the CPU, and then numbers to pass for tensors, each with its guess."""
    tensors = {path: value for path, value in plan.items() if isinstance(value, Tensor) and not value.is_numpy}
    if is_module(candidates.kind):  # Those of its constructor have controls of their own.
        tensors = {path: tensor for path, tensor in tensors.items() if values.is_input(path)}
    lengths = tuple(path for path in tensors if any(map(names.may_be_on_cpu, path[1:])))
    integers = tuple(path for path, tensor in tensors.items() if not tensor.dtype.startswith("float"))
    arguments = tuple(dict.fromkeys(path[:2] for path in tensors))

    if loaders := tuple(path for path in arguments if names.is_loader(path[-1])):
        yield guesses.LOADED_BATCHES, loaders
    if candidates.callee.style != "module":
        yield from _other_kinds(candidates, tensors)

    groups = [lengths, integers, *((path,) for path in (*arguments, *list(tensors)[:_MOST_SINGLE_INPUTS]))]
    if any(sighting.needs_input_on_cpu for sighting in trial.seen.values()):
        groups.append(arguments)
    needs_cpu_tensor = any(sighting.findings[0].code == codes.HOST_ONLY.name for sighting in trial.seen.values())
    for group in dict.fromkeys(filter(None, groups)):
        if needs_cpu_tensor or not any(names.is_moved_with_batch(path[-1]) for path in group):
            yield guesses.names_cpu_input if set(group) <= set(lengths) else guesses.INPUT_ON_CPU, group

    for path in (list(tensors)[1:] or integers) if candidates.callee.style == "module" else ():
        if not candidates.is_surely_a_tensor(path) and not names.is_moved_with_batch(path[-1]):
            yield guesses.INPUT_IS_NUMBER, {path: values.of(2 if path in integers else 0.5)}


def _other_kinds(candidates: Candidates, tensors: dict[Path, Tensor]) -> Iterator[tuple[Guess, Plan]]:
    """Yield arrays, numbers and lists in place of the tensors that nothing declares to be tensors."""
    doubted = {path: tensor for path, tensor in tensors.items() if not _is_declared(candidates, path, tensor)}
    arrays: Plan = {path: replace(tensor, is_numpy=True) for path, tensor in doubted.items()}
    if len(arrays) > 1:
        yield guesses.INPUT_IS_ARRAY, arrays
    for path, tensor in list(doubted.items())[:_MOST_SINGLE_INPUTS]:
        yield guesses.INPUT_IS_ARRAY, {path: arrays[path]}
        if not candidates.is_surely_a_tensor(path):
            yield guesses.INPUT_IS_NUMBER, {path: values.of(0.5 if tensor.dtype.startswith("float") else 2)}
            if len(tensor.shape) == 1 and tensor.shape[0] <= _LONGEST_LIST:
                number = 0.5 if tensor.dtype.startswith("float") else tensor.fill or 1
                yield guesses.INPUT_IS_NUMBER, {path: values.of([number] * tensor.shape[0])}


def _is_declared(candidates: Candidates, path: Path, tensor: Tensor) -> bool:
    """Return whether a tensor argument is a weight, or it or its list is declared to be a tensor."""
    return tensor.pattern == "weight" or candidates.is_declared_a_tensor(path[:-1] if path[-1].isdecimal() else path)


def _other_constructions(candidates: Candidates, setup: Setup, trial: Trial) -> Iterator[_Construction]:
    """Yield the other ways in which a user might give the constructor its tensors, or tell the code its GPU."""
    if is_module(candidates.kind):
        yield from _other_constructor_arguments(candidates, setup)
    told_otherwise, on_current = guesses.DEVICE_GIVEN_OTHERWISE, _on_current_gpu(setup)
    if candidates.callee.style != "module" and not candidates.knowledge.is_library and on_current != setup:
        yield _Construction(guesses.SAME_GPU, on_current)
    forms = {value.form for value in setup.plan.values() if isinstance(value, DeviceArgument)}
    if forms & {"name", "device"}:  # The code may test `device == "cuda"`.
        bare = replace(on_current, placing=replace(on_current.placing, is_bare=True))
        yield _Construction(told_otherwise, bare, _ALL_BUT_HARDCODED)
    kinds = [kind for kind in (candidates.kind, *trial.classes_run) if kind is not None]
    if settable := sorted({name for kind in kinds for name in _device_attributes(kind)}):
        building = replace(setup.building, device_attributes=settable)
        yield _Construction(told_otherwise, replace(on_current, building=building), _ALL_BUT_HARDCODED)
    if not forms and candidates.takes_any_keyword:
        yield _Construction(told_otherwise, _changed(setup, {(*INIT, "device"): DeviceArgument("device")}))


def _other_constructor_arguments(candidates: Candidates, setup: Setup) -> Iterator[_Construction]:
    """Yield setups that give a module's constructor its tensors on the other device, or the omitted `device`."""
    assert candidates.kind is not None
    given = {path: value for path, value in setup.plan.items() if path[:1] == INIT}
    tensors = tuple(path for path, value in given.items() if isinstance(value, Tensor | values.DefaultTensor))
    if tensors and setup.scenario is MOVED:
        yield _Construction(guesses.BUILT_FROM_GPU_TENSORS, replace(setup, building=Building(gives_gpu_tensors=True)))
    for group in dict.fromkeys(
        filter(None, [tensors, *((path,) for path in tensors[:_MOST_SINGLE_CONSTRUCTOR_TENSORS])])
    ):
        is_promised = setup.scenario is BUILT_ON_GPU and doubts.promises_gpu_tensors(candidates, group)
        yield _Construction(
            guesses.INPUT_ON_CPU, _changed(setup, group), [codes.HOST_ONLY.name] if is_promised else None
        )
    if setup.scenario is MOVED and any(isinstance(value, DeviceArgument) for value in given.values()):
        knowledge = candidates.knowledge
        callers_tell = not knowledge.is_library and knowledge.call_sites.passes_device(candidates.kind)
        told = replace(setup, building=Building(tells_device=True))
        yield _Construction(guesses.DEVICE_FROM_CALLER, told, None if callers_tell else [codes.HARDCODED.name])


def _device_attributes(kind: type) -> Iterator[str]:
    """Yield the attributes about the device that a method such as `set_device` is there to change."""
    setters = (method for method in code.methods_of(kind) if method.name not in _NOT_SETTERS)
    for setter in setters:
        for node in ast.walk(setter):
            match node:
                case ast.Assign([ast.Attribute(ast.Name("self"), name)]) if names.device_for(name, None):
                    yield name
