"""Finds the line to change when two operands are on different devices, and makes the diagnosis."""

import ast
from dataclasses import dataclass

from devtypes._rules import diagnoses
from devtypes._rules.diagnoses import Clash, ClashFields, Origin, Target
from devtypes._source.sites import Site
from devtypes._source.syntax import callee_name, keyword
from devtypes._static.checks import unregistered
from devtypes._static.checks.naming import diagnosed_operand, name_of
from devtypes._static.context import Context
from devtypes._static.domain.references import Instance
from devtypes._static.domain.values import Array, Cell, Operand, Place, Scope
from devtypes._static.fixes.operands import move_at_use
from devtypes._static.fixes.scopes import peek, route_to
from devtypes._static.fixes.targets import TargetSearch
from devtypes._static.source import api_names


def blame_priority(place: Place) -> int:
    """Return a score for how likely a device is the wrong one of two. Zero means the code did not choose it."""
    if place.left_behind is not None:
        return 4
    if place.how == "contract" or place.device.is_free:
        return 0
    return {"cpu": 3, "fixed": 2}.get(place.device.kind, 1)


@dataclass
class Conflict:
    """Two operands on different devices that meet in the operation `node`, from which the line to blame is found.

    `wrong` is on the device `found`, and `reference` is on `wanted`.
    """

    ctx: Context
    wrong: Operand
    found: Place
    reference: Operand
    wanted: Place
    node: ast.AST
    contract: str

    def cause(self) -> tuple[Clash | None, Place]:
        """Return the diagnosis for the line that caused the mismatch, or None, and the device placement at fault."""
        found, wanted = self.found, self.wanted
        if found.left_behind is not None:
            return unregistered.left_behind(self.ctx, found.left_behind, found.site, self._clash()), found
        may_follow_wanted = wanted.device.is_free or wanted.device.kind == "auto"
        if not self.contract and (may_follow_wanted or found.device.kind == "cpu"):
            if (copied := self._copied_before_move()) is not None:
                return copied, found
            if found.scope and found.scope.omitted and (omitted := self._omitted_device(found.scope)) is not None:
                return omitted, found._replace(site=omitted.site, scope=found.scope.omitted.caller)
        if not blame_priority(found) or (found.device.kind == "fixed" and not may_follow_wanted):
            return None, found
        return self._index_on_gpu() or self._misplaced(), found

    def meeting(self) -> diagnoses.Meeting:
        """Return the diagnosis that blames the failing operation itself, for when no earlier line is at fault."""
        parts = ast.walk(self.node) if isinstance(self.node, ast.expr | ast.AugAssign) else ()
        names = [part.id for part in parts if isinstance(part, ast.Name)]
        variable = next((name for name in names if self.ctx.scope.slots.get(name) is self.reference.value), "")
        fields = self._clash()
        fields["reference"] = self._diagnosed(self.reference, self.wanted)
        return diagnoses.Meeting(site=self.ctx.site(self.node), reference_variable=variable, **fields)

    def _clash(self) -> ClashFields:
        """Return the fields that all mismatch diagnoses share, such as both operands and the failing operation."""
        reference = self._diagnosed(self.reference, self.wanted)
        if self.wanted.how == "parameter":  # That a parameter's device is decided by the caller needs no note.
            reference = diagnoses.Operand(reference.name, reference.device)
        return {
            "wrong": self._diagnosed(self.wrong, self.found),
            "reference": reference,
            "use": self.ctx.site(self.node),
            "contract": self.contract,
            "move_at_use": move_at_use(self.ctx, self.wrong, self.reference, self.node),
            "operator_advice": "",
        }

    def _diagnosed(self, operand: Operand, place: Place) -> diagnoses.Operand:
        return diagnosed_operand(name_of(self.ctx, operand, self.node), place)

    def _targets(self, scope: Scope | None, site: Site) -> tuple[Target, ...]:
        if scope is None:
            return ()
        return TargetSearch(self.ctx, scope, site, self.reference, self.node).targets(leaving=self.found.previous)

    def _copied_before_move(self) -> diagnoses.CopiedBeforeMove | None:
        site, before_move = self.found.copied_at, self.wanted.previous
        if site is None or before_move is None or before_move.site != self.found.site:
            return None
        return diagnoses.CopiedBeforeMove(site=site, moved_at=self.wanted.site, **self._clash())

    def _omitted_device(self, callee: Scope) -> diagnoses.OmittedDevice | None:
        """Return a diagnosis that blames a call for omitting the device of the function that made the tensor."""
        if callee.omitted is None or (deciding := _deciding_parameter(callee, self.found.site)) is None:
            return None
        (name, takes_device), caller = deciding, callee.omitted.caller
        site = Site(caller.source, callee.omitted.call)
        return diagnoses.OmittedDevice(
            site=site,
            parameter=name,
            made_at=self.found.site,
            targets=self._targets(caller, site) if takes_device else (),
            route=route_to(self.ctx, caller, self.node),
            **self._clash(),
        )

    def _index_on_gpu(self) -> diagnoses.IndexOnGpu | None:
        """Return a diagnosis that blames a GPU index, if it indexes a tensor that was put on the CPU on purpose."""
        node, found = self.node, self.found
        if not isinstance(node, ast.Subscript) or found.device.kind != "cpu" or found.how not in ("move", "literal"):
            return None
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        index = next((part for part in parts if peek(self.ctx.scope, part) is self.reference.value), None)
        if index is None and not isinstance(node.ctx, ast.Load):
            return None  # The other operand may be the value that is assigned.
        fields = self._clash()
        fields["wrong"], fields["reference"] = fields["reference"], fields["wrong"]
        return diagnoses.IndexOnGpu(site=self.ctx.site(node), index=index, **fields)

    def _misplaced(self) -> diagnoses.Misplaced:
        found, before = self.found, self.found.previous
        call = found.site.call
        given = (keyword(call, "device") or next(iter(call.args), None)) if call else None
        return diagnoses.Misplaced(
            site=found.site,
            origin=_origin(found),
            targets=self._targets(found.scope, found.site),
            route=route_to(self.ctx, found.scope, self.node),
            named_at=found.named_at,
            was_right_before=before is not None and before.device.is_free and before.site == self.wanted.site,
            moves_to_tensor=bool(given and found.scope and isinstance(peek(found.scope, given), Array | Cell)),
            is_only_source=not self.ctx.spreads,
            **self._clash(),
        )


def _origin(place: Place) -> Origin:
    if place.how == "parameter" or place.how == "contract":
        return "given"
    is_built_in_call = place.how == "layer" and place.device.kind == "cpu" and _is_running_module(place.scope)
    return "layer in call" if is_built_in_call else place.how


def _is_running_module(scope: Scope | None) -> bool:
    """Return whether a scope is that of a module's method, other than its constructor."""
    if scope is None or scope.function is None or scope.function.owner is None or scope.function.name == "__init__":
        return False
    owner = next(iter(scope.arguments.values()), None)
    return type(owner) is Instance and owner.is_module


def _deciding_parameter(scope: Scope, origin: Site) -> tuple[str, bool] | None:
    """Return the omitted parameter that gives its device to the tensor made at `origin`, or by a like call nearby.

    The flag tells whether the parameter is the device itself, and not a tensor whose `.device` is read.
    """
    omitted = scope.omitted.names if scope.omitted else []
    if not omitted or scope.function is None or origin.call is None:
        return None
    calls = [origin.call]
    if api_names.is_factory(origin.callee):
        calls = [call for call in scope.source.calls_in(scope.function.node) if callee_name(call) == origin.callee]
    for call in calls:
        positional = call.args[0] if call.args and api_names.is_move(callee_name(call)) else None
        match keyword(call, "device") or positional:
            case ast.Attribute(ast.Name(name), "device") if name in omitted:
                return name, False
            case ast.Name(name) if name in omitted and call is origin.call:
                return name, True
    return None
