"""Changes of the tensors' shapes and dtypes, and of the sizes that were made up for the constructor."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.search.attempts import Failure
from devtypes._scenarios.probing.search.demands import Demands, Resize
from devtypes._scenarios.probing.values import CALL, INIT, SIZE, Path, Plan, Tensor

Move = tuple[float, Plan]
"""What it costs, which is less the likelier it is to help, and the values that it changes."""
Shape = tuple[int, ...]
_SIDES = (16, 32, 64, 128, 256, 512)
_USUAL_SIDES = (8, 28, 84, 96, 112, 224, 299, *_SIDES)
_LONGER = (16, 64, 256, 1024, 4096, 16384)
_MOST_ELEMENTS = 1 << 22
_LARGE = 1 << 13
"""Past so many elements, a batch of two saves time."""


def moves(plan: Plan, failure: Failure, demands: Demands, suspects: list[Path]) -> Iterator[Move]:
    tensors = {
        path: value
        for path, value in plan.items()
        if isinstance(value, Tensor) and (failure.is_built or path[:1] == INIT)
    }
    inputs = sum(path[:1] == CALL for path in tensors)
    for cost, group in _groups(tensors, suspects):
        model = tensors[group[0]]
        for more, change in _changes(model.shape, failure, demands):
            shapes = {path: change(tensors[path].shape) for path in group}
            if len(group) == inputs and len(model.shape) > 2 and math.prod(shapes[group[0]]) > _LARGE:
                shapes = {path: (2, *each[1:]) if each[:1] == (SIZE,) else each for path, each in shapes.items()}
            if all(min(each, default=1) > 0 and math.prod(each) <= _MOST_ELEMENTS for each in shapes.values()):
                growth = math.prod(shapes[group[0]]) / max(math.prod(model.shape), _LARGE)
                more += math.log(growth, 4) if growth > 1 and not demands.is_too_small else 0
                yield cost + more, {path: replace(tensors[path], shape=shape) for path, shape in shapes.items()}
        for rank, dtype in enumerate(each for each in demands.dtypes if each != model.dtype):
            yield cost + rank + (len(group) > 1), {path: replace(tensors[path], dtype=dtype) for path in group}
            if dtype == "int64" and len(model.shape) > 2:
                yield cost + rank - 0.5, {path: Tensor(model.shape[:2], dtype) for path in group}
        if len(group) == 1:
            for other in dict.fromkeys(each.shape for each in tensors.values() if each.shape != model.shape):
                yield cost + 2, {group[0]: replace(model, shape=other)}
            if model.dtype == "int64":
                is_length = "ength" in str(failure.error)
                yield from ((cost + 5 * (not is_length), {group[0]: replace(model, fill=fill)}) for fill in (1, 0))
    yield from _constructor_sizes(plan, failure, demands)


def _groups(tensors: dict[Path, Tensor], suspects: list[Path]) -> Iterator[tuple[float, list[Path]]]:
    """The tensors to change together: those that are alike, and then each alone."""
    ranked = [path for each in suspects for path in tensors if path[: len(each)] == each]
    order = list(dict.fromkeys((*ranked, *(path for path in tensors if path[:1] == CALL))))
    seen: list[list[Path]] = []
    for position, path in enumerate(order[:6]):
        alike = [each for each in tensors if tensors[each] == tensors[path] and each[:1] == path[:1]]
        cost = position * 0.5 + 2 * (bool(ranked) and path not in ranked)
        if len(alike) > 1 and alike not in seen:
            seen.append(alike)
            yield cost, alike
        yield cost + 0.25 * (len(alike) > 1), [path]
    if len(order) > 1 and order not in seen:
        yield 1.5, order


def _changes(shape: Shape, failure: Failure, demands: Demands) -> Iterator[tuple[float, Callable[[Shape], Shape]]]:
    def cropped(side: int) -> Callable[[Shape], Shape]:
        return lambda old: (*old[:2], *[side] * len(old[2:])) if len(old) > 2 else (*old[:-1], side)

    rank, seen = len(shape), len(failure.shapes[0]) if failure.shapes else len(shape)
    wanted = [*demands.ranks, *(rank + each - seen for each in demands.ranks)]
    for position, each in enumerate(dict.fromkeys([*wanted, *[rank + 1] * demands.has_too_few_axes])):
        if each != rank and 0 < each < 7:
            yield position * 0.75, _ranked(each, at_end=True)
            yield position * 0.75 + 1.5, _ranked(each, at_end=False)
    is_about_rank = re.search(r"number of (dim|sizes)|vector|matrix|spatial targets|multi-target", str(failure.error))
    for each in (3, 2, 4, 1, 5):
        cost = 1 if is_about_rank else 2.5 + bool(demands.sizes) + 3 * (not failure.operation)
        yield cost + abs(each - 2.8) / 2, _ranked(each, True)
    if failure.operation == "linear" and rank > 2:
        yield 1.2, _ranked(2, True)
    # A layer's size does not follow the input's.
    is_layer = failure.operation.startswith(("conv", "linear", "batch_norm", "layer_norm"))
    for position, resize in enumerate(demands.sizes[: 1 if is_layer else 6]):
        for more, axis, size in _resized(shape, resize):
            yield more + 0.5 * bool(demands.ranks) + position * 0.3, _with(axis, size)
        if rank > 2 and resize.got > 0:
            side = shape[-1] * (resize.want / resize.got) ** (1 / (rank - 2))
            near = sorted({round(side), *_USUAL_SIDES} - {shape[-1], 0}, key=lambda n: abs(math.log(n / (side or 1))))
            is_flattened = resize.axis == -1 and seen == 2 and resize.want > resize.got
            for place, each in enumerate(near[:4] if is_flattened else near[:1]):
                yield (0.6 if is_flattened else 2.5) + place * 0.5 + position * 0.3, cropped(each)
            yield 1.2 + position * 0.3, cropped(resize.want)
    for named in (tuple(SIZE if size < 0 else size for size in each) for each in demands.shapes[:3]):
        yield 1.5, _becoming(named)
        yield 3, _becoming((SIZE, *named))
    larger = [each for each in (_SIDES if rank > 3 else _LONGER) if shape and each > shape[-1]]
    for position, side in enumerate(larger[:3] if rank < 5 else larger[:2]):
        yield (
            (-1 if demands.is_too_small else 3.5) + 2 * abs(position - (rank < 5 and shape[-1] == SIZE)),
            cropped(side),
        )
    if demands.is_too_small and rank > 1:
        yield from ((1 + position, _with(1, shape[1] * factor)) for position, factor in enumerate((4, 32)))
    numbers = [int(each) for each in dict.fromkeys(re.findall(r"\b\d{1,5}\b", str(failure.error)))]
    for number in [each for each in numbers if each not in shape][:4] if failure.operation else ():
        yield from ((4 + place / 2, _with(axis, number)) for place, axis in enumerate(_axes(rank)))
    yield from ((6, _with(axis, size)) for axis, size in ((1, 3), (1, 1), (0, 1), (-1, 3), (-1, 2), (-1, 1)))


def _resized(shape: Shape, resize: Resize) -> Iterator[tuple[float, int, int]]:
    got, want = resize.got, resize.want
    for place, axis in enumerate(_axes(len(shape), resize.axis) if got > 0 and got != want else ()):
        if shape[axis] == got:
            yield place * 0.5, axis, want
            continue
        if shape[axis] * want % got == 0:
            yield 0.5 + place * 0.5, axis, shape[axis] * want // got
        yield 2.5 + place * 0.5, axis, shape[axis] + want - got


def _axes(rank: int, first: int | None = None) -> list[int]:
    order = [each for each in (first, 1, -1, 2, 3, 0) if each is not None and -rank <= each < rank]
    return list(dict.fromkeys(each % rank for each in order))


def _with(axis: int, size: int) -> Callable[[Shape], Shape]:
    return lambda old: tuple(size if at in (axis, axis + len(old)) else each for at, each in enumerate(old))


def _becoming(shape: Shape) -> Callable[[Shape], Shape]:
    return lambda old: shape


def _ranked(rank: int, at_end: bool) -> Callable[[Shape], Shape]:
    """The sizes that an error has decided are the last to go."""

    def change(old: Shape) -> Shape:
        new = list(old)
        while len(new) > rank:
            spare = [at for at, size in enumerate(new) if at and size == SIZE]
            del new[(spare[-1] if spare else -1) if at_end else min(1, len(new) - 1)]
        while len(new) < rank:
            new.insert(len(new) if at_end else 1, new[-1] if at_end and len(new) > 2 else SIZE)
        return tuple(new)

    return change


def _constructor_sizes(plan: Plan, failure: Failure, demands: Demands) -> Iterator[Move]:
    numbers = {
        path: number
        for path, value in plan.items()
        if (number := values.integer(value)) is not None and (failure.is_built or path[:1] == INIT)
    }
    for position, resize in enumerate(demands.sizes[:6]):
        cost = position * 0.3 + 1.5 * failure.is_built
        equal = [path for path, number in numbers.items() if number == resize.got]
        if 0 < resize.want <= 4096:
            yield cost, dict.fromkeys(equal, values.of(resize.want))
            yield from ((cost + 0.5 + n / 4, {path: values.of(resize.want)}) for n, path in enumerate(equal[:8]))
        for path, number in list(numbers.items())[:8] if resize.got > 0 else ():
            if number * resize.want % resize.got == 0 and 0 < (scaled := number * resize.want // resize.got) <= 4096:
                yield cost + 2.5, {path: values.of(scaled)}
    # A width that is divided by 16, or among 8 heads, comes to nothing.
    is_narrow = any(0 in each for each in failure.shapes) or re.search(
        r"divisible|by zero|0 elements|negative|positive|\b0\b.*channels", str(failure.error)
    )
    widths = [path for path, number in numbers.items() if number == SIZE and path[:1] == INIT]
    for position, size in enumerate((64, 96, 256) if widths else ()):
        yield (0.2 if is_narrow else 4.5) + 2 * position, dict.fromkeys(widths, values.of(size))
