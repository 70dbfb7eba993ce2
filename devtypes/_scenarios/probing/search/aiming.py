"""Proposes changes to working arguments that may take a call past a condition, to lines which have not run yet."""

import ast
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import torch

from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.reading.guards import Guard, Sources, words_in
from devtypes._scenarios.probing.search import hints, names
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.values import CALL, INIT, SIZE, Instance, Items, Path, Plan, Tensor, Value

_ABOUT_RANK = re.compile(r"\.dim\(\)|\.ndim|len\([\w.\[\]-]+\.(shape|size\(\))\)")
_ABOUT_SIZE = re.compile(r"\.shape|\.size\(|len\(|\.numel|\.nelement")
_MOST_UNNAMED = 3
"""How many inputs are changed for a condition that leads back to none."""

Change = tuple[tuple[Path, Value], ...]
"""Other values for some arguments. At the path `INIT`, it is another object on which to make the call."""


class Aiming:
    """Proposes the changes for the conditions of one module or function."""

    def __init__(self, candidates: Candidates) -> None:
        self._candidates, self._sources = candidates, Sources(candidates.bodies)

    def changes(self, plan: Plan, guards: Sequence[Guard]) -> list[Change]:
        """Return the changes that may turn these conditions the other way, the likeliest first."""
        held = self._held_values(plan)
        lists: list[list[Change]] = []
        for guard in guards:
            steps = self._sources.behind(guard.test)
            together: list[tuple[Path, Value]] = []
            for path, distance in self._involved(steps, held).items():
                expressions = [expression for step in steps[: max(distance, 1) + 1] for expression in step]
                found = self._for_guard(path, held[path], guard, expressions)
                lists.append([((path, value),) for value in found if value != held[path]])
                if not distance and lists[-1] and isinstance(held[path], values.Constant):
                    together += lists[-1][0]
                if path[:-1] == INIT:
                    lists.append([((INIT, other),) for other in self._built_otherwise(path, held)])
            if len(together) > 1:  # As for `if mean is not None and std is not None`.
                lists.append([tuple(together)])
        # Each argument's first value comes before any argument's third.
        ranked = [(place / 2 + rank, change) for place, found in enumerate(lists) for rank, change in enumerate(found)]
        return list(dict.fromkeys(change for _, change in sorted(ranked, key=lambda pair: pair[0])))

    def other_modes(self, plan: Plan) -> list[Change]:
        """Return other objects, and the changes of every flag, mode and optional input, whatever the conditions."""
        held = self._held_values(plan)
        found = ((path, mode) for path in held for mode in _other_modes(self._candidates, path, held[path]))
        modes = [((path, mode),) for path, mode in found if mode != held[path]]
        owner = held.get(INIT)
        others = self._other_objects(owner) if isinstance(owner, Instance) else ()
        objects = [((INIT, other),) for other in itertools.islice(others, _MOST_UNNAMED * 2)]
        return [change for pair in itertools.zip_longest(objects, modes) for change in pair if change]

    def _held_values(self, plan: Plan) -> dict[Path, Value]:
        """Return the current value of each argument that may be changed: the made-up one, or else its default."""
        candidates, held = self._candidates, dict[Path, Value]()
        for path in dict.fromkeys((*candidates.slots, *plan)):
            slot = candidates.slots.get(path)
            is_free = candidates.forced(path) is None and not names.asks_for_download(path[-1])
            is_present = path in plan or len(path) == 2 or isinstance(plan.get(path[:-1]), Instance)
            if (
                is_free
                and is_present
                and not values.attribute_at(path)
                and path[:1] in (INIT, CALL)
                and (slot or not path[-1].isdecimal())
            ):
                held[path] = values.whole(plan, path) if path in plan else values.of(slot.default if slot else None)
        if candidates.kind is not None:
            held[INIT] = Instance(candidates.kind, tuple(values.folded(plan, INIT).items()))
        return held

    def _involved(self, steps: list[list[ast.expr]], held: dict[Path, Value]) -> dict[Path, int]:
        """Return the arguments on which a condition depends, each with the number of assignments in between."""
        involved: dict[Path, int] = {}
        for distance, step in enumerate(steps):
            for word in words_in(step):
                for path in held:
                    if word.strip("_") == ("self" if path == INIT else path[-1].strip("_*")):
                        involved.setdefault(path, distance)
        inputs = [path for path in held if path[:-1] == CALL and isinstance(held[path], Tensor | Instance | Items)]
        return involved or dict.fromkeys(inputs[:_MOST_UNNAMED], 0)

    def _for_guard(self, path: Path, held: Value, guard: Guard, expressions: list[ast.expr]) -> Iterator[Value]:
        """Yield the values of one argument that may change the outcome of a condition."""
        candidates, text = self._candidates, " ".join(map(ast.unparse, expressions))
        constants = [node.value for part in expressions for node in ast.walk(part) if isinstance(node, ast.Constant)]
        numbers = [constant for constant in constants if type(constant) is int or type(constant) is float]
        if path != INIT:
            if any(isinstance(node, ast.Constant) and node.value is None for node in ast.walk(guard.test)):
                yield values.of(None)
            yield from self._of_tested_classes(path, held, guard)
            met = values.features_of({"": held})
            yield from [value for value in candidates.passed(path) if not values.features_of({"": value}) <= met][:4]
        match held:
            case values.Constant(value=bool()):
                yield from _other_modes(candidates, path, held)
            case values.Constant(value=str() | None):
                yield from (values.of(constant) for constant in constants if type(constant) is str)
                yield from _other_modes(candidates, path, held)
                if held.value is None:
                    options = [option for option in candidates.options(path) if hints.kind_of(option) != "none"]
                    yield from [*dict.fromkeys(options)][:3]
            case values.Constant(value=int() | float() as number):
                nearby = [near for compared in numbers for near in (compared, compared + 1, compared - 1)]
                nearby = [*([0.5] if type(number) is float else []), *nearby, 0, 1, 4 * SIZE]
                yield from (values.of(type(number)(near)) for near in nearby if -1 <= near <= 1 << 12)
            case values.Constant(value=dict() as table):
                yield from (values.of({key: table[key]}) for key in list(table)[:_MOST_UNNAMED])
            case values.Constant():
                yield from map(values.of, candidates.choices(path))
            case Tensor():
                yield from _edge_tensors(held, text, [number for number in numbers if type(number) is int])
            case Instance():
                yield from self._other_objects(held)
            case Items(items, kind, ()) if items:
                if _ABOUT_SIZE.search(text):
                    lengths = [len(items) + 1, *(number for number in numbers if type(number) is int), 1, 0]
                    yield from (Items((items * size)[:size], kind) for size in lengths if 0 <= size < 9)
                if isinstance(items[0], Instance | Tensor) or values.integer(items[0]) is not None:
                    others = self._for_guard((*path, "0"), items[0], guard, expressions)
                    yield from (Items((other,) * len(items), kind) for other in others)
        if (slot := candidates.slots.get(path)) is not None and not slot.is_required:
            yield values.of(slot.default)

    def _of_tested_classes(self, path: Path, held: Value, guard: Guard) -> Iterator[Value]:
        """Yield a value of each class that a condition tests for with `isinstance`, as like the held one as can be."""
        kinds = _tested_classes(guard)
        for kind in kinds:
            if kind in (list, tuple) and not isinstance(held, Items):
                yield Items((held,) * 2, kind)
            elif isinstance(held, Tensor) and getattr(kind, "__name__", "") == "ndarray":
                yield replace(held, is_numpy=True)
            elif isinstance(held, Tensor) and kind is torch.Tensor and held.is_numpy:
                yield replace(held, is_numpy=False)
            yield from self._candidates.of_class(kind, path)[:1]
        if kinds:  # It may be of a tested class already, and have to be of another.
            options = self._candidates.options(path)
            yield from [option for option in options if hints.kind_of(option) != hints.kind_of(held)][:2]

    def _built_otherwise(self, path: Path, held: dict[Path, Value]) -> list[Instance]:
        """Return known objects whose constructor got another sort of value at a path, and others that go with it."""
        owner, slot = held[INIT], self._candidates.slots.get(path)
        assert isinstance(owner, Instance)
        default, met, found = values.of(slot and slot.default), values.features_of({"": held[path]}), []
        for other in self._known_objects(owner):
            if not (features := values.features_of({"": dict(other.parts).get(path[-1], default)})) <= met:
                met |= features
                found.append(other)
        return found

    def _known_objects(self, held: Instance) -> list[Instance]:
        """Return other objects of a class: those that have been built, and those that the source builds."""
        written = self._candidates.offers.written if held.kind is self._candidates.kind else []
        parts = filter(None, (tuple(values.folded(plan, INIT).items()) for plan in written))
        return [*self._candidates.knowledge.examples.unlike(held), *(Instance(held.kind, part) for part in parts)]

    def _other_objects(self, held: Instance) -> Iterator[Instance]:
        """Yield objects of the same class that are known to work, and this one with an option that those have."""
        others = self._known_objects(held)
        yield from others
        for other in others:
            for name, value in other.parts:
                is_option = isinstance(value, values.Constant) and value.value is not None
                if is_option and name not in dict(held.parts):
                    yield replace(held, parts=(*held.parts, (name, value)))


def _tested_classes(guard: Guard) -> list[type]:
    """Return the classes that a condition tests for with `isinstance`."""
    found: list[type] = []
    for node in ast.walk(guard.test):
        match node:
            case ast.Call(ast.Name("isinstance"), [_, kinds]):
                with suppress(Exception):
                    value = eval(ast.unparse(kinds), guard.body.function.__globals__)
                    found += value if isinstance(value, tuple) else [value]
    return found


def _edge_tensors(tensor: Tensor, condition: str, numbers: list[int]) -> Iterator[Tensor]:
    """Yield a tensor with another rank, another size, another dtype or other values, as a condition suggests."""
    shape = tensor.shape
    if "isnan" in condition:
        yield replace(tensor, fill=None, data=(), pattern="missing")
    if _ABOUT_RANK.search(condition):
        near = (rank for number in numbers[:1] for rank in (number, number + 1, number - 1))
        ranks = [rank for rank in dict.fromkeys((*near, len(shape) + 1, *numbers)) if 0 <= rank < 7]
        ranks.sort(key=lambda rank: abs(rank - len(shape)))
        yield from (replace(tensor, shape=((SIZE,) * rank + shape)[len(shape) :]) for rank in ranks)
    elif _ABOUT_SIZE.search(condition) and shape:
        sizes = [1, 0, *(size for number in numbers for size in (number, number + 1) if 0 < size <= 1 << 12), SIZE + 1]
        for size in dict.fromkeys(sizes):
            yield replace(tensor, shape=(size, *shape[1:]))
            if size:
                yield from (replace(tensor, shape=(*shape[:axis], size, *shape[axis + 1 :])) for axis in _inner(shape))
    elif re.search(r"isfinite|requires_grad", condition):
        yield replace(tensor, fill=None, data=(), pattern="weight" if "grad" in condition else "missing")
    elif re.search(r"dtype|is_floating|is_complex", condition):
        yield from (replace(tensor, dtype=dtype) for dtype in ("int64", "float64", "bool", "complex64"))
    else:
        yield from (replace(tensor, fill=fill) for fill in (0, 1, -1))
        yield from (replace(tensor, fill=None, data=(), pattern=pattern) for pattern in ("signed", "identity"))
        yield from (replace(tensor, fill=number + 1) for number in numbers[:1])


def _inner(shape: tuple[int, ...]) -> list[int]:
    """Return the last axis and the second, which are the ones besides the batch that conditions usually look at."""
    return [axis for axis in dict.fromkeys((len(shape) - 1, 1)) if 0 < axis < len(shape)]


def _other_modes(candidates: Candidates, path: Path, held: Value) -> Iterator[Value]:
    """Yield other values for an argument: the opposite flag, a string's other modes, or a tensor in place of None."""
    if not isinstance(held, values.Constant):
        return
    if isinstance(held.value, bool):
        yield values.of(not held.value)
    elif isinstance(held.value, str):
        yield from map(values.of, candidates.choices(path)[:4])
    elif held.value is None and path[:1] == CALL and isinstance(first := candidates.options(path)[0], Tensor):
        yield first
