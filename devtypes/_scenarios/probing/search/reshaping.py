"""Proposes other shapes and dtypes for made-up tensors, and other sizes for a constructor's arguments."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.search.attempts import Failure
from devtypes._scenarios.probing.search.demands import Demands, Resize
from devtypes._scenarios.probing.values import CALL, INIT, SIZE, Path, Plan, Tensor

Proposal = tuple[float, Plan]
"""A cost, which is less the likelier the change is to help, and the values to change."""
Shape = tuple[int, ...]
_Reshape = Callable[[Shape], Shape]
_Reshapes = Iterator[tuple[float, _Reshape]]

_SIDES = (16, 32, 64, 128, 256, 512)
_USUAL_SIDES = (8, 28, 84, 96, 112, 224, 299, *_SIDES)
_LENGTHS = (16, 64, 256, 1024, 4096, 16384)
_MOST_ELEMENTS = 1 << 22
_LARGE = 1 << 13
"""The number of elements past which a batch of two is used, to save time."""
_LARGEST_SIZE = 4096
"""The largest number that is given to a constructor."""
_WANTS_ARRAY = (
    r"(?i)ndarray|numpy|'Tensor' object has no attribute '(astype|copy)'|'builtin_function_or_method'|\baxis\b"
)
_WANTS_TENSOR = r"ndarray|numpy|'int' object is not callable"
_PATTERNS: dict[values.Pattern, str] = {
    "definite": r"(?i)definite|singular|symmetric|hermitian",
    "identity": r"(?i)invertible|singular|orthogonal|orthonormal|rotation|determinant",
    "simplex": r"(?i)simplex|sums? (up )?to|normali[sz]ed|stochastic",
    "weight": r"requires?[ _]grad|non-leaf",
    "sorted": r"(?i)sorted|monoton|increasing|ascending",
}
"""The words of the errors that numbers of each pattern may avoid."""


def proposals(plan: Plan, failure: Failure, demands: Demands, involved: list[Path]) -> Iterator[Proposal]:
    """Yield the changes of shapes, dtypes and sizes that might get past a failure. `involved` go first."""
    tensors = {
        path: value
        for path, value in plan.items()
        if isinstance(value, Tensor) and (failure.is_built or path[:1] == INIT)
    }
    for cost, group in _groups(tensors, involved):
        yield from _other_shapes(cost, group, tensors, failure, demands)
        yield from _other_dtypes(cost, group, tensors, demands)
        yield from _other_contents(cost, group, tensors, failure)
        if len(group) == 1:
            yield from _for_one_tensor(cost, group[0], tensors, failure)
    yield from _constructor_sizes(plan, failure, demands)
    if "float64" in demands.dtypes and failure.is_built and values.DOUBLE not in plan:
        doubled = {
            path: replace(tensor, dtype="float64") for path, tensor in tensors.items() if tensor.dtype == "float32"
        }
        yield 0.2, {values.DOUBLE: values.of(True), **doubled}
        yield 1.5, {values.DOUBLE: values.of(True)}


def _groups(tensors: dict[Path, Tensor], involved: list[Path]) -> Iterator[tuple[float, list[Path]]]:
    """Yield the sets of tensors to change together, with a cost: those that are alike, each alone, and all."""
    first = [path for argument in involved for path in tensors if path[: len(argument)] == argument]
    order = list(dict.fromkeys((*first, *(path for path in tensors if path[:1] == CALL))))
    given: list[list[Path]] = []
    for position, path in enumerate(order[:6]):
        alike = [other for other in tensors if tensors[other] == tensors[path] and other[:1] == path[:1]]
        cost = position * 0.5 + (2 if first and path not in first else 0)
        if len(alike) > 1 and alike not in given:
            given.append(alike)
            yield cost, alike
        yield cost + (0.25 if len(alike) > 1 else 0), [path]
    if len(order) > 1 and order not in given:
        yield 1.5, order


def _other_shapes(
    cost: float, group: list[Path], tensors: dict[Path, Tensor], failure: Failure, demands: Demands
) -> Iterator[Proposal]:
    """Yield new shapes for a group of tensors. A larger one costs more, unless the error asks for it."""
    old = tensors[group[0]].shape
    is_every_input = len(group) == sum(path[:1] == CALL for path in tensors)
    for extra_cost, reshape in _reshapes(old, failure, demands):
        shapes = {path: reshape(tensors[path].shape) for path in group}
        if is_every_input and len(old) > 2 and math.prod(shapes[group[0]]) > _LARGE:
            shapes = {path: (2, *shape[1:]) if shape[:1] == (SIZE,) else shape for path, shape in shapes.items()}
        if any(min(shape, default=1) <= 0 or math.prod(shape) > _MOST_ELEMENTS for shape in shapes.values()):
            continue
        growth = math.prod(shapes[group[0]]) / max(math.prod(old), _LARGE)
        if growth > 1 and not demands.is_too_small:
            extra_cost += math.log(growth, 4)
        yield cost + extra_cost, {path: replace(tensors[path], shape=shape) for path, shape in shapes.items()}


def _other_dtypes(cost: float, group: list[Path], tensors: dict[Path, Tensor], demands: Demands) -> Iterator[Proposal]:
    """Yield the dtypes that the error mentions. Integers are likelier to be a matrix of token ids."""
    first = tensors[group[0]]
    for position, dtype in enumerate(dtype for dtype in demands.dtypes if dtype != first.dtype):
        yield cost + position + (len(group) > 1), {path: replace(tensors[path], dtype=dtype) for path in group}
        if dtype == "int64" and len(first.shape) > 2:
            yield cost + position - 0.5, {path: Tensor(first.shape[:2], dtype) for path in group}


def _other_contents(
    cost: float, group: list[Path], tensors: dict[Path, Tensor], failure: Failure
) -> Iterator[Proposal]:
    """Yield NumPy arrays for tensors or the reverse, and numbers with the structure that the error asks for."""
    is_numpy = tensors[group[0]].is_numpy
    if re.search(_WANTS_TENSOR if is_numpy else _WANTS_ARRAY, failure.text):
        yield cost - 0.5, {path: replace(tensors[path], is_numpy=not is_numpy) for path in group}
    for pattern, words in _PATTERNS.items():
        if re.search(words, failure.text):
            yield cost, {path: replace(tensors[path], pattern=pattern, fill=None, data=()) for path in group}


def _for_one_tensor(cost: float, path: Path, tensors: dict[Path, Tensor], failure: Failure) -> Iterator[Proposal]:
    """Yield a tensor in the shape of each of the others, and a tensor of integers filled with ones or zeros."""
    tensor = tensors[path]
    for shape in dict.fromkeys(other.shape for other in tensors.values() if other.shape != tensor.shape):
        yield cost + 2, {path: replace(tensor, shape=shape)}
    if tensor.dtype == "int64":
        is_about_lengths = "ength" in failure.message
        for fill in (1, 0):
            yield cost + (0 if is_about_lengths else 5), {path: replace(tensor, fill=fill)}


def _reshapes(shape: Shape, failure: Failure, demands: Demands) -> _Reshapes:
    """Yield each way of changing a shape that is worth trying, with its cost."""
    operand_rank = len(failure.shapes[0]) if failure.shapes else len(shape)
    yield from _other_ranks(len(shape), operand_rank, failure, demands)
    yield from _demanded_sizes(shape, operand_rank, failure, demands)
    for named in demands.shapes[:3]:
        whole = tuple(SIZE if size < 0 else size for size in named)
        yield 1.5, _becoming(whole)
        yield 3, _becoming((SIZE, *whole))
    yield from _larger_sizes(shape, demands)
    yield from _unlikely_sizes(shape, failure)


def _other_ranks(rank: int, operand_rank: int, failure: Failure, demands: Demands) -> _Reshapes:
    """Yield other numbers of axes: those that the error asks for, and then the usual ones."""
    wanted = [*demands.ranks, *(rank + demanded - operand_rank for demanded in demands.ranks)]
    if demands.has_too_few_axes:
        wanted.append(rank + 1)
    for position, new_rank in enumerate(dict.fromkeys(wanted)):
        if new_rank != rank and 0 < new_rank < 7:
            yield position * 0.75, _with_rank(new_rank, at_end=True)
            yield position * 0.75 + 1.5, _with_rank(new_rank, at_end=False)
    is_about_rank = re.search(r"number of (dim|sizes)|vector|matrix|spatial targets|multi-target", failure.message)
    cost = 1 if is_about_rank else 2.5 + bool(demands.sizes) + (0 if failure.operation else 3)
    for new_rank in (3, 2, 4, 1, 5):
        yield cost + abs(new_rank - 2.8) / 2, _with_rank(new_rank, at_end=True)
    if failure.operation == "linear" and rank > 2:
        yield 1.2, _with_rank(2, at_end=True)


def _demanded_sizes(shape: Shape, operand_rank: int, failure: Failure, demands: Demands) -> _Reshapes:
    """Yield the changes of one axis, or of an image's sides, that would give a size which the error asks for."""
    # A layer's size does not follow the input's, so only the first demand can be met.
    is_layer = failure.operation.startswith(("conv", "linear", "batch_norm", "layer_norm"))
    for position, resize in enumerate(demands.sizes[: 1 if is_layer else 6]):
        for cost, axis, size in _resized(shape, resize):
            yield cost + 0.5 * bool(demands.ranks) + position * 0.3, _with_size(axis, size)
        if len(shape) > 2 and resize.got > 0 and resize.want >= 0:
            is_flattened = resize.axis == -1 and operand_rank == 2 and resize.want > resize.got
            for place, side in enumerate(_nearest_sides(shape, resize)[: 4 if is_flattened else 1]):
                yield (0.6 if is_flattened else 2.5) + place * 0.5 + position * 0.3, _with_sides(side)
            yield 1.2 + position * 0.3, _with_sides(resize.want)


def _nearest_sides(shape: Shape, resize: Resize) -> list[int]:
    """Return the usual sides of an image, starting with the nearest to one that would give the wanted size."""
    ideal = shape[-1] * (resize.want / resize.got) ** (1 / (len(shape) - 2))
    sides = {round(ideal), *_USUAL_SIDES} - {shape[-1], 0}
    return sorted(sides, key=lambda side: abs(math.log(side / (ideal or 1))))


def _larger_sizes(shape: Shape, demands: Demands) -> _Reshapes:
    """Yield larger images or longer sequences, and more channels if the input was too small."""
    rank = len(shape)
    larger = [side for side in (_SIDES if rank > 3 else _LENGTHS) if shape and side > shape[-1]]
    for position, side in enumerate(larger[: 3 if rank < 5 else 2]):
        best_position = 1 if rank < 5 and shape[-1] == SIZE else 0
        yield (-1 if demands.is_too_small else 3.5) + 2 * abs(position - best_position), _with_sides(side)
    if demands.is_too_small and rank > 1:
        yield 1, _with_size(1, shape[1] * 4)
        yield 2, _with_size(1, shape[1] * 32)


def _unlikely_sizes(shape: Shape, failure: Failure) -> _Reshapes:
    """Yield the last resorts: any number in the error on any axis, and common small sizes."""
    if failure.operation:
        numbers = map(int, dict.fromkeys(re.findall(r"\b\d{1,5}\b", failure.message)))
        for number in [number for number in numbers if number not in shape][:4]:
            for place, axis in enumerate(_axes(len(shape))):
                yield 4 + place / 2, _with_size(axis, number)
    for axis, size in ((1, 3), (1, 1), (0, 1), (-1, 3), (-1, 2), (-1, 1)):
        yield 6, _with_size(axis, size)


def _resized(shape: Shape, resize: Resize) -> Iterator[tuple[float, int, int]]:
    """Yield a cost, an axis and a size for each way in which one axis might account for a wrong size."""
    got, want = resize.got, resize.want
    if got <= 0 or got == want:
        return
    for place, axis in enumerate(_axes(len(shape), resize.axis)):
        if shape[axis] == got:
            yield place * 0.5, axis, want
            continue
        if shape[axis] * want % got == 0:
            yield 0.5 + place * 0.5, axis, shape[axis] * want // got
        yield 2.5 + place * 0.5, axis, shape[axis] + want - got


def _axes(rank: int, first: int | None = None) -> list[int]:
    """Return the axes of a shape, starting with the likeliest to have the wrong size."""
    order = [axis for axis in (first, 1, -1, 2, 3, 0) if axis is not None and -rank <= axis < rank]
    return list(dict.fromkeys(axis % rank for axis in order))


def _with_size(axis: int, size: int) -> _Reshape:
    """Return a function that gives one axis of a shape this size."""
    return lambda old: tuple(size if at in (axis, axis + len(old)) else old_size for at, old_size in enumerate(old))


def _with_sides(side: int) -> _Reshape:
    """Return a function that gives this size to the axes after the batch and the channels, or else to the last."""
    return lambda old: (*old[:2], *[side] * len(old[2:])) if len(old) > 2 else (*old[:-1], side)


def _becoming(shape: Shape) -> _Reshape:
    return lambda old: shape


def _with_rank(rank: int, at_end: bool) -> _Reshape:
    """Return a function that adds or drops axes, at the end or after the batch. It drops undecided sizes first."""

    def reshape(old: Shape) -> Shape:
        new = list(old)
        while len(new) > rank:
            undecided = [axis for axis, size in enumerate(new) if axis and size == SIZE]
            if at_end:
                del new[undecided[-1] if undecided else -1]
            else:
                del new[min(1, len(new) - 1)]
        while len(new) < rank:
            if at_end:
                new.append(new[-1] if len(new) > 2 else SIZE)
            else:
                new.insert(1, SIZE)
        return tuple(new)

    return reshape


def _constructor_sizes(plan: Plan, failure: Failure, demands: Demands) -> Iterator[Proposal]:
    """Yield other values for the integer arguments: those that the error asks for, and larger widths."""
    numbers = {
        path: number
        for path, value in plan.items()
        if (number := values.integer(value)) is not None and (failure.is_built or path[:1] == INIT)
    }
    for position, resize in enumerate(demands.sizes[:6]):
        yield from _demanded_numbers(position * 0.3 + 1.5 * failure.is_built, numbers, resize)
    # A width that is divided by 16, or among 8 heads, comes to nothing.
    is_too_narrow = any(0 in shape for shape in failure.shapes) or re.search(
        r"divisible|by zero|0 elements|negative|positive|\b0\b.*channels", failure.message
    )
    if "negative" in failure.message:
        sizes = [path for path, number in numbers.items() if number == SIZE and path[:-1] == CALL]
        yield from ((0, {path: values.of(4 * SIZE)}) for path in sizes)
    if widths := [path for path, number in numbers.items() if number == SIZE and path[:1] == INIT]:
        for position, size in enumerate((64, 96, 256)):
            yield (0.2 if is_too_narrow else 4.5) + 2 * position, dict.fromkeys(widths, values.of(size))


def _demanded_numbers(cost: float, numbers: dict[Path, int], resize: Resize) -> Iterator[Proposal]:
    """Yield the wanted size in place of the refused one, and then each number scaled by their ratio."""
    if 0 < resize.want <= _LARGEST_SIZE:
        refused = [path for path, number in numbers.items() if number == resize.got]
        yield cost, dict.fromkeys(refused, values.of(resize.want))
        for position, path in enumerate(refused[:8]):
            yield cost + 0.5 + position / 4, {path: values.of(resize.want)}
    if resize.got > 0:
        for path, number in list(numbers.items())[:8]:
            scaled, remainder = divmod(number * resize.want, resize.got)
            if not remainder and 0 < scaled <= _LARGEST_SIZE:
                yield cost + 2.5, {path: values.of(scaled)}
