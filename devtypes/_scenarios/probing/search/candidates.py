"""Puts annotations, names and other clues together into the values to try for each argument of one class."""

import sys
import typing
from collections import Counter
from dataclasses import replace

import torch

from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.search import code, hints, names, signatures
from devtypes._scenarios.probing.search.call_sites import CallSites
from devtypes._scenarios.probing.search.clues import Clues, Usage, add_prose
from devtypes._scenarios.probing.search.hints import GENERIC, kind_of
from devtypes._scenarios.probing.search.signatures import Slot
from devtypes._scenarios.probing.values import CALL, INIT, SIZE, Device, Items, Path, Plan, Tensor, Value

_NONE = values.of(None)
_KINDS_FOR_CONSTRUCTORS = ("int", "float", "items", "layer", "record", "bool", "str", "tensor")
_KINDS_FOR_CALLS = ("tensor", "int", "items", "float", "record", "bool", "layer")


class Candidates:
    """The parameters of one module class's constructor and call method, and the values to try for each."""

    def __init__(self, kind: type, method: str, call_sites: CallSites) -> None:
        self.kind, self.method = kind, method
        self.slots: dict[Path, Slot] = {}
        """The parameters that have been met so far, also those of the classes of arguments."""
        self.takes_any_keyword = signatures.takes_any_keyword(kind)
        self._usage = Usage(code.methods_of(kind))
        self._options: dict[Path, list[Value]] = {}
        self._signatures: dict[tuple[type, str], list[Slot]] = {}
        self.signature(CALL, kind, method)
        self.examples: list[Plan] = [
            {(*INIT, name): value for name, value in arguments.items() if self.forced((*INIT, name)) is None}
            for arguments in call_sites.arguments(kind, self.signature(INIT, kind))
        ]
        """The project's own calls of the constructor."""
        self._from_examples: dict[Path, list[Value]] = {}
        for example in self.examples:
            for path, value in example.items():
                self._from_examples.setdefault(path, []).append(value)

    def signature(self, path: Path, kind: type, method: str = "__init__") -> list[Slot]:
        """Return the parameters of a class's method, and remember them as the parts of the argument at `path`."""
        if (kind, method) not in self._signatures:
            self._signatures[kind, method] = signatures.slots_of(kind, method)
        self.slots |= {(*path, slot.name): slot for slot in self._signatures[kind, method]}
        return self._signatures[kind, method]

    def forced(self, path: Path) -> Value | None:
        """Return the value that an argument gets whatever its default, such as the GPU for `device`, or else None."""
        slot = self._slot(path)
        if isinstance(slot.default, torch.Tensor):
            return values.DefaultTensor(slot.default)
        if names.asks_for_download(slot.name) and (slot.default is True or slot.hint is bool):
            return values.of(False)
        if slot.hint is torch.device:
            return Device("device")
        example = slot.hint() if slot.default is None and slot.hint in (bool, int, str) else slot.default
        return names.device_for(slot.name, example)

    def options(self, path: Path) -> list[Value]:
        """Return the values to try for an argument, the likeliest first."""
        if path not in self._options:
            self._options[path] = list(dict.fromkeys(self._special_options(path) or self._general_options(path)))
        return self._options[path]

    def named(self, path: Path) -> list[Value]:
        """Return the values that an argument's name suggests."""
        return names.values_for(path[-1], path[:1] == CALL)

    def choices(self, path: Path) -> list[object]:
        """Return the modes that the annotation or the code names for an argument."""
        hint = self._slot(path).hint
        return [*dict.fromkeys(typing.get_args(hint) if hints.is_closed(hint) else self._clues(path).choices)]

    def is_surely_a_tensor(self, path: Path) -> bool:
        """Return whether the annotation or the code shows an argument to be a tensor, and nothing else."""
        kinds = [*map(kind_of, hints.allowed(self._slot(path).hint, True)), *self._clues(path).kinds]
        return bool(kinds) and set(kinds) <= {"tensor", "none"}

    def _slot(self, path: Path) -> Slot:
        """Return the parameter at a path. A field of a made-up record counts as a required one."""
        return self.slots.get(path) or Slot(path[-1], True, False)

    def _special_options(self, path: Path) -> list[Value]:
        """Return the few values for a device, a path, a download, `*args` or a list of choices. Else it is empty."""
        slot, is_input, forced = self._slot(path), path[:1] == CALL, self.forced(path)
        # The name of an input may mislead, so a tensor is always among the values to try.
        tensor: list[Value] = [Tensor()] if is_input and slot.is_required and slot.hint is None else []
        if isinstance(forced, Device):
            other_forms = [Device("name"), Device("index")] if forced.form == "device" else []
            flag = [Device("switch", values.constant(True), values.constant(False))] if slot.name == "gpu" else []
            return [forced, *other_forms, *flag, *tensor]
        if forced is not None:
            return [forced]
        if names.is_path(slot.name) and slot.hint not in (int, float, bool):
            return [_NONE, *tensor]
        if names.asks_for_download(slot.name):
            return [values.of(False), _NONE, Tensor((SIZE, SIZE))]
        if slot.name.startswith("*"):
            item = Tensor() if is_input else values.of(SIZE)
            return [Items((item,) * length, tuple) for length in (1, 2, 3)]
        return hints.allowed(slot.hint, is_input) if hints.is_closed(slot.hint) else []

    def _general_options(self, path: Path) -> list[Value]:
        """Return the values from every source that the annotation allows, with the likeliest kinds first."""
        slot, is_input, clues = self._slot(path), path[:1] == CALL, self._clues(path)
        hinted, named = hints.allowed(slot.hint, is_input), self.named(path)
        borrowed = self._from_examples.get(path, [])
        if not borrowed and slot.name == "block" and not is_input:
            borrowed = self._block_classes()

        pool = list(map(values.of, clues.choices))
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
        return [_fitted(pool[0], clues), *_varied(list(dict.fromkeys(pool)))]

    def _block_classes(self) -> list[Value]:
        """Return the classes beside this one that can be the `block` of a network in the manner of ResNet."""
        beside = getattr(sys.modules.get(self.kind.__module__), "__dict__", {}).values()
        modules = [value for value in beside if isinstance(value, type) and issubclass(value, torch.nn.Module)]
        return [values.of(kind) for kind in modules if hasattr(kind, "expansion") and kind is not self.kind][:2]

    def _clues(self, path: Path) -> Clues:
        if (slot := self.slots.get(path)) is None:
            return self._usage.of_field(path[-1])
        clues = self._usage.of_parameter(code.node_of(slot.function), slot.name)
        if not clues.kinds and len(path) > 2:
            clues = self._usage.of_field(slot.name)
        add_prose(clues, code.prose_of(slot.function, slot.owner), slot.name)
        return clues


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
        return replace(value, shape=clues.shape or value.shape, dtype=clues.dtype or value.dtype)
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
