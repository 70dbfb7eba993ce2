"""Keeps the project from being blamed for what the probe made up.

A fault may come of the probe's own choices: a lengths tensor that it put on the GPU, a tensor where a number was meant.
So a module with faults is run again with each other choice that its user could have made.
"""

import ast
from collections.abc import Iterator
from dataclasses import replace

import torch

from devtypes._core import codes, private_names
from devtypes._runtime.device import gpus
from devtypes._scenarios.probing import trials, values
from devtypes._scenarios.probing.search import code, names
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.making import Placing
from devtypes._scenarios.probing.trials import Setup, Trial
from devtypes._scenarios.probing.values import CALL, INIT, Device, Path, Plan, Tensor

_MOVERS = ("__init__", "to", "cuda", "cpu", private_names.MODULE_APPLY, "forward")


def spare_gpu() -> torch.device:
    """One that is not the current one, so that a bare `.cuda()` shows."""
    assert gpus.simulated is not None
    return gpus.simulated.devices[(gpus.simulated.current + 1) % gpus.simulated.count]


def judge(candidates: Candidates, plan: Plan) -> tuple[Trial, Setup]:
    """The trial whose findings are the project's own, and how it was set up."""
    setup = _first_setup(plan)
    trial = trials.run(candidates, setup)
    if not trial.calls and not trial.findings and setup.placing.device.index != setup.current:
        # DataParallel, for one, wants its module on the first GPU.
        trial = trials.run(candidates, setup := _on_current(setup))
    if not trial.findings:
        return trial, setup
    for change, is_free in _other_inputs(candidates, plan, trial):
        if not trial.findings:
            break
        other = trials.run(candidates, other_setup := _merged(setup, change))
        gone = trial.findings.keys() - other.findings.keys()
        # With everything on the CPU, any module is right.
        is_fair = is_free or other.ends_on_gpu or gone <= trial.of_inputs
        if other.findings.keys() < trial.findings.keys() and other.calls >= trial.calls and is_fair:
            trial, setup = other, other_setup
    for other_setup, spared in _other_constructions(candidates, setup, trial):
        if trial.findings and (other := trials.run(candidates, other_setup)).calls >= trial.calls:
            trial.findings = {
                cause: found
                for cause, found in trial.findings.items()
                if cause in other.findings or found[0].code == spared
            }
    return trial, setup


def _first_setup(plan: Plan) -> Setup:
    assert gpus.simulated is not None
    setup = Setup(plan, Placing(spare_gpu()), gpus.simulated.current)
    forms = {each.form for each in plan.values() if isinstance(each, Device)}
    if gpus.simulated.is_default_type or torch.get_default_device().type != "cpu":
        return _on_current(setup)
    if forms & {"index", "indices"}:  # Whoever passes a rank makes that GPU current.
        return replace(setup, current=setup.placing.device.index)
    # `use_cuda=True` has no way to name another GPU.
    return _on_current(setup) if "switch" in forms else setup


def _on_current(setup: Setup) -> Setup:
    assert gpus.simulated is not None
    return replace(setup, placing=replace(setup.placing, device=gpus.simulated.devices[setup.current]))


def _merged(setup: Setup, change: Plan | list[Path]) -> Setup:
    if isinstance(change, list):
        return replace(setup, placing=replace(setup.placing, on_host=(*setup.placing.on_host, *change)))
    return replace(setup, plan=values.changed(setup.plan, change))


def _other_inputs(candidates: Candidates, plan: Plan, trial: Trial) -> Iterator[tuple[Plan | list[Path], bool]]:
    """Inputs to leave on the host, or to replace, and whether their names say that the result may be there too."""
    tensors = {path: each for path, each in plan.items() if path[:1] == CALL and isinstance(each, Tensor)}
    lengths = [path for path in tensors if any(map(names.may_be_on_host, path[1:]))]
    integers = [path for path, each in tensors.items() if not each.dtype.startswith("float")]
    arguments = list(dict.fromkeys(path[:2] for path in tensors))
    is_wanted_on_host = any(found[0].code == codes.HOST_ONLY.name for found in trial.findings.values())
    groups = [lengths, integers, *([each] for each in (*arguments, *list(tensors)[:8]))]
    for group in dict.fromkeys(map(tuple, filter(None, [*groups, arguments * bool(trial.of_inputs)]))):
        if is_wanted_on_host or not any(names.goes_with_the_batch(path[-1]) for path in group):
            yield list(group), set(group) <= set(lengths)
    for path in list(tensors)[1:] or [each for each in tensors if not tensors[each].dtype.startswith("float")]:
        if not candidates.is_surely_a_tensor(path) and not names.goes_with_the_batch(path[-1]):
            yield {path: values.of(2 if path in integers else 0.5)}, False


def _other_constructions(candidates: Candidates, setup: Setup, trial: Trial) -> Iterator[tuple[Setup, str | None]]:
    """Each is as good as the first, so a finding must show in all, but for those with the code that is given."""
    made = [p for p, each in setup.plan.items() if p[:1] == INIT and isinstance(each, Tensor | values.DefaultTensor)]
    for group in dict.fromkeys(map(tuple, filter(None, [made, *([each] for each in made[:4])]))):
        yield _merged(setup, list(group)), None
    on_current = _on_current(setup)
    if any(isinstance(each, Device) and each.form in ("name", "device") for each in setup.plan.values()):
        # The code may test `device == "cuda"`.
        yield replace(on_current, placing=replace(on_current.placing, is_bare=True)), codes.HARDCODED.name
    if switches := tuple(dict.fromkeys(name for kind in (candidates.kind, *trial.inside) for name in _settable(kind))):
        yield replace(on_current, switches=switches), codes.HARDCODED.name
    if not any(isinstance(each, Device) for each in setup.plan.values()) and candidates.takes_any_keyword:
        yield _merged(setup, {(*INIT, "device"): Device("device")}), None


def _settable(kind: type) -> Iterator[str]:
    """The attributes about the device that a method such as `set_device` is there to change."""
    for method in code.methods_of(kind):
        for node in ast.walk(method) if method.name not in _MOVERS else ():
            match node:
                case ast.Assign([ast.Attribute(ast.Name("self"), name)]) if names.device_for(name, None):
                    yield name
