"""Runs an operation by its rules: checks where its operands are, and places its results."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from devtypes._core import codes
from devtypes._core.codes import Code
from devtypes._ops import Role, Rule
from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.errors import SimulationError
from devtypes._runtime.base.internals import is_any_autocast_enabled
from devtypes._runtime.base.mode import HANDLER_DEPTH, Args, Handler, Kwargs
from devtypes._runtime.device import autocast, gpus, randomness
from devtypes._runtime.events import faults, policy
from devtypes._runtime.handlers import syncs, wording
from devtypes._runtime.handlers.calls import Breach, Call, bind, is_fixed
from devtypes._runtime.tracking.parties import Party
from devtypes._runtime.tracking.placement import (
    CPU,
    MIXED,
    Cause,
    Placement,
    common_placement,
    inherit,
    placement_of,
    tensors_in,
)

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_NO_DTYPE = re.compile(r"not implemented for '|Unsupported dtype")


class Operation:
    def __init__(self, name: str, rules: tuple[Rule, ...], create: "Callable[[Operation], Handler]") -> None:
        self._create = create
        """Gives the handler for a call with a `device`, of which the rules know nothing."""
        self.name = name
        self.short_name = name.rpartition(".")[2]
        self.rules = rules
        self.is_random = any("random" in rule.traits for rule in rules)
        self._reduces = any(
            "reduction" in rule.traits or any(each.name == "reduction" for each in rule.parameters) for rule in rules
        )
        """Whether it is a reduction or a loss."""
        self._is_custom = name.startswith("torch.ops.") and not name.startswith(
            ("torch.ops.aten.", "torch.ops.profiler.")
        )
        demands = [each.device for rule in rules for each in rule.parameters]
        demands += [each.device for rule in rules for each in rule.results]
        self._is_plain = not self._is_custom and not any(map(is_fixed, filter(None, demands)))
        """Whether operands that are all on one device, whichever it is, are right and give results there."""

    def run(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        if kwargs:
            if "device" in kwargs:
                return self._create(self)(function, args, kwargs)
            place = common_placement((*args, *kwargs.values()))
        else:
            place = common_placement(args)
        if place is None:
            return self._call(function, args, kwargs)
        if place is MIXED or not self._is_plain or (policy.current.careful and place.on_gpu):
            return self.run_checked(function, args, kwargs)
        if place.simulated and is_any_autocast_enabled():
            result = self.compute(function, args, kwargs, place)
        else:
            try:
                result = function(*args, **kwargs)
            except RuntimeError as error:
                self._refuse_if_cuda_only(error, place)
                raise
        inherit(result, place.after_reduction(HANDLER_DEPTH) if self._reduces and place.on_gpu else place)
        return result

    def run_checked(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        """The slow path, for mixed devices and whatever else needs the arguments matched to a rule."""
        places = [placement_of(each) for each in tensors_in([args, kwargs])]
        if not places:
            return function(*args, **kwargs)
        if any(each.device.type == "meta" for each in places) and any(each.simulated for each in places):
            result = function(*args, **kwargs)  # The meta kernel runs, not CUDA's.
            computed = [each for each in tensors_in(result) if not each.is_meta]
            inherit(computed, next(each for each in places if each.simulated))
            return result
        call = bind(self.rules, args, kwargs)
        breach = call and call.breach()
        if call and breach and any(each.simulated for each in places):
            if mode.can_look_inside(function):
                return mode.look_inside(function, args, kwargs)  # The operators that it calls have the last word.
            while breach:
                suspect = faults.fail(wording.error_for(self.short_name, call, breach), *_grounds(breach))
                is_anchor = breach.anchor is not None and suspect is not None and suspect.place is breach.anchor.place
                call.excuse(breach.anchor if breach.anchor and is_anchor else breach.offender)
                breach = call.breach()

        anchor = call and call.anchor(call.rule.results[0].device)
        place = anchor.place if anchor else next((each for each in places if each.on_gpu), places[0])
        generator = randomness.among(args, kwargs)
        randomness.check(generator, anchor.party if anchor else Party("the result", place))
        if call and not breach:
            syncs.check_call(self.short_name, call)
        try:
            result = self.compute(function, args, kwargs, place)
        except Exception as error:
            # On real devices torch itself objects, and the watcher only says why.
            if breach:
                faults.explain(error, *_grounds(breach))
            elif generator is not None:
                randomness.explain(error, generator, Party("the result", place))
            raise
        _place_results(result, call, place)
        return result

    def compute(self, function: Any, args: Args, kwargs: Kwargs, place: Placement) -> Any:
        """Do the work on the CPU as a GPU would: under that GPU's autocast, and from its random stream."""
        with ExitStack() as stack:
            if place.simulated and gpus.simulated is not None:
                gpus.simulated.check_usable()
                if is_any_autocast_enabled():
                    args, kwargs = stack.enter_context(autocast.as_on_cuda(self.short_name, args, kwargs))
                if self.is_random:
                    stack.enter_context(randomness.drawing_on(place.device))
            try:
                return self._call(function, args, kwargs)
            except RuntimeError as error:
                self._refuse_if_cuda_only(error, place)
                raise

    def _call(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        if not self._is_custom or internals.call_past_modes is None or gpus.simulated is None:
            return function(*args, **kwargs)
        with mode.switched_on():  # The kernel may be the user's Python code.
            return internals.call_past_modes(function, (), args, kwargs)

    def _refuse_if_cuda_only(self, error: RuntimeError, place: Placement) -> None:
        if place.simulated and "'CPU' backend" in str(error):
            raise SimulationError(
                f"{self.name} has no CPU kernel for these arguments, so it cannot run on simulated GPUs"
            ) from None
        if place.simulated and _NO_DTYPE.search(str(error)) and not hasattr(error, "__notes__"):
            error.add_note("devtypes: simulated GPUs use the CPU's kernels, so CUDA may have one for this dtype")


def _grounds(breach: Breach) -> tuple[list[Party], str | None, Code]:
    party, demand = breach.offender.party, breach.offender.parameter.device
    if breach.anchor is not None:
        return [party, breach.anchor.party], None, codes.MISMATCH
    if demand == "cpu":
        return [party], f"pass {party.label} through .cpu()", codes.HOST_ONLY
    return [party], f'pass {party.label} through .to("{demand}")', codes.MISMATCH


def _place_results(result: Any, call: Call | None, place: Placement) -> None:
    if call is not None and isinstance(result, (tuple, list)):
        if "foreach" in call.rule.traits:
            for each, group in zip(result, call.groups(), strict=False):
                inherit(each, (call.anchor("same", group) or group[0]).place)
        elif len(call.rule.results) == len(result):
            for each, promised in zip(result, call.rule.results, strict=True):
                inherit(each, _promised_place(call, promised.device, place))
    elif call is not None and call.rule.results[0].role is Role.ARRAY:
        place = _promised_place(call, call.rule.results[0].device, place)
    inherit(result, place)


def _promised_place(call: Call, demand: str | None, otherwise: Placement) -> Placement:
    if demand == "cpu":
        return Placement(CPU, False, Cause.HOST)
    anchor = None if demand is None else call.anchor(demand)
    return anchor.place if anchor else otherwise
