"""Puts the clues together into the values to try for each argument of one class."""

import sys
import typing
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
_FOR_CONSTRUCTORS = ("int", "float", "items", "layer", "record", "bool", "str", "tensor")
_FOR_CALLS = ("tensor", "int", "items", "float", "record", "bool", "layer")


class Candidates:
    def __init__(self, kind: type, method: str, call_sites: CallSites) -> None:
        self.kind = kind
        self._usage = Usage(code.methods_of(kind))
        self.slots: dict[Path, Slot] = {}
        self._borrowed: dict[Path, list[Value]] = {}
        self._options: dict[Path, list[Value]] = {}
        self._signatures: dict[tuple[type, str], list[Slot]] = {}
        self.signature(CALL, kind, method)
        self.method = method
        self.takes_any_keyword = signatures.takes_any_keyword(kind)
        self.examples: list[Plan] = [
            {(*INIT, name): value for name, value in found.items() if self.forced((*INIT, name)) is None}
            for found in call_sites.arguments(kind, self.signature(INIT, kind))
        ]
        """The project's own calls of the constructor."""
        for path, value in (item for each in self.examples for item in each.items()):
            self._borrowed.setdefault(path, []).append(value)

    def signature(self, path: Path, kind: type, method: str = "__init__") -> list[Slot]:
        """That of the thing at `path`."""
        if (kind, method) not in self._signatures:
            self._signatures[kind, method] = signatures.slots_of(kind, method)
        self.slots |= {(*path, each.name): each for each in self._signatures[kind, method]}
        return self._signatures[kind, method]

    def forced(self, path: Path) -> Value | None:
        """The value that an argument gets whatever its default."""
        slot = self.slots.get(path) or Slot(path[-1], True, False)
        if isinstance(slot.default, torch.Tensor):
            return values.DefaultTensor(slot.default)
        if names.asks_for_download(slot.name) and (slot.default is True or slot.hint is bool):
            return values.of(False)
        example = slot.hint() if slot.default is None and slot.hint in (bool, int, str) else slot.default
        if slot.hint is torch.device:
            return Device("device")
        return names.device_for(slot.name, example)

    def options(self, path: Path) -> list[Value]:
        """The likeliest first."""
        if path not in self._options:
            self._options[path] = list(dict.fromkeys(self._gather(path)))
        return self._options[path]

    def named(self, path: Path) -> list[Value]:
        return names.values_for(path[-1], path[:1] == CALL)

    def choices(self, path: Path) -> list[object]:
        """The modes that the code or the annotation names."""
        hint = self.slots[path].hint if path in self.slots else None
        return [*dict.fromkeys(typing.get_args(hint) if hints.is_closed(hint) else self._clues(path).choices)]

    def is_surely_a_tensor(self, path: Path) -> bool:
        slot = self.slots.get(path)
        kinds = [*map(kind_of, hints.allowed(slot.hint if slot else None, True)), *self._clues(path).kinds]
        return bool(kinds) and set(kinds) <= {"tensor", "none"}

    def _gather(self, path: Path) -> list[Value]:
        slot, is_input = self.slots.get(path) or Slot(path[-1], True, False), path[:1] == CALL
        # The name of an input may mislead, so a tensor is always among the values to try.
        tensor: list[Value] = [Tensor()] if is_input and slot.is_required and slot.hint is None else []
        if isinstance(forced := self.forced(path), Device):
            others = [Device("name"), Device("index")] if forced.form == "device" else []
            flag = [Device("switch", values.constant(True), values.constant(False))] if slot.name == "gpu" else []
            return [forced, *others, *flag, *tensor]
        if forced is not None:
            return [forced]
        if names.is_path(slot.name) and slot.hint not in (int, float, bool):
            return [_NONE, *tensor]
        if names.asks_for_download(slot.name):
            return [values.of(False), _NONE, Tensor((SIZE, SIZE))]
        if slot.name.startswith("*"):
            item = Tensor() if is_input else values.of(SIZE)
            return [Items((item,) * length, tuple) for length in (1, 2, 3)]
        clues, hinted = self._clues(path), hints.allowed(slot.hint, is_input)
        if hints.is_closed(slot.hint):
            return hinted
        borrowed, named = self._borrowed.get(path, []), self.named(path)
        borrowed = borrowed or (self._blocks() if slot.name == "block" and not is_input else [])
        # The project's own sizes are large, and right only with the rest of their call.
        exact = [each for each in borrowed if kind_of(each) not in ("int", "items", "none")]
        is_specific = "']" in str(slot.hint) or any(isinstance(each, values.Instance) for each in hinted)
        first = hinted if is_specific else []
        generic = [
            each for kind in (_FOR_CALLS if is_input else _FOR_CONSTRUCTORS) for each in _generic(kind, is_input)
        ]
        repeated = [Items((each,) * SIZE) for each in named[:1] if isinstance(each, values.Constant) and not is_input]
        pool = [*map(values.of, clues.choices), *exact, *first, *named, *repeated, *hinted, *generic, *borrowed, _NONE]
        kinds = [*map(kind_of, hinted), *self._likely_kinds(clues, named, borrowed, is_input)]
        if hinted:
            permitted = {*map(kind_of, hinted), *["int"] * (slot.hint is float), *map(kind_of, borrowed)}
            pool = [each for each in pool if kind_of(each) in permitted]
            pool = [each for each in pool if each in (*hinted, *borrowed) or not _is_unlike(each, hinted)]
        pool.sort(key=lambda each: kinds.index(kind_of(each)) if kind_of(each) in kinds else len(kinds))
        return [_fitted(pool[0], clues), *_varied(list(dict.fromkeys(pool)))]

    def _blocks(self) -> list[Value]:
        """What a network in the manner of ResNet is built of."""
        beside = getattr(sys.modules.get(self.kind.__module__), "__dict__", {}).values()
        kinds = [each for each in beside if isinstance(each, type) and issubclass(each, torch.nn.Module)]
        return [values.of(each) for each in kinds if hasattr(each, "expansion") and each is not self.kind][:2]

    def _likely_kinds(self, clues: Clues, named: list[Value], borrowed: list[Value], is_input: bool) -> list[str]:
        kinds = [each for each in map(kind_of, borrowed) if each != "none"] + clues.kinds
        if kinds[:1] == ["bool"] and named:  # `if dropout:` says less than the name does.
            kinds = [kind_of(named[0]), *kinds]
        if is_input and kinds[:1] == ["items"] and clues.length is None and (named or "tensor" in kinds):
            kinds = ["tensor", *kinds]  # A tensor too has a length and items.
        if kinds[:1] == ["record"] and ("layer" in kinds or any(kind_of(each) == "layer" for each in named[:1])):
            kinds = ["layer", *kinds]
        return kinds

    def _clues(self, path: Path) -> Clues:
        if (slot := self.slots.get(path)) is None:
            return self._usage.of_field(path[-1])
        clues = self._usage.of_parameter(code.node_of(slot.function), slot.name)
        if not clues.kinds:
            clues = self._usage.of_field(slot.name) if len(path) > 2 else clues
        add_prose(clues, code.prose_of(slot.function, slot.owner), slot.name)
        return clues


def _generic(kind: str, is_input: bool) -> list[Value]:
    if kind == "items" and is_input:
        return [Items((Tensor(),) * SIZE), Items((Tensor(),) * 2), values.of((SIZE, SIZE))]
    return list(map(values.of, GENERIC[kind]))


def _is_unlike(value: Value, hinted: list[Value]) -> bool:
    """Whether it is of an annotation's kind, and still not what that asks for."""
    if isinstance(value, Items):
        return not any(
            isinstance(e, Items) and {*map(kind_of, e.items)} == {*map(kind_of, value.items)} for e in hinted
        )
    if isinstance(value, Tensor):
        like = (each for each in hinted if isinstance(each, Tensor) and each.is_numpy == value.is_numpy)
        return not any(each.dtype in ("float32", value.dtype) for each in like)
    return False


def _fitted(value: Value, clues: Clues) -> Value:
    if isinstance(value, Tensor):
        return replace(value, shape=clues.shape or value.shape, dtype=clues.dtype or value.dtype)
    if isinstance(value, Items) and value.items and clues.length:
        return Items((value.items * clues.length)[: clues.length], tuple)
    return value


def _varied(pool: list[Value]) -> list[Value]:
    """Two of each kind come before the third of any."""
    seen: dict[str, int] = {}
    rounds = {}
    for each in pool:
        seen[kind_of(each)] = number = seen.get(kind_of(each), 0) + 1
        rounds[each] = 0 if number <= 2 or kind_of(each) == "str" else number
    return sorted(pool, key=rounds.__getitem__)
