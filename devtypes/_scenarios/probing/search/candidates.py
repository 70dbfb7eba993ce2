"""Combines annotations, names and other clues into the values to try for each argument of one module or function."""

import inspect
import itertools
import typing
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import torch
from torch import nn

from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.reading import code, signatures
from devtypes._scenarios.probing.reading.callees import Callee, is_module
from devtypes._scenarios.probing.reading.signatures import Slot
from devtypes._scenarios.probing.search import hints, names, offers
from devtypes._scenarios.probing.search.clues import Clues, Usage, add_prose
from devtypes._scenarios.probing.search.hints import GENERIC, kind_of
from devtypes._scenarios.probing.search.knowledge import Knowledge
from devtypes._scenarios.probing.values import CALL, INIT, SIZE, DeviceArgument, Items, Path, Plan, Tensor, Value

_MOST_CLASSES, _MOST_RELATIVES = 3, 8
_DEEPEST_OBJECT = 3
_NONE = values.of(None)
_KINDS_FOR_CONSTRUCTORS = ("int", "float", "items", "layer", "record", "bool", "str", "tensor")
_KINDS_FOR_CALLS = ("tensor", "int", "items", "float", "record", "bool", "layer")


class Candidates:
    """The parameters of one function and of its object's constructor, and the values to try for each."""

    def __init__(self, callee: Callee, knowledge: Knowledge) -> None:
        self.callee, self.knowledge, self.kind = callee, knowledge, callee.kind
        self.reach = knowledge.reach(callee)
        building = knowledge.reach(callee, "__init__").close if self.kind else []
        self.bodies = list(dict.fromkeys([*self.reach.close, *building]))
        """The functions whose conditions the arguments can decide."""
        self.slots: dict[Path, Slot] = {}
        """The parameters that have been met so far, also those of the classes of arguments."""
        self.takes_any_keyword = self.kind is not None and signatures.takes_any_keyword(self.kind)
        self._usage = Usage(body.node for body in self.reach.close)
        self._options: dict[Path, list[Value]] = {}
        self._signatures: dict[tuple[object, str], list[Slot]] = {}
        self._supplied: dict[str, list[str]] = {}
        self._supplied_at: dict[Path, str] = {}
        self.call_signature(CALL, callee)
        if self.kind is not None:
            self.signature(INIT, self.kind)
        self.offers = offers.for_callee(callee, knowledge, self.slots)
        """The arguments of real calls, from which the search can start."""
        self._from_examples: dict[Path, list[Value]] = {}
        for plan in (*self.offers.tried, *self.offers.written):
            for path, value in plan.items():
                self._from_examples.setdefault(path, []).append(value)

    def starts(self, given: Plan, fixed: Collection[Path]) -> list[Plan]:
        """Return the sets of arguments to search from, each with the given values.

        Those that have worked come first.
        """
        plans = [*self.offers.tried, {}, *self.offers.written]
        plans = [values.changed(plan, {}, without=fixed) for plan in plans]
        free = ({path: value for path, value in plan.items() if self.accepts(path, value)} for plan in plans)
        starts = (values.changed(plan, given) for plan in free)
        return list({frozenset(start.items()): start for start in starts}.values())

    def accepts(self, path: Path, value: Value) -> bool:
        """Return whether an argument may take its value from an example. A device is the probe's to choose."""
        forced, slot = self.forced(path), self._slot(path)
        if not slot.is_required and forced is None:
            return value != values.of(slot.default)
        return forced is None or (isinstance(forced, DeviceArgument) and isinstance(value, DeviceArgument))

    def signature(self, path: Path, kind: type) -> list[Slot]:
        """Return the parameters of a class's constructor, and remember them as the parts of the argument at `path`."""
        if (kind, "__init__") not in self._signatures:
            self._signatures[kind, "__init__"] = signatures.slots_of(kind, "__init__")
            self._usage.add(code.methods_of(kind))
        return self._remember(path, kind.__qualname__, self._signatures[kind, "__init__"])

    def call_signature(self, path: Path, callee: Callee) -> list[Slot]:
        """Return the parameters of a call, and remember them as the parts of `path`."""
        key = callee, callee.attribute
        if key not in self._signatures:
            self._signatures[key] = callee.slots()
            names_device = any(slot.name == "device" for slot in self._signatures[key])
            if callee.style != "module" and not names_device and self.knowledge.reach(callee).hands_on_device():
                self._signatures[key].append(Slot("device", is_required=False, is_positional=False))
        name = f"{callee.name}.{callee.attribute}" if callee.style in ("module", "constructor") else callee.name
        return self._remember(path, name, self._signatures[key])

    def _remember(self, path: Path, name: str, slots: list[Slot]) -> list[Slot]:
        self.slots |= {(*path, slot.name): slot for slot in slots}
        if (supplier := self.knowledge.supplier) is not None:
            self._supplied_at[path] = name
            if name not in self._supplied:
                self._supplied[name] = list(supplier.arguments(name))
        return slots

    def supplied(self, path: Path) -> list[str]:
        """Return the names of the arguments that the user's function gives for the call at a path."""
        return self._supplied.get(self._supplied_at.get(path, ""), [])

    def forced(self, path: Path) -> Value | None:
        """Return the value that an argument gets whatever its default, such as the GPU for `device`, or else None."""
        slot = self._slot(path)
        if path[-1] in self.supplied(path[:-1]):
            return values.Supplied(self._supplied_at[path[:-1]], path[-1])
        if isinstance(slot.default, torch.Tensor):
            return values.DefaultTensor(slot.default)
        if names.asks_for_download(slot.name) and (slot.default is True or slot.hint is bool):
            return values.of(False)
        if slot.hint is torch.device:
            return DeviceArgument("device")
        example = slot.hint() if slot.default is None and slot.hint in (bool, int, str) else slot.default
        named = names.device_for(slot.name, example)
        return self._flag_by_use(path, named) if named and _is_undeclared_flag(slot, named) else named

    def _flag_by_use(self, path: Path, flag: DeviceArgument) -> DeviceArgument | None:
        """Return what an argument that is named like a flag for the GPU is by its uses: that, an index, or neither."""
        usage = self._usage
        roles = (usage.of_namesakes(path[-1]) if path in self.slots else usage.of_field(path[-1])).roles
        if "device" in roles:
            return DeviceArgument("index")
        return None if "tested" not in roles and roles & {"operand", "called"} else flag

    def options(self, path: Path) -> list[Value]:
        """Return the values to try for an argument, the likeliest first."""
        if path not in self._options:
            self._options[path] = list(dict.fromkeys(self._special_options(path) or self._general_options(path)))
        return self._options[path]

    def named(self, path: Path) -> list[Value]:
        """Return the values that an argument's name suggests."""
        return names.values_for(path[-1], self._is_input(path), is_forward=self.callee.style == "module")

    def passed(self, path: Path) -> list[Value]:
        """Return the values that known calls pass for an argument."""
        return [value for value in dict.fromkeys(self._from_examples.get(path, ())) if self.accepts(path, value)]

    def choices(self, path: Path) -> list[object]:
        """Return the modes that the annotation or the code names for an argument."""
        hint = self._slot(path).hint
        return [*dict.fromkeys(typing.get_args(hint) if hints.is_closed(hint) else self._clues(path).choices)]

    def of_class(self, hint: object, path: Path, most: int = _MOST_CLASSES) -> list[Value]:
        """Return values of a class or an annotation. Objects that are known to work, of any subclass, come first."""
        examples, found = self.knowledge.examples, list[Value]()
        for value in hints.allowed(hint, self._is_input(path)):
            if not isinstance(value, values.Instance):
                found.append(value)
                continue
            found += map(examples.instance_of, self._concrete(value.kind)[:most])
        return found

    def like(self, held: values.Instance, path: Path) -> list[Value]:
        """Return known objects to try in place of one: those of its class, and of other classes with the same base."""
        bases = [base for base in held.kind.__mro__[1:] if self.knowledge.classes.named(base.__name__)]
        relatives = self.of_class(bases[-1], path, _MOST_RELATIVES) if bases else []
        relatives = [other for other in relatives if isinstance(other, values.Instance) and other.kind is not held.kind]
        return [*self.knowledge.examples.unlike(held)[:_MOST_CLASSES], *relatives]

    def _concrete(self, base: type) -> list[type]:
        """Return a class and its subclasses, without abstract ones. Those that have been built come first."""
        kinds = [*([] if inspect.isabstract(base) else [base]), *self.knowledge.classes.below(base)]
        return sorted(kinds, key=self.knowledge.examples.rank)

    def may_be_none(self, path: Path) -> bool:
        """Return whether the code compares a required argument with None, and so is ready for that."""
        return path in self.slots and self.slots[path].is_required and "optional" in self._clues(path).roles

    def is_surely_a_tensor(self, path: Path) -> bool:
        """Return whether the annotation or the code shows an argument to be a tensor or an array, and nothing else."""
        kinds = [*map(kind_of, hints.allowed(self._slot(path).hint, True)), *self._clues(path).kinds]
        return bool(kinds) and set(kinds) <= {"tensor", "none"}

    def is_declared_a_tensor(self, path: Path) -> bool:
        """Return whether an annotation, a docstring, a check or a real call says that an argument can be a tensor."""
        said = [*hints.allowed(self._slot(path).hint, True), *self.offers.own.get(path, ())]
        is_said = any(isinstance(value, Tensor) and not value.is_numpy for value in said)
        return is_said or self._clues(path).is_said_to_be_tensor

    def _slot(self, path: Path) -> Slot:
        """Return the parameter at a path. A field of a made-up record counts as a required one."""
        return self.slots.get(path) or Slot(path[-1], True, False)

    def _is_input(self, path: Path) -> bool:
        """Return whether an argument is likely to be data, and no size or setting of a constructor."""
        if path[-1] == "result" and path not in self.slots:
            return True
        is_setting = self.callee.style != "module" and any(map(names.is_settings, path[1:-1]))
        is_for_constructor = len(path) > 2 and path in self.slots and is_module(self.slots[path].owner)
        return values.is_input(path) and not is_setting and not is_for_constructor

    def _special_options(self, path: Path) -> list[Value]:
        """Return the few values for a device, a path, a download, `*args` or a list of choices. Else it is empty."""
        slot, is_input, forced = self._slot(path), self._is_input(path), self.forced(path)
        # The name of an input may mislead, so a tensor is always among the values to try.
        tensor: list[Value] = [Tensor()] if is_input and slot.is_required and slot.hint is None else []
        if isinstance(forced, DeviceArgument):
            other_forms = [DeviceArgument("name"), DeviceArgument("index")] if forced.form == "device" else []
            index = [DeviceArgument("index")] if _is_undeclared_flag(slot, forced) else []
            return [forced, *other_forms, *index, *tensor]
        if forced is not None:
            return [forced]
        if slot.name == "params" and issubclass(slot.owner, torch.optim.Optimizer):
            return [Items((Tensor((SIZE, SIZE), pattern="weight"), Tensor((SIZE,), pattern="weight")))]
        if names.is_path(slot.name) and slot.hint not in (int, float, bool):
            has_checkpoint = is_input and (self.reach.calls_torch("save") or self.reach.calls_torch("load"))
            is_folder = names.is_folder(slot.name)
            return [*([values.File(is_folder), values.File(not is_folder)] if has_checkpoint else []), _NONE, *tensor]
        if names.asks_for_download(slot.name):
            return [values.of(False), _NONE, Tensor((SIZE, SIZE))]
        if slot.name.startswith("*"):
            are_sizes = "sizes" in self._usage.of_namesakes(slot.name.lstrip("*")).roles
            items = [Tensor(), values.of(SIZE)] if is_input and not are_sizes else [values.of(SIZE)]
            items.sort(key=lambda item: kind_of(item) not in map(kind_of, self.named(path)[:1]))
            return [Items((item,) * length, tuple) for length in (1, 2, 3) for item in items]
        return hints.allowed(slot.hint, is_input) if hints.is_closed(slot.hint) else []

    def _general_options(self, path: Path) -> list[Value]:
        """Return the values from every source that the annotation allows, with the likeliest kinds first."""
        slot, is_input, clues = self._slot(path), self._is_input(path), self._clues(path)
        hinted, named = self.of_class(slot.hint, path), self.named(path)
        borrowed = self._from_examples.get(path, [])
        if not borrowed and not is_input and path in self.slots:
            borrowed = self._classes_to_call(slot)
        if not borrowed:
            tested = (value for value in self.knowledge.examples.for_parameter(slot.name) if self._fits(value, clues))
            borrowed = [value for value in tested if kind_of(value) in ("record", "layer", "str")][:2]

        pool = [*map(values.of, clues.choices), *([values.of(["x", "y"]), values.of(["x"])] if clues.has_texts else [])]
        # The project's own sizes are large, and right only with the rest of their call, so they come last.
        pool += [value for value in borrowed if kind_of(value) not in ("int", "items", "none")]
        if "']" in str(slot.hint) or any(isinstance(value, values.Instance) for value in hinted):
            pool += hinted  # The annotation gives a shape or a class, which says more than the name.
        pool += named
        if named and isinstance(named[0], values.Constant) and not is_input:
            pool.append(Items((named[0],) * SIZE))
        pool += [*hinted, *_generic_values(is_input), *borrowed, _NONE]

        if hinted:
            pool = _allowed_by_hint(pool, slot, hinted, borrowed)
        kinds = [*map(kind_of, hinted), *_likely_kinds(clues, named, borrowed, is_input)]
        pool.sort(key=lambda value: hints.rank_of_kind(value, kinds))
        if not hinted and not borrowed:
            pool = [*hints.of_torch_with(clues.attributes), *pool]
        options = [_fitted(pool[0], clues), *_varied(list(dict.fromkeys(pool)))]
        if not hinted and not isinstance(options[0], values.Instance):
            likely, possible = self._own_objects(path, clues)
            options = [*likely, options[0], *possible, *options[1:]]
        return options

    def _fits(self, value: Value, clues: Clues) -> bool:
        """Return whether a value is no object of the project's that lacks an attribute which is read from it."""
        classes = self.knowledge.classes
        return not isinstance(value, values.Instance) or not classes.lacks_any(value.kind, clues.attributes)

    def _own_objects(self, path: Path, clues: Clues) -> tuple[list[Value], list[Value]]:
        """Return objects of the project's classes that fit an argument: those to try first, and those to try later."""
        classes, examples = self.knowledge.classes, self.knowledge.examples
        if len(path) > _DEEPEST_OBJECT or names.is_settings(path[-1]):
            return [], []
        is_no_tensor = any(
            not hasattr(torch.Tensor, name) and not hasattr(nn.Module, name) for name in clues.attributes
        )
        fitting = classes.with_attributes(clues.attributes) if is_no_tensor and not clues.is_numpy else []
        if "called" in clues.roles:
            fitting = [kind for kind in fitting if any("__call__" in vars(base) for base in kind.__mro__)]
        said = [kind for name in (*clues.class_names, path[-1]) for kind in classes.named(name)]
        if self.kind is not None and path == (*CALL, "other"):
            said.append(self.kind)
        said = [concrete for kind in said for concrete in self._concrete(kind)]
        kinds = [kind for kind in (*said, *fitting) if kind in fitting or not is_no_tensor]
        kinds = [kind for kind in dict.fromkeys(kinds) if values.is_input(path) or kind is not self.kind]
        kinds.sort(key=lambda kind: (examples.rank(kind), -_nearness(kind, self.callee)))
        if self._is_input(path):  # A subclass of Tensor also does all that a tensor does.
            kinds.sort(key=lambda kind: not issubclass(kind, torch.Tensor))
        objects = [examples.instance_of(kind) for kind in kinds[:_MOST_CLASSES]]
        spelled = (kind for name in clues.class_names for kind in classes.named(name) if kind.__name__ == name)
        sure = [*fitting, *(concrete for kind in spelled for concrete in self._concrete(kind))]
        is_only_one = len(set(sure)) == 1 and self.callee.style != "module" and len(path) == 2
        likely = [found for found in objects if found.kind in sure and (is_only_one or examples.can_build(found.kind))]
        return [*likely], [found for found in objects if found not in likely]

    def _classes_to_call(self, slot: Slot) -> list[Value]:
        """Return the project's classes for an argument that is called, and has attributes which only a class has.

        The `block` of a ResNet is one. Those of the same file come first.
        """
        uses = self._usage.of_namesakes(slot.name)
        wanted = {name for name in uses.attributes if not hasattr(nn.Module, name)}
        kinds = self.knowledge.classes.with_attributes(wanted) if "called" in uses.roles else []
        kinds = [
            kind for kind in kinds if kind is not slot.owner and all(_is_plain_data(kind, name) for name in wanted)
        ]
        return list(map(values.of, sorted(kinds, key=lambda kind: kind.__module__ != slot.owner.__module__)[:2]))

    def _clues(self, path: Path) -> Clues:
        if (slot := self.slots.get(path)) is None:
            if len(path) == 2 and (attribute := values.attribute_at(path)):
                return self._usage.of_attribute(attribute)
            return self._usage.of_field(path[-1])
        function = getattr(slot.function, "__func__", slot.function)
        clues = self._usage.of_parameter(code.node_of(function), slot.name)
        if not clues.kinds and path[:-1] == INIT:  # It may be handed on to a base class.
            clues = self._usage.of_namesakes(slot.name)
        elif not clues.kinds and len(path) > 2:
            clues = self._usage.of_field(slot.name)
        elif not clues.kinds and path[:1] == CALL:  # It may be handed on under the same name.
            handed_on = (self._usage.of_parameter(body.node, slot.name) for body in self.reach.close[1:])
            clues = next((other for other in handed_on if other.kinds), clues)
        add_prose(clues, code.prose_of(function, slot.owner), slot.name)
        return clues


def _is_undeclared_flag(slot: Slot, named: DeviceArgument) -> bool:
    """Return whether nothing but its name says that a parameter is True or False."""
    return named.switch is not None and type(named.switch.value) is bool and slot.default is None and slot.hint is None


def _nearness(kind: type, callee: Callee) -> int:
    """Return how many packages a class shares with the probed code."""
    home = callee.home.__name__ if inspect.ismodule(callee.home) else callee.home.__module__
    pairs = zip(kind.__module__.split("."), home.split("."), strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _is_plain_data(kind: type, attribute: str) -> bool:
    """Return whether a class itself has a number or a text as this attribute."""
    return isinstance(inspect.getattr_static(kind, attribute, None), int | float | str)


def _likely_kinds(clues: Clues, named: list[Value], borrowed: list[Value], is_input: bool) -> list[str]:
    """Return the kinds of value that an argument's uses and examples suggest, the likeliest first."""
    kinds = [kind for kind in map(kind_of, borrowed) if kind != "none"] + clues.kinds
    kind_by_name = kind_of(named[0]) if named else None
    if kinds[:1] == ["bool"] and kind_by_name:  # `if dropout:` says less than the name does.
        kinds = [kind_by_name, *kinds]
    if is_input and kinds[:1] == ["items"] and clues.length is None and (named or "tensor" in kinds):
        kinds = ["tensor", *kinds]  # A tensor too has a length and items.
    if kinds[:1] == ["record"] and ("layer" in kinds or kind_by_name == "layer"):
        kinds = ["layer", *kinds]
    return kinds


def _generic_values(is_input: bool) -> list[Value]:
    """Return a few values of every kind, for an argument of which nothing is known."""
    found: list[Value] = []
    for kind in _KINDS_FOR_CALLS if is_input else _KINDS_FOR_CONSTRUCTORS:
        if kind == "items" and is_input:
            found += [Items((Tensor(),) * SIZE), Items((Tensor(),) * 2), values.of((SIZE, SIZE))]
        else:
            found += map(values.of, GENERIC[kind])
    return found


def _allowed_by_hint(pool: list[Value], slot: Slot, hinted: list[Value], borrowed: list[Value]) -> list[Value]:
    """Return the values that fit an annotation, or are like one that the project itself passes."""
    kinds = {*map(kind_of, hinted), *map(kind_of, borrowed)}
    if slot.hint is float:
        kinds.add("int")
    of_right_kind = [value for value in pool if kind_of(value) in kinds]
    return [value for value in of_right_kind if value in (*hinted, *borrowed) or _is_like_any(value, hinted)]


def _is_like_any(value: Value, hinted: list[Value]) -> bool:
    """Return whether a list has the kinds of items, or a tensor the dtype, that an annotation asks for."""
    if isinstance(value, Items):
        item_kinds = {*map(kind_of, value.items)}
        return any(isinstance(other, Items) and {*map(kind_of, other.items)} == item_kinds for other in hinted)
    if isinstance(value, Tensor):
        tensors = (other for other in hinted if isinstance(other, Tensor) and other.is_numpy == value.is_numpy)
        return any(other.dtype in ("float32", value.dtype) for other in tensors)
    return True


def _fitted(value: Value, clues: Clues) -> Value:
    """Return a value with the shape, the dtype or the length that the clues give."""
    if isinstance(value, Tensor):
        is_numpy = value.is_numpy or (clues.is_numpy and not clues.is_said_to_be_tensor)
        return replace(value, shape=clues.shape or value.shape, dtype=clues.dtype or value.dtype, is_numpy=is_numpy)
    if isinstance(value, Items) and value.items and clues.length:
        return Items((value.items * clues.length)[: clues.length], tuple)
    return value


def _varied(pool: list[Value]) -> list[Value]:
    """Return the values reordered, so that two of each kind come before the third of any."""
    counts: Counter[str] = Counter()
    rounds = {}
    for value in pool:
        kind = kind_of(value)
        counts[kind] += 1
        rounds[value] = 0 if counts[kind] <= 2 or kind == "str" else counts[kind]
    return sorted(pool, key=rounds.__getitem__)
