"""Infers which of a function's tensors share a device, by running it with each parameter on a device of its own."""

import ast
from collections.abc import Hashable, Iterator
from dataclasses import replace

from devtypes._core.tags import DeviceTag
from devtypes._rules import guesses
from devtypes._source.sites import Site
from devtypes._source.syntax import Definition, has_no_body, last_name
from devtypes._static.context.proof import Attempt
from devtypes._static.domain import objects
from devtypes._static.domain.devices import AbstractDevice
from devtypes._static.domain.queries import alternatives, array_of, contents, is_none, is_number, is_tensor, place_of
from devtypes._static.domain.references import Instance
from devtypes._static.domain.state import State
from devtypes._static.domain.structures import Seq, Value
from devtypes._static.domain.values import TENSOR, Array, Class, Function, Place, Symbolic
from devtypes._static.entry_points import EntryPoints
from devtypes._static.eval import parameters
from devtypes._static.eval.interpreter import Interpreter
from devtypes._static.inferred import ON_CPU, OWN, RESULT, Base, InferredFunction, Slot
from devtypes._static.resolve import annotations, classes, hints, signatures
from devtypes._static.semantics import contracts
from devtypes._static.semantics.conforming import Bindings, conforming
from devtypes._static.slots import SlotReader

_LONGEST_TUPLE = 8
_BRANCHES = (ast.If, ast.IfExp, ast.BoolOp, ast.For, ast.While, ast.Try, ast.Match)


class Inference(EntryPoints):
    """Runs each function of a file, and keeps in `functions` what it shows of its parameters and results."""

    def __init__(self, ev: Interpreter) -> None:
        super().__init__(ev)
        self.functions: dict[ast.AST, InferredFunction] = {}
        ev.resolver.reads_devtypes = True  # So that the classes which annotations declare are followed.

    def _is_checked_alone(self, function: Function) -> bool:
        return True

    def _class(self, cls: Class) -> None:
        resolver, name = self._ev.resolver, self._ev.ctx.source.qualified_name(cls.node)
        slots = tuple(SlotReader(resolver, cls.scope, cls).of_fields(cls.node))
        if name and slots and annotations.tag_of_tensors(resolver, cls) is None:
            found = InferredFunction(name, cls.node.lineno, slots, kind="class")
            self.functions[cls.node] = found._replace(kind="batch") if classes.is_record(resolver, cls) else found
        super()._class(cls)

    def _enter(self, function: Function, receiver: Value | None, device: AbstractDevice | None) -> None:
        ev, node = self._ev, function.node
        name = ev.ctx.source.qualified_name(node)
        is_inherited = type(receiver) is Instance and receiver.cls is not function.owner
        if not isinstance(node, Definition) or not name or is_inherited or node in self.functions:
            return
        slots = list(SlotReader(ev.resolver, function.scope, function.owner).of_function(node, receiver is not None))
        bases = tuple(_base(function, base) for base in signatures.overridden_by(ev.resolver, function))
        found = InferredFunction(name, node.lineno, tuple(slots), bases=bases)
        found = self.functions[node] = found._replace(kind="abstract") if has_no_body(node) else found
        if annotations.tag_of_tensors(ev.resolver, function.owner) is not None:
            self.functions[node] = found._replace(
                slots=tuple(slot._replace(tag="?") for slot in slots if slot.kind == "tensors")
            )
        elif not has_no_body(node) and _has_something_to_infer(slots):
            self.functions[node] = self._infer(function, receiver, found)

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
        # Paths that meet inside a constructor do not matter to a module that is moved as a whole afterwards.
        has_branches = any(isinstance(inner, _BRANCHES) for inner in ast.walk(function.node))
        for slot in found.slots:
            if slot.name not in given and slot.kind == "object" and not (attempt.has_merged and has_branches):
                slots.append(slot._replace(group=groups.of_place(_home_of(ev.state, result))))
            elif slot.name not in given:
                slots += [slot] if attempt.has_merged or yields else _results(slot, result, groups)
        is_complete = attempt.unknown is None and attempt.guess is None
        return found._replace(slots=tuple(slots), is_complete=is_complete, has_conflict=attempt.has_conflict)

    def _on_own_device(self, function: Function, slot: Slot, usual: Value) -> Value:
        """Return an argument whose tensors are on a device that is named after its parameter."""
        ev, parameter = self._ev, _parameter_node(function, slot.name)
        site = Site(function.scope.source, parameter)
        if slot.kind in ("unannotated", "any"):
            if type(usual) is not Symbolic or usual.evidence < 0 or guesses.names_device(slot.name):
                return usual
            value = Symbolic(Array(Place(AbstractDevice("variable", slot.name), site, "contract"), 1), slot.name)
            value.is_optional = usual.is_optional
            return value
        assert parameter.annotation is not None
        hint = annotations.read(ev.resolver, parameter.annotation, function.scope, function.owner)
        tag, bindings = DeviceTag(slot.name), Bindings()
        hint = hints.rewritten(
            hint, lambda part: replace(part, tags=(tag,)) if part.tags or part.kind == "device" else None
        )
        hint = hints.with_tensors_on(hint, tag)
        hint = replace(hint, optional=hint.optional or _literal_default(function, slot.name) is None)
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
            if slot.name in given and (slot.kind not in ("unannotated", "any") or _is_one_tensor(given[slot.name]))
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


def _home_of(state: State, module: Value) -> Place | None:
    """Return the device of a module, if it has one on all paths."""
    arrays = [objects.representative_array(state, side) for side in alternatives(module)]
    places = [None if array is None else array.place for array in arrays]
    return places[0] if len({place and place.device for place in places}) == 1 else None


def _has_something_to_infer(slots: list[Slot]) -> bool:
    return any(not slot.tag and slot.kind != "any" for slot in slots) and all(slot.tag != "?" for slot in slots)


def _base(method: Function, base: Function) -> Base:
    source = base.scope.source
    return Base(source.path, source.qualified_name(base.node), tuple(signatures.counterparts(method, base).items()))


def _is_one_tensor(value: Value) -> bool:
    return type(value) is Symbolic and value.evidence == TENSOR and not value.type_tested


def _parameter_node(function: Function, name: str) -> ast.arg:
    spec = function.node.args
    return next(parameter for parameter in spec.posonlyargs + spec.args + spec.kwonlyargs if parameter.arg == name)


def _literal_default(function: Function, name: str) -> object:
    """Return a parameter's default if it is a literal, and otherwise `...`."""
    spec = function.node.args
    positional = zip(reversed(spec.posonlyargs + spec.args), reversed(spec.defaults), strict=False)
    pairs = [*positional, *zip(spec.kwonlyargs, spec.kw_defaults, strict=True)]
    default = next((default for parameter, default in pairs if parameter.arg == name), None)
    try:
        return ... if default is None else ast.literal_eval(default)
    except (ValueError, TypeError):
        return ...


def _parameter(function: Function, slot: Slot, value: Value, groups: _Groups) -> Slot:
    # One that the code compares with None may be given None, whatever its default.
    comparisons = (node for node in ast.walk(function.node) if isinstance(node, ast.Compare))
    is_tested = any(
        last_name(node.left) == slot.name and getattr(node.comparators[0], "value", 0) is None for node in comparisons
    )
    default = _literal_default(function, slot.name)
    return slot._replace(
        group=groups.of_parameter(slot.name),
        is_tensor=slot.kind == "unannotated" and _is_one_tensor(value),
        is_optional=is_tested or default is None,
        has_other_default=default not in (None, ...),
    )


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
        is_tensor=slot.kind == "unannotated" and bool(present) and all(map(is_tensor, present)),
        is_optional=len(present) < len(options),
    )
