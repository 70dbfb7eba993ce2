"""Runs a torch operation by its rules: checks the devices of its operands, and gives its results their device."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from devtypes._core import codes
from devtypes._core.codes import Code
from devtypes._ops import Role, Rule
from devtypes._runtime.base import internals, mode
from devtypes._runtime.base.errors import SimulationError
from devtypes._runtime.base.internals import is_deterministic
from devtypes._runtime.base.mode import HANDLER_DEPTH, Args, Handler, Kwargs
from devtypes._runtime.device import autocast, bounds, gpus, randomness, widening
from devtypes._runtime.device.kinds import GpuKind, Requirement
from devtypes._runtime.device.limits import Limits, no_kernel, refuse
from devtypes._runtime.events import faults, policy
from devtypes._runtime.handlers import syncs, wording
from devtypes._runtime.handlers.calls import BoundCall, Mismatch, Operand, bind, is_fixed
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import (
    CPU,
    MIXED,
    PlacedBy,
    Placement,
    common_placement,
    inherit,
    placement_of,
    tensors_in,
)

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_NO_DTYPE = re.compile(r"not implemented for '|Unsupported dtype|doesn't support tensors of type|Double but found Half")


class Operation:
    """Runs and checks the calls of one torch function that has no special handler."""

    def __init__(self, name: str, rules: tuple[Rule, ...], create: "Callable[[Operation], Handler]") -> None:
        self._create = create
        """Gives the handler for a call with a `device`, of which the rules know nothing."""
        self.name = name
        self.short_name = name.rpartition(".")[2]
        self.rules = rules
        self.is_random = any("random" in rule.traits for rule in rules)
        self.reduces = any(
            "reduction" in rule.traits or any(parameter.name == "reduction" for parameter in rule.parameters)
            for rule in rules
        )
        """Whether it is a reduction or a loss."""
        self._is_custom = name.startswith("torch.ops.") and not name.startswith(
            ("torch.ops.aten.", "torch.ops.profiler.")
        )
        demands = [parameter.device for rule in rules for parameter in rule.parameters]
        demands += [result.device for rule in rules for result in rule.results]
        self.is_plain = not self._is_custom and not any(map(is_fixed, filter(None, demands)))
        """Whether operands that are all on one device, whichever it is, are right and give results there."""
        self._gpus = simulated = gpus.simulated
        self._limits = None if simulated is None else Limits(simulated.kind, name)
        self._substitute = None if simulated is None else simulated.kind.substitutes.get(name)
        self.is_special = self._substitute is not None or (self._limits is not None and self._limits.is_special)
        """Whether a GPU runs it otherwise than the CPU does, whatever the dtype."""
        self.special_dtypes = frozenset() if self._limits is None else self._limits.dtypes
        self.is_casting = autocast.switch_of(None if simulated is None else simulated.kind)

    def run(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        if kwargs:
            if "device" in kwargs:
                return self._create(self)(function, args, kwargs)
            place = common_placement((*args, *kwargs.values()))
        else:
            place = common_placement(args)
        if place is None:
            return self._call(function, args, kwargs)
        if place is MIXED or not self.is_plain or (policy.current.careful and place.on_gpu):
            return self.run_checked(function, args, kwargs)
        if place.simulated and (self.is_special or self.special_dtypes or self.is_casting() or is_deterministic()):
            result = self.compute(function, args, kwargs, place)
        else:
            try:
                result = function(*args, **kwargs)
            except (RuntimeError, IndexError) as error:
                result = self.recover(error, function, args, kwargs, place)
        inherit(result, place.after_reduction(HANDLER_DEPTH) if self.reduces and place.on_gpu else place)
        return result

    def run_checked(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        """Run a torch call after checking each tensor's device against the function's signature (the slow path)."""
        places = [placement_of(tensor) for tensor in tensors_in([args, kwargs])]
        if not places:
            return function(*args, **kwargs)
        simulated = next((place for place in places if place.simulated), None)
        if simulated is not None and any(place.device.type == "meta" for place in places):
            result = function(*args, **kwargs)  # The meta kernel runs, not CUDA's.
            inherit([output for output in tensors_in(result) if not output.is_meta], simulated)
            return result

        call = bind(self.rules, args, kwargs)
        if call and self.short_name in ("index_put", "index_put_"):
            _exempt_filling_value(call)
        mismatch = None if call is None else call.mismatch()
        if call and simulated is not None and self._has_unruled_stray(function, call, simulated):
            return mode.look_inside(function, args, kwargs)
        if call and mismatch and simulated is not None:
            if mode.can_look_inside(function):
                return mode.look_inside(function, args, kwargs)  # The operators that it calls have the last word.
            self._report_wrong_operands(call)
            mismatch = None
        return self._run_matched(function, args, kwargs, call, mismatch, places)

    def _run_matched(
        self,
        function: Any,
        args: Args,
        kwargs: Kwargs,
        call: BoundCall | None,
        mismatch: Mismatch | None,
        places: list[Placement],
    ) -> Any:
        """Run a torch call and record its results' devices. A `mismatch` is between real devices, so torch raises."""
        place, operand = _result_place(call, places)
        generator = randomness.among(args, kwargs)
        randomness.check(generator, operand)
        if call and not mismatch:
            syncs.check_call(self.short_name, call)
        try:
            result = self.compute(function, args, kwargs, place)
        except Exception as error:
            # On real devices torch itself objects, and the watcher only says why.
            if mismatch:
                faults.explain(error, *_fault_details(mismatch))
            elif generator is not None:
                randomness.explain(error, generator, FaultOperand("the result", place))
            raise
        _place_results(result, call, place)
        return result

    def _has_unruled_stray(self, function: Any, call: BoundCall, gpu: Placement) -> bool:
        """Return whether a `torch.nn.functional` call has a tensor off `gpu` for a parameter with no device rule.

        Only some of the function's paths read such a tensor.
        """
        is_layer = self.name.startswith("torch.nn.functional.") and mode.can_look_inside(function)
        return is_layer and any(
            operand.parameter.device is None and operand.place.device is not gpu.device for operand in call.operands
        )

    def _report_wrong_operands(self, call: BoundCall) -> None:
        """Report each operand that is on the wrong simulated device, and exempt it if the run keeps going."""
        while mismatch := call.mismatch():
            if (scalar := self._doubtful_scalar(call, mismatch)) is not None:
                call.exempt(scalar)
                continue
            blamed = faults.fail(wording.error_for(self.short_name, call, mismatch), *_fault_details(mismatch))
            if mismatch.reference is not None and blamed is not None and blamed.place is mismatch.reference.place:
                call.exempt(mismatch.reference)
            else:
                call.exempt(mismatch.wrong)

    def _doubtful_scalar(self, call: BoundCall, mismatch: Mismatch) -> Operand | None:
        """Return the CPU scalar behind a mismatch if this kind of GPU, unlike CUDA, may accept it.

        Otherwise return None.
        """
        if self._gpus is None or self._gpus.kind.checks_scalars or mismatch.reference is None:
            return None
        written = call.operands[0] if "inplace" in call.rule.traits else None
        inputs = (
            operand
            for operand in (mismatch.wrong, mismatch.reference)
            if operand is not written and operand.parameter.name != "out"
        )
        return next((operand for operand in inputs if operand.place.device is CPU and operand.tensor.dim() == 0), None)

    def compute(self, function: Any, args: Args, kwargs: Kwargs, place: Placement) -> Any:
        """Run the call on the CPU as a GPU would: under its autocast, within its limits, and from its random stream."""
        simulated, limits = self._gpus, self._limits
        if not place.simulated or simulated is None or limits is None:
            return self._call(function, args, kwargs)
        simulated.check_usable()
        if limits.requirement is not None:
            self._check_requirement(limits.requirement, args, kwargs, place)
        with ExitStack() as stack:
            if is_cast := self.is_casting():
                stack.enter_context(autocast.applied(simulated.kind))
            if self._is_custom:
                self._check_custom(simulated.kind, place)
            elif limits.may_apply(args, kwargs):
                stack.enter_context(limits.enforced(place))
            if self.is_random:
                stack.enter_context(randomness.drawing_from(simulated.generators[place.device.index]))
            if self._substitute:
                function = partial(self._substitute, function)
            try:
                if limits.is_slow_in_half and not is_cast and (half := widening.sole_half(args, kwargs)):
                    return widening.run(function, args, kwargs, half)
                return self._call(function, args, kwargs)
            except (RuntimeError, IndexError) as error:
                return self.recover(error, function, args, kwargs, place)

    def _check_requirement(self, requirement: Requirement, args: Args, kwargs: Kwargs, place: Placement) -> None:
        if requirement.dtypes and not any(tensor.dtype in requirement.dtypes for tensor in tensors_in([args, kwargs])):
            return
        call = bind(self.rules, args, kwargs)
        if call is not None and (refusal := requirement.check(call.values)) is not None:
            refuse(refusal, place)

    def _check_custom(self, kind: GpuKind, place: Placement) -> None:
        if re.fullmatch(kind.host_only, operator := self.name.removeprefix("torch.ops.").replace(".", "::")):
            refuse(no_kernel(kind, operator), place)

    def _call(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        if not self._is_custom or internals.call_past_modes is None or gpus.simulated is None:
            return function(*args, **kwargs)
        with mode.switched_on():  # The kernel may be the user's Python code.
            return internals.call_past_modes(function, (), args, kwargs)

    def recover(self, error: Exception, function: Any, args: Args, kwargs: Kwargs, place: Placement) -> Any:
        """Return the GPU's result for a call that failed only because the CPU lacks a kernel for its dtype.

        Otherwise raise.
        """
        if isinstance(error, IndexError) and self.short_name in bounds.READ_INDICES:
            bounds.raise_as_on_gpu(error, place)
        if not isinstance(error, RuntimeError) or hasattr(error, "__notes__"):
            raise error
        if not place.simulated or self._gpus is None or self._limits is None:
            raise error
        self._gpus.memory.explain(error, place.device)
        if "'CPU' backend" in str(error):
            raise SimulationError(
                f"{self.name} has no CPU kernel for these arguments, so it cannot run on simulated GPUs"
            ) from None
        if not _NO_DTYPE.search(str(error)):
            raise error
        dtype = next(
            (tensor.dtype for tensor in tensors_in([args, kwargs]) if tensor.dtype in self._limits.extra_dtypes), None
        )
        if dtype is None or kwargs.get("out") is not None or any("inplace" in rule.traits for rule in self.rules):
            error.add_note(
                f"devtypes: the CPU's kernel failed; {self._gpus.kind.type.upper()} may have one for this dtype"
            )
            raise error
        result = widening.run(function, args, kwargs, dtype)
        if self.name.startswith("torch.fft."):
            widening.check_half_transform(self.short_name, args, kwargs, result)
        return result


def _exempt_filling_value(call: BoundCall) -> None:
    """Skip the device check for a one-element CPU value that `index_put` writes under one mask.

    torch accepts that value (canDispatchToMaskedFill).
    """
    if len(call.operands) != 3 or call.values.get("accumulate"):
        return
    target, mask, value = call.operands
    is_mask = mask.tensor.dtype in (torch.bool, torch.uint8) and mask.place.device is target.place.device
    if is_mask and value.place.device is CPU and value.tensor.dim() and value.tensor.numel() == 1:
        call.exempt(value)


def _result_place(call: BoundCall | None, places: list[Placement]) -> tuple[Placement, FaultOperand]:
    """Return the device of a call's result, and the argument that decides it. Without a signature, the first GPU."""
    if call is not None and (reference := call.reference(call.rule.results[0].device)) is not None:
        return reference.place, reference.for_fault
    place = next((candidate for candidate in places if candidate.on_gpu), places[0])
    return place, FaultOperand("the result", place)


def _fault_details(mismatch: Mismatch) -> tuple[list[FaultOperand], str | None, Code]:
    """Return the tensors involved, the advice and the error code for reporting an argument on the wrong device."""
    operand, demand = mismatch.wrong.for_fault, mismatch.wrong.parameter.device
    if mismatch.reference is not None:
        return [operand, mismatch.reference.for_fault], None, codes.MISMATCH
    if demand == "cpu":
        return [operand], f"pass {operand.label} through .cpu()", codes.HOST_ONLY
    return [operand], f'pass {operand.label} through .to("{demand}")', codes.MISMATCH


def _place_results(result: Any, call: BoundCall | None, place: Placement) -> None:
    if call is not None and isinstance(result, (tuple, list)):
        if "foreach" in call.rule.traits:
            for output, group in zip(result, call.groups(), strict=False):
                inherit(output, (call.reference("same", group) or group[0]).place)
        elif len(call.rule.results) == len(result):
            for output, promised in zip(result, call.rule.results, strict=True):
                inherit(output, _promised_place(call, promised.device, place))
    elif call is not None and call.rule.results[0].role is Role.ARRAY:
        place = _promised_place(call, call.rule.results[0].device, place)
    inherit(result, place)


def _promised_place(call: BoundCall, demand: str | None, otherwise: Placement) -> Placement:
    if demand == "cpu":
        return Placement(CPU, False, PlacedBy.HOST)
    reference = None if demand is None else call.reference(demand)
    return reference.place if reference else otherwise
