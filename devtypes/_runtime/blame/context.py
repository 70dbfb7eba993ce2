"""What is known at the moment of a fault: its operands, the running frames, and what the run noted beforehand."""

import ast
from dataclasses import dataclass
from functools import cached_property
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from devtypes._rules import diagnoses
from devtypes._rules.diagnoses import Basis, ClashFields, MoveAtUse, Step, Target
from devtypes._rules.fixes import targets
from devtypes._rules.fixes.expressions import combined_variables
from devtypes._rules.fixes.uses import movable_operands
from devtypes._runtime.blame import literals
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.builds import Builds
from devtypes._runtime.tracking.objects import is_a, stored
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import PlacedBy, Placement, recorded, tensors_in
from devtypes._runtime.tracking.scopes import DeviceExpression, Scopes, device_expressions, targets_on
from devtypes._source import syntax, variables
from devtypes._source.instructions import Instruction, site_at
from devtypes._source.sites import Site


@dataclass(frozen=True)
class Evidence:
    """The device expressions in scope and the modules built, which a run records in order to explain a later error."""

    scopes: Scopes
    builds: Builds


class FaultContext:
    """The operands and running frames of one device error, from which the line to change is found.

    `wrong` is on the wrong device, and `reference` is what it meets, if anything.
    """

    def __init__(
        self, wrong: FaultOperand | None, reference: FaultOperand | None, evidence: Evidence | None, advice: str
    ) -> None:
        self.wrong, self.reference, self.evidence = wrong, reference, evidence
        self.advice = advice
        """What the operator's own rule advises."""
        self.frame = frames.user_frame() or next(frames.stack())

    @cached_property
    def use(self) -> Site:
        """Return the operation that fails, as the user's code writes it."""
        return _running_site(self.frame)

    def frame_of(self, instruction: Instruction) -> FrameType | None:
        """Return the innermost running frame of an instruction's function."""
        return next((frame for frame in frames.stack() if frame.f_code is instruction[0]), None)

    def route_from(self, instruction: Instruction) -> tuple[Site, ...]:
        """Return the user's calls that lead from an instruction's function to the fault. Empty if it has returned."""
        sites = []
        for frame in frames.stack():
            if frames.owner_of(frame) is frames.Owner.USER:
                sites.append(_running_site(frame))
                if frame.f_code is instruction[0]:
                    return tuple(reversed(sites))
        return ()

    def targets_at(self, instruction: Instruction, site: Site | None = None) -> tuple[Target, ...]:
        """Return the expressions, such as `x.device`, that gave the right device when an instruction ran."""
        if self.reference is None:
            return ()
        site, route = site or site_at(instruction), self.route_from(instruction)
        noted = self._on_wanted_device(self.evidence.scopes.at(instruction) if self.evidence else [])
        if not noted and route and (frame := self.frame_of(instruction)) is not None:
            # The function is still running, so a variable that it has not assigned since tells the same.
            present = self._on_wanted_device(list(device_expressions(frame)))
            noted = [option for option in present if not variables.is_rebound(option.variable, site, route[0])]
        return self._as_targets(noted, site, route)

    def targets_here(self, place: Placement) -> tuple[Target, ...]:
        """Return the expressions that give a tensor's device at the failing operation."""
        return targets_on(place.device, device_expressions(self.frame))

    def clash(self) -> ClashFields:
        """Return the fields that all mismatch diagnoses share, such as both operands and the failing operation."""
        assert self.wrong is not None and self.reference is not None
        return ClashFields(
            wrong=self.diagnosed_wrong(),
            reference=self._diagnosed_reference(self.reference, self.wrong.place.root),
            use=self.use,
            contract="",
            move_at_use=self._move_at_use(self.wrong),
            operator_advice=self.advice,
        )

    def diagnosed_wrong(self) -> diagnoses.Operand:
        """Return the misplaced tensor as a finding describes it: its name, its device, and the lines that set it."""
        assert self.wrong is not None
        place = self.wrong.place
        events: list[tuple[diagnoses.Event, Instruction | None]] = [
            ("decided", place.root.line),
            ("computed", place.reduced),
            ("called", place.root.caller),
            ("passed on", place.via or place.line),
        ]
        steps: dict[tuple[str, int], Step] = {}
        for event, instruction in events if place.cause is not PlacedBy.UNKNOWN else ():
            if instruction is not None and frames.is_users(instruction):
                site = site_at(instruction)
                if not site.shares_line(self.use) or event == "decided":
                    steps.setdefault((site.path, site.line), Step(event, site))
        device = diagnoses.NamedDevice(str(place.device), "fixed") if place.on_gpu else _off_gpu(place)
        return diagnoses.Operand(self.name_of(self.wrong), device, tuple(steps.values()))

    def variable_for(self, operand: FaultOperand) -> ast.expr | None:
        """Return the variable or attribute by which the failing operation names a tensor."""
        nodes = [node for node in ast.walk(self.use.node) if isinstance(node, ast.Name | ast.Attribute)]
        return next((node for node in nodes if _holds(node, self.frame, operand)), None)

    def name_of(self, operand: FaultOperand) -> str:
        """Return an operand's variable in quotes, or else its description."""
        node = self.variable_for(operand)
        return operand.label if node is None else f'"{self.use.text(node)}"'

    def expression_for(self, operand: FaultOperand, frame: FrameType | None = None) -> ast.expr | None:
        """Return the one argument that is `operand`, in the failing operation or in the call that `frame` is making."""
        frame = frame or self.frame
        parts = movable_operands(_running_site(frame).node)
        found = [part for part in parts if _holds(part, frame, operand)]
        if not found:
            is_operation = frame is self.frame
            found = [part for part in parts if _is_computed_from(part, frame, operand.place, is_operation)]
        return found[0] if len(found) == 1 else None

    def _diagnosed_reference(self, reference: FaultOperand, wrong_origin: Placement) -> diagnoses.Operand:
        place, name = reference.place, self.name_of(reference)
        history = []
        if (
            place.cause in (PlacedBy.CHOSEN, PlacedBy.CURRENT_GPU)
            and place.line is not None
            and frames.is_users(place.line)
        ):
            history.append(Step("decided", site_at(place.line)))
        if not place.on_gpu:
            return diagnoses.Operand(name, _off_gpu(place), tuple(history))
        return diagnoses.Operand(name, _gpu_as_seen_from(place, wrong_origin), tuple(history))

    def _move_at_use(self, wrong: FaultOperand) -> MoveAtUse | None:
        """Return where `wrong` can be moved: as it leaves the function that made it, or else in the operation."""
        if isinstance(wrong.tensor, nn.Parameter) or wrong.tensor is None:
            return None
        made = wrong.place.root.batch or wrong.place.root.line
        maker = self.frame_of(made) if made is not None and frames.is_users(made) else None
        for frame in dict.fromkeys(filter(None, (maker, self.frame))):
            if (operand := self.expression_for(wrong, frame)) is not None:
                site = _running_site(frame)
                options = self._on_wanted_device(list(device_expressions(frame)))
                if found := self._as_targets(options, site, (site,)):
                    return MoveAtUse(site, operand, found)
        return None

    def _on_wanted_device(self, options: list[DeviceExpression]) -> list[DeviceExpression]:
        """Return the expressions that give the correctly placed operand's device, or else a device of the same type."""
        assert self.reference is not None
        wanted = self.reference.place.device
        # A bare "cuda" is the GPU that is current.
        is_current = self.reference.place.root.cause is PlacedBy.CURRENT_GPU
        same = (wanted, torch.device(wanted.type)) if is_current else (wanted,)
        if exact := [option for option in options if option.device in same]:
            return exact
        # A note from an earlier call may show another GPU. The first GPU may be the very one that is hard-coded.
        avoids_first = self.wrong is not None and self.wrong.place.on_gpu
        alike = [option for option in options if option.device.type == wanted.type]
        return [option for option in alike if not (avoids_first and option.device.index == 0)]

    def _as_targets(self, options: list[DeviceExpression], site: Site, route: tuple[Site, ...]) -> tuple[Target, ...]:
        """Return device expressions as choices for a fix, marking those that gave the right operand its device."""
        assert self.reference is not None
        origin = self.reference.place.root
        is_weight = isinstance(self.reference.tensor, nn.Parameter)
        feeding = set(targets.names_feeding(route[0])) if route and not is_weight else set()
        if (moved := syntax.receiver(site.node)) is not None:
            feeding -= set(targets.names_in_operands(moved))
        found = []
        for option in options:
            is_tensor = option.basis in (Basis.INPUT, Basis.OTHER_TENSOR)
            follows = is_tensor and (option.origin is origin or option.variable in feeding)
            if option.basis in (Basis.USED_MEMBER, Basis.OTHER_MEMBER) and option.origin is origin:
                found.append(Target(option.expression, Basis.REFERENCE_MEMBER))
            else:
                found.append(Target(option.expression, Basis.REFERENCE if follows else option.basis))
        return tuple(found)


def value_of(node: ast.expr, frame: FrameType) -> Any:
    """Return what a name or a chain of attributes stands for, or None. It runs none of the program's code."""
    if isinstance(node, ast.Attribute):
        return stored(value_of(node.value, frame)).get(node.attr)
    if isinstance(node, ast.Name):
        scopes = (frame.f_locals, frame.f_globals, frame.f_builtins)
        return next((scope[node.id] for scope in scopes if node.id in scope), None)
    return None


def _running_site(frame: FrameType) -> Site:
    return site_at((frame.f_code, frame.f_lasti))


def _holds(node: ast.expr, frame: FrameType, operand: FaultOperand) -> bool:
    return operand.tensor is not None and value_of(node, frame) is operand.tensor


def _is_computed_from(part: ast.expr, frame: FrameType, place: Placement, is_operation: bool) -> bool:
    """Return whether an argument has its device only from the tensor whose creation or move decided `place`."""
    if (value := value_of(part, frame)) is not None:
        return is_a(value, Tensor) and _shares_origin(value, place)
    if not is_operation or isinstance(part, ast.Name | ast.Constant | ast.Starred | ast.Slice):
        return False
    origin = site_at(place.root.line).node if place.root.line is not None else None
    tensors = [tensor for node in combined_variables(part, origin) for tensor in _tensors_of(node, frame)]
    if any((own := recorded(tensor)) is not None and own.device != place.device for tensor in tensors):
        return False
    return any(node is origin for node in ast.walk(part)) or any(_shares_origin(tensor, place) for tensor in tensors)


def _tensors_of(node: ast.expr, frame: FrameType) -> list[Tensor]:
    value = value_of(node, frame)
    return list(tensors_in(value)) if is_a(value, (Tensor, list, tuple, dict)) else []


def _shares_origin(tensor: Tensor, place: Placement) -> bool:
    own = recorded(tensor)
    return own is not None and own.root is place.root


def _off_gpu(place: Placement) -> diagnoses.NamedDevice:
    return diagnoses.CPU if place.device.type == "cpu" else diagnoses.NamedDevice(str(place.device), "fixed")


def _gpu_as_seen_from(place: Placement, wrong_origin: Placement) -> diagnoses.NamedDevice:
    """Return a GPU's name, and whether it is fixed or the caller's choice where the misplaced tensor was made.

    It is that function's caller who chooses, unless the function itself names the GPU.
    """
    label, decided = str(place.device), place.root.line
    if decided is None or wrong_origin.line is None or decided[0] is not wrong_origin.line[0]:
        return diagnoses.NamedDevice(label, "chosen")
    site = site_at(decided)
    if (literal := literals.named_at(site)) is not None:
        return diagnoses.NamedDevice(label, "auto" if literals.is_conditional(literal) else "fixed")
    is_bare_cuda = site.call is not None and site.callee == "cuda" and not site.call.args
    return diagnoses.NamedDevice(label, "fixed" if is_bare_cuda else "chosen")
