"""Finds the expressions, such as `x.device`, that are in scope at a line and give the wanted device."""

import ast
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from devtypes._rules import guesses
from devtypes._rules.diagnoses import Basis, Target
from devtypes._rules.fixes import proofs
from devtypes._rules.fixes.expressions import is_made_of
from devtypes._rules.fixes.targets import LAYERS_WITH_WEIGHT, names_by_nearness, names_in_statement
from devtypes._source import syntax, variables
from devtypes._source.sites import Site
from devtypes._source.syntax import last_name
from devtypes._static.context import Context
from devtypes._static.domain import objects
from devtypes._static.domain.queries import is_tensor, place_of
from devtypes._static.domain.references import Instance
from devtypes._static.domain.structures import Value
from devtypes._static.domain.values import Array, Const, DeviceValue, Operand, Param, Place, Scope, Symbolic
from devtypes._static.fixes.scopes import route_to, with_enclosing

_MOST_VARIABLES = 40
_MOST_REFERENCES = 8


class _Variable(NamedTuple):
    name: str
    value: Value


class TargetSearch:
    """Searches for expressions, such as `x.device`, that are valid at `site` and give the device of `reference`.

    `reference` is the tensor that is on the right device, and `use` is the operation that fails.
    """

    def __init__(self, ctx: Context, scope: Scope, site: Site, reference: Operand, use: ast.AST) -> None:
        *self._comprehensions, scope = with_enclosing(scope)
        self._ctx, self._scope, self._site, self._reference, self._use = ctx, scope, site, reference, use
        self._now = next(iter(route_to(ctx, scope, use)), None)
        """The line that the site's function has reached, if it is still running."""
        function = scope.function.node if scope.function else None
        self._parameters, self._required = syntax.parameters(function), syntax.required_parameters(function)

    def targets(self, leaving: Place | None = None) -> tuple[Target, ...]:
        """Return the expressions, such as `x.device`, that a fix could use to name the wanted device.

        `leaving` is the place that the code takes a tensor from. If that is a caller's device, it may well be the CPU,
        and the function's other tensors then say nothing.
        """
        wanted, function = self._reference.array.place, self._scope.function
        if wanted is None or (function is not None and self._site.nesting()[0] is not function.node):
            return ()
        in_scope = list(self._variables())
        tensors = [variable for variable in in_scope if self._is_tensor(variable)]
        references = islice(filter(self._follows_reference, tensors), _MOST_REFERENCES)
        found = [Target(f"{own.name}.device", Basis.REFERENCE, self._is_proven(own)) for own in references]
        has_reference = bool(found)
        if (device := self._device_variable(in_scope, wanted)) is not None:
            found.append(Target(device, Basis.DEVICE_VARIABLE))
        if has_reference:
            return tuple(found)
        if wanted.device.is_free and (leaving is None or not leaving.device.is_free):
            found += self._other_tensors(in_scope, tensors, wanted)
        found += self._tensors_of_module(wanted)
        if wanted.device.kind == "fixed" and wanted.how != "contract":
            found.append(Target(f'"{wanted.device}"', Basis.LITERAL))
        return tuple(found)

    def _variables(self) -> Iterator[_Variable]:
        """Yield the variables that have a known value at the line to be fixed, the nearest first."""
        mentioned = names_in_statement(self._site)
        others = map(str, islice(self._scope.slots, _MOST_VARIABLES))
        for name in dict.fromkeys([*names_by_nearness(self._site, self._now), "device", *others]):
            if (value := self._value_at_site(name, name in mentioned)) is not None:
                yield _Variable(name, value)

    def _value_at_site(self, name: str, is_mentioned: bool) -> Value | None:
        """Return the value of variable `name` at the line to be fixed, or None if it may be unset or has changed."""
        scope, site = self._scope, self._site
        for inner in self._comprehensions:
            if name in inner.slots:
                return inner.slots[name] if variables.is_bound_at(name, site) else None
        if name in self._parameters and variables.is_untouched_at(name, site):
            return scope.arguments.get(name)
        if name not in scope.slots or variables.is_rebound(name, site, self._now):
            return None
        was_tensor_on_entry = is_tensor(scope.arguments.get(name))
        if variables.is_carried(name, site) and not (was_tensor_on_entry or proofs.is_read_as_tensor(name, site)):
            return None
        is_bound = is_mentioned or name in self._parameters or variables.is_bound_at(name, site)
        return scope.slots[name] if is_bound else None

    def _is_argument(self, variable: _Variable) -> bool:
        """Return whether a variable is a parameter that still has its caller's value."""
        return variable.name in self._parameters and variable.value is self._scope.arguments.get(variable.name)

    def _is_tensor(self, variable: _Variable) -> bool:
        """Return whether there is enough evidence to ask a variable for its `.device`."""
        name, value = variable
        may_be_other = self._is_argument(variable) and proofs.is_optional_or_mixed(name, self._site)
        if may_be_other and not proofs.is_read_as_tensor(name, self._site):
            return False
        if is_tensor(value):
            return True
        if type(value) is not Symbolic or value.certainty <= 0:
            return False
        # A name such as "features" or "x" rules out neither a list nor a number.
        is_operand_in_module = value is self._reference.value and self._module() is not None
        return value.is_used or any(parent.is_used for parent in value.parents) or is_operand_in_module

    def _follows_reference(self, variable: _Variable) -> bool:
        """Return whether a variable holds the correctly placed tensor of the failing operation, or shares its device.

        Sharing counts only if both have the device from the same source.
        """
        if variable.value is self._reference.value:
            return True
        place, wanted = place_of(variable.value), self._reference.array.place
        return place is not None and wanted is not None and place.device == wanted.device and place.root is wanted.root

    def _other_tensors(self, in_scope: list[_Variable], tensors: list[_Variable], wanted: Place) -> Iterator[Target]:
        """Yield the tensors that are assumed to be on the wanted device, since the caller chose theirs too."""
        for variable in filter(self._is_left_to_caller, tensors):
            is_first_input = [variable.name] == self._required[1:2]
            if is_first_input and (wanted.device.kind == "own" or wanted.how == "contract"):
                # That an input is on its module's device is only assumed, unless it meets what the module gives.
                is_proven = self._is_always_tensor(variable) and self._meets_result(variable)
                yield Target(f"{variable.name}.device", Basis.INPUT, is_proven)
            else:
                yield Target(f"{variable.name}.device", Basis.OTHER_TENSOR)
        for name, value in in_scope:
            if place_of(value) is None and name != self._self_name() and proofs.is_read_as_tensor(name, self._site):
                yield Target(f"{name}.device", Basis.OTHER_TENSOR)

    def _is_left_to_caller(self, variable: _Variable) -> bool:
        """Return whether a tensor is where the caller put it. One that the function moves is expected elsewhere."""
        place, now = place_of(variable.value), place_of(self._scope.slots.get(variable.name))
        is_moved = now is not None and (now.how == "move" or not now.device.is_free)
        return place is not None and place.device.is_free and not is_moved

    def _is_proven(self, variable: _Variable) -> bool:
        """Return whether `variable` is sure to be a tensor on the device that the fix needs, in any call that works."""
        if guesses.names_criterion(syntax.callee_name(self._use)):
            return False  # That it combines its arguments is a guess.
        is_reference = variable.value is self._reference.value or self._makes_reference(variable)
        return self._is_always_tensor(variable) and (is_reference or self._meets_result(variable))

    def _makes_reference(self, variable: _Variable) -> bool:
        """Return whether the failing operation has an input that is plain arithmetic on `variable`, such as `x * 2`.

        A call such as `model(x)` does not count, since its result may be on any device.
        """
        is_current = self._ctx.scope is self._scope and self._scope.slots.get(variable.name) is variable.value
        if not is_current or not isinstance(self._use, (ast.BinOp, ast.Compare, ast.AugAssign)):
            return False
        return any(is_made_of(operand, variable.name) for operand in ast.iter_child_nodes(self._use))

    def _is_always_tensor(self, variable: _Variable) -> bool:
        """Return whether the variable is a tensor in every call, and not just in the one that is being followed."""
        name, value = variable
        if proofs.is_read_as_tensor(name, self._site) or proofs.is_declared_tensor(name, self._site):
            return True
        has_no_caller = any(frame.scope is self._scope and frame.called_at is None for frame in self._ctx.frames)
        return has_no_caller and is_tensor(value) and (name not in self._parameters or name in self._required)

    def _meets_result(self, variable: _Variable) -> bool:
        """Return whether the variable is an operand of arithmetic on the result of the operation that fails."""
        for node in self._now.ancestors() if self._now else ():
            if not isinstance(node, ast.BinOp):
                break
            if any(getattr(side, "id", None) == variable.name for side in (node.left, node.right)):
                return self._scope.slots.get(variable.name) is variable.value
        return False

    def _device_variable(self, in_scope: list[_Variable], wanted: Place) -> str | None:
        """Return a variable or attribute that holds the wanted device itself."""
        for name, value in in_scope:
            is_device = isinstance(value, (DeviceValue, Const)) and getattr(value, "part", "device") == "device"
            if guesses.names_device(name) and is_device and _agrees(value, wanted):
                return name
        if "device" in self._parameters and wanted.device.is_free and variables.is_untouched_at("device", self._site):
            return "device"
        if (argument := self._argument_of_reference(in_scope, wanted)) is not None:
            return argument
        top = self._scope
        while top.parent is not None:
            top = top.parent
        return "device" if _agrees(top.slots.get("device"), wanted) and self._is_global("device", top) else None

    def _argument_of_reference(self, in_scope: list[_Variable], wanted: Place) -> str | None:
        """Return the source text of the device argument that placed the correct tensor, as in `.to(args.device)`.

        Return None unless that text means the same at the line to be fixed.
        """
        given = syntax.device_argument(wanted.site.node) if wanted.site.source is self._site.source else None
        if given is None or not guesses.names_device(last_name(given)):
            return None
        text = ast.unparse(given)
        if not re.fullmatch(r"[\w.]+", text):
            return None
        root, module = text.partition(".")[0], self._module()
        is_local = wanted.scope is self._scope and any(variable.name == root for variable in in_scope)
        is_same_self = module is not None and wanted.scope is not None and wanted.scope.slots.get(root) is module
        is_shared = is_local or (is_same_self and root == self._self_name()) or self._is_global(root, wanted.scope)
        return text if is_shared else None

    def _is_global(self, name: str, there: Scope | None) -> bool:
        """Return whether `name` is a global, set on import and shadowed neither here nor in the scope
        `there`.
        """
        source = self._site.source
        for scope in (self._scope, there):
            while scope is not None and scope.parent is not None:
                body = scope.function.node if scope.function else None
                if name in scope.slots or (body and source.bindings(name, body.lineno, body.end_lineno or 0)):
                    return False
                scope = scope.parent
        if self._scope.function is None:
            return variables.is_bound_at(name, self._site)
        return variables.is_global_on_import(name, self._site)

    def _self_name(self) -> str:
        """Return the name of `self` in the method that contains the line to be fixed, or "" outside a method."""
        function = self._scope.function
        return next(iter(self._parameters), "") if function is not None and function.owner is not None else ""

    def _module(self) -> Instance | None:
        """Return the `nn.Module` whose method contains the line to be fixed, or None.

        `__init__` does not count, since the module has not been moved yet.
        """
        owner, function = self._scope.arguments.get(self._self_name()), self._scope.function
        is_built = function is not None and function.name != "__init__"
        return owner if is_built and type(owner) is Instance and owner.is_module else None

    def _tensors_of_module(self, wanted: Place) -> Iterator[Target]:
        """Yield expressions for the enclosing `nn.Module`'s device, taken from the tensors that it always has.

        `parameters()` comes last, since DataParallel's replicas lack it.
        """
        module, function = self._module(), self._scope.function
        if module is None or function is None or function.owner is None:
            return
        for key, site in module.sites.items():
            value, suffix = module.slots.get(key), ""
            is_layer = type(value) is Instance and value.cls is None
            if type(value) is Instance and is_layer and value.library.removeprefix("torch.nn.") in LAYERS_WITH_WEIGHT:
                value, suffix = value.slots.get("weight"), ".weight"
            is_registered = type(value) is Param or (key in module.buffers and type(value) is Array)
            if is_registered and str(key).isidentifier() and _agrees(value, wanted):
                around = site.source.ancestors(site.node)[-3:]
                if around[:1] == [function.owner.node] and getattr(around[1], "name", "") == "__init__":
                    yield Target(f"{self._self_name()}.{key}{suffix}.device", Basis.OWN_WEIGHT)
        parameters = objects.parameters(module)
        if parameters.members and _agrees(parameters, wanted):
            yield Target(f"next({self._self_name()}.parameters()).device", Basis.OWN_PARAMETERS)


def _agrees(value: Value | None, wanted: Place) -> bool:
    """Return whether a value is on the wanted device, or is assumed to be because the caller chooses both."""
    place = place_of(value)
    return place is not None and (place.device == wanted.device or (place.device.is_free and wanted.device.is_free))
