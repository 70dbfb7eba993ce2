"""Runs a module on a simulated GPU, as its user would, and notes the faults."""

import ast
import inspect
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, is_dataclass
from typing import Any

import torch
from torch import Tensor, nn

from devtypes._core import codes
from devtypes._diagnostics.emit import Event
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.identity import CauseKey, cause_of
from devtypes._diagnostics.journal import MemoryJournal
from devtypes._runtime import session
from devtypes._runtime.events.faults import Fault
from devtypes._runtime.events.recorder import Recorder
from devtypes._runtime.tracking.placement import first_gpu
from devtypes._scenarios.probing import limits, shrink_layers
from devtypes._scenarios.probing.search import code, names
from devtypes._scenarios.probing.search.attempts import describe, seed
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.making import MadeUp, Maker, Placing
from devtypes._scenarios.probing.values import Plan

_TOSSES = 8
_NO_ONES_FAULT = re.compile(r"only be called in training mode|backward through the graph a second time")
"""Backward fails so only because the probe asks for it in eval mode, or again with state that was kept."""


@dataclass(frozen=True)
class Setup:
    plan: Plan
    placing: Placing
    current: int
    """The GPU that `.cuda()` means."""
    switches: tuple[str, ...] = ()
    """Attributes to set as a GPU's user would, on the module and on its parts."""


@dataclass
class Trial:
    findings: dict[CauseKey, list[Finding]] = field(default_factory=dict)
    steps: dict[CauseKey, str] = field(default_factory=dict)
    """When each cause was first met."""
    of_inputs: set[CauseKey] = field(default_factory=set)
    """The causes in which an input itself, untouched, is wanted on the host."""
    errors: dict[str, str] = field(default_factory=dict)
    """By step, what was raised that is no device fault."""
    calls: int = 0
    """How many calls returned."""
    ends_on_gpu: bool = False
    inside: set[type] = field(default_factory=set)


class Deaf(Recorder):
    """Goes on past every fault, and records none."""

    def __init__(self) -> None:
        super().__init__(MemoryJournal(), keep_going=True)

    def record(self, event: Event) -> None:
        pass


class _Listener(Recorder):
    def __init__(self, trial: Trial, maker: Maker) -> None:
        super().__init__(MemoryJournal(), keep_going=True)
        self._trial, self._maker = trial, maker
        self.step = "as it is built"
        self.errors: list[Exception] = []

    def record(self, event: Event) -> None:
        parties = event.parties if isinstance(event, Fault) else ()
        roots = [root for each in parties if isinstance(root := each.place.root, MadeUp)]
        if any(each.maker is not self._maker for each in roots):
            return  # An earlier attempt of the probe's has left it in a cache.
        if isinstance(event, Fault):
            self.errors = [event.error]
            if _NO_ONES_FAULT.search(str(event.error)):
                return
            if event.code is codes.UNSUPPORTED and any(self._maker.is_unusual(each.path) for each in roots):
                return
        assert isinstance(self.journal, MemoryJournal)
        super().record(event)
        for _, row in self.journal.take():
            finding = Finding.from_dict(row)
            self._trial.findings.setdefault(cause := cause_of(finding), []).append(finding)
            self._trial.steps.setdefault(cause, self.step)
            is_input = any(each.tensor is made for each in parties for made in self._maker.tensors)
            if is_input and finding.code == codes.HOST_ONLY.name:
                self._trial.of_inputs.add(cause)


def run(candidates: Candidates, setup: Setup) -> Trial:
    trial, maker = Trial(), Maker(candidates, setup.plan, setup.placing)
    listener = _Listener(trial, maker)

    def attempt(step: str, action: Any, *args: Any) -> Any:
        listener.step = step
        try:
            return action(*args)
        except (Exception, SystemExit) as error:
            if error not in listener.errors and not _NO_ONES_FAULT.search(str(error)):
                trial.errors[step] = "it runs out of memory" if limits.is_out_of_memory(error) else describe(error)
            return None

    def call(module: nn.Module) -> list[Tensor]:
        args, kwargs = maker.inputs()
        outputs = list(_tensors(module(*args, **kwargs)))
        trial.calls += 1
        trial.ends_on_gpu |= first_gpu(outputs) is not None
        return outputs

    def call_again(module: nn.Module) -> list[Tensor]:
        """With inputs that need gradients, if it takes such, or a module with no weights would have no backward."""
        maker.wants_gradients = True
        try:
            return call(module)
        except RuntimeError as error:
            if "grad" not in str(error):
                raise
        finally:
            maker.wants_gradients = False
        return call(module)

    with ExitStack() as stack:
        for context in (
            session.recording(listener),
            torch.accelerator.device_index(setup.current),
            torch.enable_grad(),
        ):
            stack.enter_context(context)
        seed()
        if (module := attempt("as it is built and moved", _build, maker, setup, trial)) is None:
            return trial
        for mode in ("train", "eval"):
            attempt(f"in {mode}()", module.train, mode == "train")
            if attempt(f"in {mode} mode", call, module) is not None:
                outputs = attempt(f"on its second call in {mode} mode", call_again, module)
                attempt(f"in the backward pass in {mode} mode", _backward, outputs or [])
                for _ in range(_TOSSES if mode == "train" and outputs is not None and _tosses_coins(trial) else 0):
                    attempt("on a later call in train mode, by chance", call, module)
    return trial


def _build(maker: Maker, setup: Setup, trial: Trial) -> nn.Module:
    module, device = maker.build(), setup.placing.device
    parts = [each for each in module.modules() if code.is_projects(type(each))]
    for part in parts:
        for name in setup.switches:
            if name in vars(part) and (wanted := names.device_for(name, vars(part)[name])) is not None:
                setattr(part, name, maker.device(wanted))
        with suppress(RuntimeError):  # A scripted module takes no hook.
            part.register_forward_hook(lambda part, *_: trial.inside.add(type(part)))
    shrink_layers.freeze_large_weights(module)
    kind = type(module)
    # A class that has taught only `cuda` to move its own tensors is moved with that.
    if kind.cuda is not nn.Module.cuda and kind.to is nn.Module.to and device.type == "cuda":
        if len(inspect.signature(module.cuda).parameters):
            module.cuda(device.index)
        else:
            torch.cuda.set_device(device)
            module.cuda()
    else:
        module.to(device)
    return module


def _tosses_coins(trial: Trial) -> bool:
    """Whether a part of the module has a branch that only some calls take, as an augmentation does."""
    tests = (
        node.test
        for kind in trial.inside
        for method in code.methods_of(kind)
        for node in ast.walk(method)
        if isinstance(node, ast.If | ast.IfExp)
    )
    return any(re.search(r"\brand|\.uniform|bernoulli", ast.unparse(each)) for each in tests)


def _backward(outputs: list[Tensor]) -> None:
    if ends := [each for each in outputs if each.requires_grad and each.layout is torch.strided]:
        torch.autograd.backward(ends, [torch.ones_like(each) for each in ends])


def _tensors(value: Any, depth: int = 4) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif depth and (is_dataclass(value) or isinstance(value, torch.distributions.Distribution)):
        yield from _tensors(getattr(value, "__dict__", {}), depth - 1)
    elif depth and isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensors(each, depth - 1)
