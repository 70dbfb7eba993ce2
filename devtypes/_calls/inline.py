"""Generates the source code with which a wrapper checks the common case inline: torch tensors and plain types.

That code can only accept a call. Any call that it cannot accept goes on to the full checks.
"""

from dataclasses import dataclass, replace
from typing import Any

from devtypes._core.spec import DeviceSpec
from devtypes._core.tags import DeviceTag, FrameworkTag
from devtypes._frameworks import lookup
from devtypes._hints import nodes
from devtypes._hints.contract import Contract
from devtypes._hints.nodes import ANYTHING, Node
from devtypes._hints.plain import Plain
from devtypes._hints.shapes import ShapeRule


@dataclass(frozen=True)
class _Tensor:
    """Describes what an annotation asks of a parameter or result that is a single torch tensor."""

    tags: tuple[DeviceTag, ...] = ()
    shape: ShapeRule | None = None
    optional: bool = False


def _with_tags(tensor: _Tensor, tags: tuple[DeviceTag | FrameworkTag, ...]) -> _Tensor | None:
    """Return `tensor` with more device tags, or None if a tag names a framework, which is not checked inline."""
    devices = tuple(tag for tag in tags if isinstance(tag, DeviceTag))
    return replace(tensor, tags=tensor.tags + devices) if len(devices) == len(tags) else None


class Inliner:
    """Writes the source lines of a wrapper's body, with inline checks.

    `constants` is the list that the body knows as `_dt`; its first item is the check.
    """

    def __init__(self, contract: Contract, constants: list[Any]) -> None:
        self._contract, self._constants = contract, constants
        self._torch = lookup.TORCH.loaded()
        self._locals: dict[str, str] = {}
        """The name of the local that holds each variable's device."""
        self._binders: dict[str, list[int]] = {}
        """The positions of the parameters that may have bound each variable."""
        self._certain: set[str] = set()
        """The variables that are never unbound."""

    def body(self, call: str, values: str, fallback: list[str]) -> list[str] | None:
        """Return the source lines of the body, or None if a parameter cannot be checked inline.

        `fallback` holds the lines that check everything the slow way.
        """
        contract = self._contract
        if contract.late_fields or contract.assigned or contract.own_framework or contract.lasting:
            return None
        tensors: dict[int, _Tensor] = {}
        conditions = []
        for position, node in enumerate(contract.nodes):
            if isinstance(node, Plain):
                conditions.append(self._plain_argument(node, position))
            elif node is not ANYTHING:
                if (tensor := self._as_tensor(node)) is None:
                    return None
                tensors[position] = replace(tensor, optional=tensor.optional or contract.defaults[position] is None)

        lines = []
        if contract.own_device:
            self._locals["self"], self._binders["self"] = "_dt_own", [0]
            lines.append(f"_dt_own = {self._constant(lookup.own_device)}({contract.names[0]})")
        # Required tensors come first, so that they are the ones to bind the variables.
        ordered = sorted(tensors.items(), key=lambda item: item[1].optional)
        conditions[:0] = [self._tensor_argument(tensor, position, lines) for position, tensor in ordered]

        inner = self._checked_call(call, values, tensors)
        if not conditions:
            return lines + inner
        test = ["if (", f"    {conditions[0]}", *(f"    and {condition}" for condition in conditions[1:]), "):"]
        return [*lines, *test, *(f"    {line}" for line in inner), *fallback]

    def _checked_call(self, call: str, values: str, tensors: dict[int, _Tensor]) -> list[str]:
        """Return the lines that check the arguments' shapes, make the call and check its result."""
        contract = self._contract
        shaped = {contract.names[position]: tensor for position, tensor in tensors.items() if tensor.shape}
        result = self._as_tensor(contract.result)
        lines = self._shapes(shaped, values) if shaped or (result and result.shape) else []
        axes = "_dt_axes" if lines else "None"
        lines += self._result(call, result)
        if contract.result is not ANYTHING or contract.stream:
            lines.append(f"return _dt[0].finish(_dt_result, {values}, {self._bound()}, {axes})")
        return lines

    def _as_tensor(self, node: Node) -> _Tensor | None:
        """Return the devices and shape that an annotation asks of one torch tensor, or None if not inlinable."""
        if self._torch is None:
            return None
        if isinstance(node, nodes.DevicesOnly):
            return self._as_tensor(node.inner)
        if isinstance(node, Plain):
            return _Tensor() if node.exact and node.classes == (self._torch.Tensor,) else None
        if isinstance(node, nodes.OneOf):
            return self._as_optional_tensor(node)
        if isinstance(node, nodes.AllOf) and len(node.parts) == 2:  # An override's own check, and the inherited one.
            own, inherited = map(self._as_tensor, node.parts)
            return _with_tags(own, inherited.tags) if own and inherited and not inherited.shape else None
        if isinstance(node, nodes.Shaped):
            inner = self._as_tensor(node.inner)
            return replace(inner, shape=node.rule) if inner and not node.rule.reads_arguments else None
        if isinstance(node, nodes.ArrayNode):
            return _with_tags(_Tensor(), node.tags) if node.torch_only and not node.scalar else None
        if isinstance(node, nodes.Tagged):
            inner = self._as_tensor(node.inner)
            return inner and _with_tags(inner, node.tags)
        return None

    def _as_optional_tensor(self, union: nodes.OneOf) -> _Tensor | None:
        others = [arm for arm in union.arms if not (isinstance(arm, Plain) and arm.classes == (type(None),))]
        if len(union.arms) != 2 or len(others) != 1:
            return None
        inner = self._as_tensor(others[0])
        return inner and replace(inner, optional=True)

    def _plain_argument(self, node: Plain, position: int) -> str:
        name = self._contract.names[position]
        if node.exact:
            test = f"_dt_isinstance({name}, {self._constant(node.classes)})"
            is_default = self._contract.defaults[position] is None
            return f"({name} is None or {test})" if is_default else test
        return f"({self._compiling()} or {self._constant(node.accepts)}({name}) or _dt[0].refuse({position}, {name}))"

    def _tensor_argument(self, tensor: _Tensor, position: int, preamble: list[str]) -> str:
        name = self._contract.names[position]
        tests = [f"_dt_isinstance({name}, _dt_Tensor)"]
        for tag in tensor.tags:
            variable = tag.variable
            if variable is None or variable in self._certain:
                tests.append(self._is_on(tag, name))
                continue
            self._binders.setdefault(variable, []).append(position)
            is_new = variable not in self._locals
            local = self._locals.setdefault(variable, f"_dt_device{len(self._locals)}")
            bind = f"({local} := {name}.device) is not None"
            tests.append(bind if is_new else f"({bind} if {local} is None else {name}.device == {local})")
            if not tensor.optional:
                self._certain.add(variable)
            elif is_new:
                preamble.append(f"{local} = None")
        test = " and ".join(tests)
        return f"({name} is None or {test})" if tensor.optional else test

    def _is_on(self, tag: DeviceTag, name: str) -> str:
        if tag.variable is None:
            return "(" + " or ".join(self._is_on_spec(spec, name) for spec in tag.specs) + ")"
        if tag.variable not in self._locals:
            return "True"
        local = self._locals[tag.variable]
        test = f"{name}.device == {local}"
        return test if tag.variable in self._certain else f"({local} is None or {test})"

    def _is_on_spec(self, spec: DeviceSpec, name: str) -> str:
        if spec.torch_type is None:
            return "True"
        if spec.torch_type == "cpu" and not spec.device_index:
            return f"{name}.device == {self._constant(self._torch.device('cpu'))}"
        test = f"{name}.device.type == {spec.torch_type!r}"
        return test if spec.device_index is None else f"{test} and {name}.device.index == {spec.device_index}"

    def _shapes(self, shaped: dict[str, _Tensor], values: str) -> list[str]:
        parts = [
            f"None if {name} is None else ({name}.shape, {name}.dtype)"
            if tensor.optional
            else f"{name}.shape, {name}.dtype"
            for name, tensor in shaped.items()
        ]
        tensors = "".join(f"{name}, " for name in shaped)
        return [
            "_dt_axes = None",
            f"if not {self._compiling()}:",
            "    _dt_key = ()",
            "    try:",
            f"        _dt_key = ({', '.join(parts) or 'None'},)",
            "        _dt_axes = _dt[0].passed_shapes[_dt_key]",
            f"    except {self._constant(Exception)}:  # Not seen before, or a symbolic shape, which has no hash.",
            "        pass",
            "    if _dt_axes is None:",
            f"        _dt_axes = _dt[0].learn_shapes(_dt_key, {values}, ({tensors}))",
        ]

    def _result(self, call: str, tensor: _Tensor | None) -> list[str]:
        node = self._contract.result
        if node is ANYTHING and not self._contract.stream:
            return [f"return {call}"]
        lines = [f"_dt_result = {call}"]
        if isinstance(node, Plain) and node.exact and not self._contract.stream:
            return [*lines, f"if _dt_isinstance(_dt_result, {self._constant(node.classes)}):", "    return _dt_result"]
        if tensor is None:
            return lines
        tests = ["_dt_isinstance(_dt_result, _dt_Tensor)", *(self._is_on(tag, "_dt_result") for tag in tensor.tags)]
        lines.append(f"if {' and '.join(tests)}:")
        if tensor.shape is None:
            return [*lines, "    return _dt_result"]
        return [
            *lines,
            "    if _dt_axes is None:",
            "        return _dt_result",
            "    try:",
            "        _dt[0].passed_shapes[_dt_axes, _dt_result.shape, _dt_result.dtype]",
            "        return _dt_result",
            f"    except {self._constant(Exception)}:",
            "        pass",
        ]

    def _bound(self) -> str:
        """Return source code for a tuple of (name, parameter position, device), one per name as in `Device["d"]`."""
        entries = []
        for variable, positions in self._binders.items():
            if variable == "self" and self._contract.own_device:
                positions = positions[1:] or positions  # The contract asks the owner again itself.
            *earlier, last = positions
            choice = "".join(f"{at} if {self._contract.names[at]} is not None else " for at in earlier)
            entries.append(f"({variable!r}, {choice}{last}, {self._locals[variable]}), ")
        return f"({''.join(entries)})"

    def _compiling(self) -> str:
        return "False" if self._torch is None else f"{self._constant(self._torch.compiler.is_dynamo_compiling)}()"

    def _constant(self, value: object) -> str:
        if not any(value is known for known in self._constants):
            self._constants.append(value)
        return f"_dt[{next(at for at, known in enumerate(self._constants) if known is value)}]"
