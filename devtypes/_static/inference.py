"""Infers which of a function's tensors share a device, by running it with each parameter on a device of its own."""

import ast
from collections.abc import Hashable, Iterator
from dataclasses import replace

from devtypes._core.tags import ALIASES, DeviceTag, parse_device
from devtypes._rules import guesses
from devtypes._source import imports
from devtypes._source.sites import Site
from devtypes._source.syntax import Definition, end, has_no_body, last_name, start
from devtypes._static.context.proof import Attempt
from devtypes._static.domain.devices import AbstractDevice
from devtypes._static.domain.queries import alternatives, array_of, contents, is_none, is_number, is_tensor, place_of
from devtypes._static.domain.references import Instance
from devtypes._static.domain.structures import Seq, Value
from devtypes._static.domain.values import TENSOR, Array, Function, Place, Symbolic
from devtypes._static.entry_points import EntryPoints
from devtypes._static.eval import parameters
from devtypes._static.eval.interpreter import Interpreter
from devtypes._static.inferred import ON_CPU, OWN, RESULT, InferredFunction, Leaf, Slot
from devtypes._static.resolve import annotations, hints
from devtypes._static.resolve.hints import Hint
from devtypes._static.semantics import contracts
from devtypes._static.semantics.conforming import Bindings, conforming

_LONGEST_TUPLE = 8


class Inference(EntryPoints):
    """Runs each function of a file, and keeps in `functions` what it shows of its parameters and results."""

    def __init__(self, ev: Interpreter) -> None:
        super().__init__(ev)
        self.functions: dict[ast.AST, InferredFunction] = {}
        ev.resolver.reads_devtypes = True  # So that the classes which annotations declare are followed.

    def _is_checked_alone(self, function: Function) -> bool:
        return True

    def _enter(self, function: Function, receiver: Value | None, device: AbstractDevice | None) -> None:
        ev, node = self._ev, function.node
        name = ev.ctx.source.qualified_name(node)
        is_inherited = type(receiver) is Instance and receiver.cls is not function.owner
        if not isinstance(node, Definition) or not name or is_inherited or node in self.functions:
            return
        slots = [*self._parameter_slots(function, receiver is not None), *self._result_slots(function, node)]
        found = self.functions[node] = InferredFunction(name, node.lineno, tuple(slots))
        if annotations.tag_of_tensors(ev.resolver, function.owner) is not None:
            self.functions[node] = found._replace(
                slots=tuple(slot._replace(tag="?") for slot in slots if slot.kind == "tensors")
            )
        elif not has_no_body(node) and any(not slot.tag for slot in slots) and all(slot.tag != "?" for slot in slots):
            self.functions[node] = self._infer(function, receiver, found)

    def _parameter_slots(self, function: Function, has_receiver: bool) -> Iterator[Slot]:
        spec = function.node.args
        for parameter in [*(spec.posonlyargs + spec.args)[has_receiver:], *spec.kwonlyargs]:
            if parameter.annotation is None:
                yield Slot(parameter.arg, "unannotated")
            elif (slot := self._annotated_slot(function, parameter.arg, parameter.annotation)) is not None:
                yield slot

    def _result_slots(self, function: Function, node: Definition) -> Iterator[Slot]:
        written = node.returns
        if written is None:
            yield Slot(RESULT, "unannotated")
            return
        members = {RESULT: written}
        if (
            self._read(function, written).kind == "tuple"
            and last_name(getattr(written, "value", None)).lower() == "tuple"
        ):
            items = getattr(written, "slice", written)
            members = {f"{RESULT}.{position}": item for position, item in enumerate(getattr(items, "elts", [items]))}
        for name, member in members.items():
            if (slot := self._annotated_slot(function, name, member)) is not None and slot.kind == "tensors":
                yield slot

    def _read(self, function: Function, annotation: ast.expr) -> Hint:
        return annotations.read(self._ev.resolver, annotation, function.scope, function.owner)

    def _annotated_slot(self, function: Function, name: str, annotation: ast.expr) -> Slot | None:
        hint = self._read(function, annotation)
        if hint.kind == "device":
            return Slot(name, "device", (Leaf(start(annotation), end(annotation), False),), tag=_alias_of(hint))
        if not _has_tensors(hint) and not hint.is_contract:
            return None
        leaves = list(self._leaves(function, annotation))
        return Slot(name, "tensors", () if None in leaves else tuple(filter(None, leaves)), tag=_alias_of(hint))

    def _leaves(self, function: Function, node: ast.expr) -> Iterator[Leaf | None]:
        """Yield the parts of an annotation that can take a `Device[...]` tag, and None for tensor parts that cannot."""
        hint = self._read(function, node)
        if not _has_tensors(hint):
            return
        if isinstance(node, ast.BinOp):
            inner = [node.left, node.right]
        elif isinstance(node, ast.Subscript) and not (
            hint.is_tensor and last_name(node.value) not in ("Optional", "Union")
        ):
            inner = getattr(node.slice, "elts", [node.slice])
            inner = inner[:1] if last_name(node.value) == "Annotated" else inner
        else:
            # A tag on an alias holds for all that is in the value, so that must be nothing but tensors and plain data.
            is_pure = all(
                part.is_tensor or part.inner or part.kind in ("number", "plain") for part in hints.parts(hint)
            )
            is_plain = imports.meaning(function.scope.source, node) == "torch.Tensor"
            yield Leaf(start(node), end(node), is_plain) if is_pure else None
            return
        leaves = [leaf for part in inner for leaf in self._leaves(function, part)]
        yield from leaves or [None]

    def _infer(self, function: Function, receiver: Value | None, found: InferredFunction) -> InferredFunction:
        ev = self._ev
        arguments, _ = parameters.made_up(ev, function, receiver, None)
        for slot in found.slots:
            if slot.name in arguments:
                arguments[slot.name] = self._on_own_device(function, slot, arguments[slot.name])
        given, attempt = dict(arguments), Attempt(ties=[])
        ev.ctx.own_is_declared = True
        ev.ctx.muted += 1
        result = self._attempt(function, arguments, {}, attempt)
        owner = contracts.own_bindings(ev, function, given).get(contracts.SELF)
        groups = _Groups(found.slots, given, attempt, place_of(owner) if owner else None)
        slots = [_parameter(function, slot, given[slot.name], groups) for slot in found.slots if slot.name in given]
        yields = any(isinstance(inner, (ast.Yield, ast.YieldFrom)) for inner in ast.walk(function.node))
        for slot in found.slots:
            if slot.name not in given:
                slots += [slot] if attempt.has_merged or yields else _results(slot, result, groups)
        is_complete = attempt.unknown is None and attempt.guess is None
        return found._replace(slots=tuple(slots), is_complete=is_complete, has_conflict=attempt.has_conflict)

    def _on_own_device(self, function: Function, slot: Slot, usual: Value) -> Value:
        """Return an argument whose tensors are on a device that is named after its parameter."""
        ev, parameter = self._ev, _parameter_node(function, slot.name)
        site = Site(function.scope.source, parameter)
        if slot.kind == "unannotated":
            if type(usual) is not Symbolic or usual.evidence < 0 or guesses.names_device(slot.name):
                return usual
            value = Symbolic(Array(Place(AbstractDevice("variable", slot.name), site, "contract"), 1), slot.name)
            value.is_optional = usual.is_optional
            return value
        assert parameter.annotation is not None
        hint, tag, bindings = self._read(function, parameter.annotation), DeviceTag(slot.name), Bindings()
        hint = hints.rewritten(
            hint, lambda part: replace(part, tags=(tag,)) if part.tags or part.kind == "device" else None
        )
        hint = hints.with_tensors_on(hint, tag)
        hint = replace(hint, optional=hint.optional or _defaults_to_none(function, slot.name))
        parameters.bind_variables(hint, bindings, site)
        return ev.ctx.within(function.scope, lambda: conforming(ev.ctx, hint, bindings, parameter, rank=1))


class _Groups:
    """The sets of parameters that a function needs on one device. Each is named after one of them, or is "self"."""

    def __init__(
        self, slots: tuple[Slot, ...], given: dict[Hashable, Value], attempt: Attempt, own: Place | None
    ) -> None:
        names = [
            slot.name
            for slot in slots
            if slot.name in given and (slot.kind != "unannotated" or _is_one_tensor(given[slot.name]))
        ]
        self._of = {AbstractDevice("variable", name): name for name in names}
        if own is not None and own.device.kind == "own":
            self._of[own.device] = OWN
        self._own = own
        for one, other in attempt.ties or ():
            if one in self._of and other in self._of:
                kept, dropped = sorted((self._of[one], self._of[other]), key=lambda name: name != OWN)
                self._of = {device: kept if name == dropped else name for device, name in self._of.items()}

    def of_parameter(self, name: str) -> str:
        return self._of.get(AbstractDevice("variable", name), "")

    def of_place(self, place: Place | None) -> str:
        if place is None or place.assumption is not None:
            return ""
        if place.device.kind == "cpu":
            # A tensor that is made with no device is on the default one, and may be there by mistake.
            return ON_CPU if place.how in ("move", "literal") else ""
        own = self._own
        is_own = own is not None and own.device == place.device and own.root is not None and own.root is place.root
        return OWN if is_own else self._of.get(place.device, "")


def _alias_of(hint: Hint) -> str:
    """Return the name of the shorthand for an annotation's only device tag: "" if untagged, "?" if there is none.

    Several different tags also give "?".
    """
    tags = {tag for part in hints.parts(hint) for tag in part.tags}
    aliases = [alias for alias, text in ALIASES.items() if tags == {parse_device(text)}]
    return "" if not tags else aliases[0] if aliases and not any(part.fields for part in hints.parts(hint)) else "?"


def _has_tensors(hint: Hint) -> bool:
    return hint.is_tensor or any(map(_has_tensors, hint.inner))


def _is_one_tensor(value: Value) -> bool:
    return type(value) is Symbolic and value.evidence == TENSOR and not value.type_tested


def _parameter_node(function: Function, name: str) -> ast.arg:
    spec = function.node.args
    return next(parameter for parameter in spec.posonlyargs + spec.args + spec.kwonlyargs if parameter.arg == name)


def _defaults_to_none(function: Function, name: str) -> bool:
    spec = function.node.args
    positional = zip(reversed(spec.posonlyargs + spec.args), reversed(spec.defaults), strict=False)
    pairs = [*positional, *zip(spec.kwonlyargs, spec.kw_defaults, strict=True)]
    return any(parameter.arg == name and getattr(default, "value", 0) is None for parameter, default in pairs)


def _parameter(function: Function, slot: Slot, value: Value, groups: _Groups) -> Slot:
    # One that the code compares with None may be given None, whatever its default.
    comparisons = (node for node in ast.walk(function.node) if isinstance(node, ast.Compare))
    is_tested = any(
        last_name(node.left) == slot.name and getattr(node.comparators[0], "value", 0) is None for node in comparisons
    )
    is_optional = is_tested or _defaults_to_none(function, slot.name)
    return slot._replace(group=groups.of_parameter(slot.name), is_tensor=_is_one_tensor(value), is_optional=is_optional)


def _results(slot: Slot, result: Value, groups: _Groups) -> Iterator[Slot]:
    """Yield a record of a function's return value that says which parameters it shares a device with.

    An unannotated tuple of tensors gives one record for each member.
    """
    sides = list(alternatives(result))
    lengths = {
        len(side.items.values) if type(side) is Seq and side.kind == "tuple" and side.items.exact else 0
        for side in sides
    }
    length = lengths.pop() if len(lengths) == 1 else 0
    if slot.name == RESULT and not (slot.kind == "unannotated" and 0 < length <= _LONGEST_TUPLE):
        yield _result(slot, sides, groups)
        return
    positions = range(length) if slot.name == RESULT else [int(slot.name.rpartition(".")[2])]
    for position in positions:
        members = [side.items.values[position] for side in sides if type(side) is Seq and position < length]
        options = [option for member in members for option in alternatives(member)]
        yield _result(slot._replace(name=f"{RESULT}.{position}"), options, groups)


def _result(slot: Slot, options: list[Value], groups: _Groups) -> Slot:
    present = [option for option in options if not is_none(option)]
    held = [part for option in present for part in contents(option) if not is_none(part) and not is_number(part)]
    found = {groups.of_place(place_of(part)) if array_of(part) is not None else "" for part in held}
    return slot._replace(
        group=found.pop() if len(found) == 1 else "",
        is_tensor=bool(present) and all(map(is_tensor, present)),
        is_optional=len(present) < len(options),
    )
