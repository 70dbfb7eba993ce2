"""Reads the sizes, dtypes and values that a failed call wanted, from torch's message or the condition that failed."""

import ast
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from devtypes._scenarios.probing.search.attempts import Failure, tests_before
from devtypes._source.syntax import last_name

_SIZES = (
    (r"to have (?P<want>\d+) channels, but got (?P<got>\d+)", 1),
    (r"should contain (?P<got>\d+) elements not (?P<want>\d+)", 1),
    (r"cannot be multiplied \(\d+x(?P<got>\d+) and (?P<want>\d+)x", -1),
    (r"input_size.*?[Ee]xpected (?P<want>\d+), got (?P<got>\d+)", -1),
    (r"got (?P<got>\d+),? expected (?P<want>\d+)", -1),
    (r"normalized_shape=\[(?P<want>\d+)\].*input of size ?\[.*?(?P<got>\d+)\]", -1),
    (r"embedding dimension of (?P<want>\d+), but got (?P<got>\d+)", -1),
    (r"tensor a \((?P<got>\d+)\) must match the size of tensor b \((?P<want>\d+)\).* dimension (?P<axis>\d+)", None),
    (r"size of the tensor \((?P<want>\d+)\) must match the existing size \((?P<got>\d+)\).*? (?P<axis>\d+)", None),
    (r"Expected size (?P<want>\d+) but got size (?P<got>\d+)", None),
    (r"can't divide axis of length (?P<got>\d+) in chunks of (?P<want>\d+)", -1),
    (r"batch_size \((?P<want>\d+)\) to match target batch_size \((?P<got>\d+)\)", 0),
    (r"has size (?P<got>\d+) for operand \d+ which does not broadcast with previously seen size (?P<want>\d+)", None),
)
_TOO_SMALL = re.compile(
    r"(?i)too small|greater than actual input|Padding size should be less|more than 1 (value|spatial)|out of bounds"
    r"|k (out of range|not in range)|should be greater than 0|exceeds dimension|maximum size for tensor|non-zero"
)
_TOO_FEW_AXES = re.compile(r"Dimension out of range|too many indices|tuple index out of range")
_RANKS = re.compile(r"(\d)[- ]?(?:D\b|d\b|[dD]imension|dims?\b)|values to unpack \(expected (\d)|len\(dims\) = (\d)")
_DTYPES = {
    "int64": r"Long|long|int64|Int\b|integer|[iI]ntegral|indices",
    "bool": r"Bool|bool|bitwise|~",
    "float32": r"Float|float|Double",
    "float64": r"Double|double|float64",
    "complex64": r"[cC]omplex",
}


@dataclass(frozen=True)
class Resize:
    """A size that was refused, the size that was wanted, and their axis if that is known."""

    got: int
    want: int
    axis: int | None = None


@dataclass
class Demands:
    """The sizes, ranks, dtypes and values that would satisfy a failed call, each list with the likeliest first."""

    sizes: list[Resize] = field(default_factory=list)
    ranks: list[int] = field(default_factory=list)
    shapes: list[tuple[int, ...]] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    dtypes: list[str] = field(default_factory=list)
    choices: list[tuple[object, object]] = field(default_factory=list)
    """Pairs of a value that was refused and one that would do."""
    classes: list[type] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    """The keys that a mapping must have."""
    texts: list[list[str]] = field(default_factory=list)
    """The lists of names with which a list was compared."""
    is_too_small: bool = False
    has_too_few_axes: bool = False


def read(failure: Failure) -> Demands:
    """Return the sizes, ranks, dtypes and values that an error's message or its failed condition asks for."""
    demands, text = Demands(), failure.message
    _read_message(demands, text, failure)
    for frame, site in failure.stack[:1]:
        for node in (part for test in tests_before(site) for part in ast.walk(test)):
            with suppress(Exception):
                _read_test(demands, node, frame)
        with suppress(Exception):
            if isinstance(failure.error, KeyError) and isinstance(site.node, ast.Subscript):
                keys = list(_value(site.node.value, frame))
                demands.choices += [(failure.error.args[0], key) for key in keys[:4]]
    return demands


def is_too_small(failure: Failure) -> bool:
    """Return whether the message says that an input is too small."""
    return bool(_TOO_SMALL.search(failure.message))


def _read_message(demands: Demands, text: str, failure: Failure) -> None:
    """Add the sizes, shapes, ranks, lengths and dtypes that an error's message mentions."""
    for pattern, axis in _SIZES:
        if match := re.search(pattern, text, re.DOTALL):
            found = {name: int(number) for name, number in match.groupdict().items()}
            got, want, axis = found["got"], found["want"], found.get("axis", axis)
            demands.sizes += [Resize(got, want, axis), Resize(want, got, axis)]
    if match := re.search(r"shape '\[(.*)\]' is invalid for input of size (\d+)", text):
        shape, total = tuple(map(int, match[1].split(","))), int(match[2])
        known = abs(math.prod(shape))
        demands.sizes.append(Resize(total, math.lcm(total, known) if -1 in shape else known))
        demands.shapes.append(shape)
    for listed in re.findall(r"[\[(](\d+(?:, \d+)*),?[\])]", text) if re.search("(?i)size|shape", text) else ():
        if "," in listed or "Size" in text:
            demands.shapes.append(tuple(map(int, listed.split(","))))
    if failure.operation.startswith("conv") and len(failure.shapes) > 1:
        input_shape, weight_shape = failure.shapes[:2]
        if len(input_shape) != len(weight_shape):
            demands.ranks.append(len(weight_shape))
    wanted = re.split(r"but got|but received|\(got|, got", text)[0]
    demands.ranks += sorted({int("".join(groups)) for groups in _RANKS.findall(wanted)} - {0}, reverse=True)
    demands.lengths += map(int, re.findall(r"values to unpack \(expected (\d+)", text))
    demands.dtypes += [dtype for dtype, words in _DTYPES.items() if re.search(words, text) and "' object" not in text]
    demands.is_too_small = is_too_small(failure)
    demands.has_too_few_axes = bool(_TOO_FEW_AXES.search(text))


def _read_test(demands: Demands, node: ast.AST, frame: FrameType) -> None:
    """Add what would change the outcome of one part of a failed condition."""
    match node:
        case ast.Call(ast.Name("isinstance"), [_, kinds]):
            found = _value(kinds, frame)
            demands.classes += found if isinstance(found, tuple) else [found]
        case ast.Compare(ast.Constant(str(key)), [ast.In() | ast.NotIn()]):
            demands.keys.append(key)
        case ast.Name() | ast.Set() | ast.List() | ast.Tuple() if _are_texts(keys := _value(node, frame)):
            demands.keys += sorted(keys)
        case ast.Compare(ast.BinOp(left, ast.Mod(), right)):
            number, divisor = _value(left, frame), _value(right, frame)
            demands.sizes += [Resize(number, want) for want in (math.lcm(number, divisor), number + 1, number - 1)]
            demands.sizes.append(Resize(divisor, math.gcd(number, divisor)))
        case ast.Compare(first, operators, others):
            for left, operator, right in zip([first, *others], operators, others, strict=False):
                ours, theirs = _value(left, frame), _value(right, frame)
                if isinstance(operator, ast.In | ast.NotIn):
                    members = sorted(theirs, key=repr) if isinstance(theirs, set | frozenset) else list(theirs)
                    for member in members[:4]:
                        _equate(demands, left, ours, member)
                    continue
                for ours_now, theirs_now in _bounds(operator, ours, theirs):
                    _equate(demands, left, ours, theirs_now)
                    _equate(demands, right, theirs, ours_now)


def _bounds(operator: ast.cmpop, left: Any, right: Any) -> Iterator[tuple[Any, Any]]:
    """Yield pairs of values, for the left and the right side, that might change the outcome of a comparison."""
    yield left, right
    if not isinstance(operator, ast.Eq | ast.NotEq) and {type(left), type(right)} <= {int, float}:
        yield from ((left + step, right + step) for step in (1, -1, 0.5, -0.5))


def _equate(demands: Demands, node: ast.expr, got: Any, want: Any) -> None:
    """Record in `demands` that an expression had the value `got`, and should have had `want`."""
    if isinstance(node, ast.Constant):
        return
    if _are_texts(want):
        demands.texts.append(sorted(want) if isinstance(want, set | frozenset) else list(want))
    elif isinstance(got, tuple | list) and isinstance(want, tuple | list):
        if all(type(size) is int for size in want):
            demands.shapes.append(tuple(want))
        demands.sizes += [Resize(a, b) for a, b in zip(got, want, strict=False) if type(a) is type(b) is int]
    elif type(got) is type(want) is int and re.search(r"dim\(\)|ndim|^len\(.*(shape|size)", ast.unparse(node)):
        demands.ranks.append(want)
        demands.lengths.append(want)
    elif type(got) is type(want) is int and isinstance(node, ast.Call) and last_name(node.func) == "len":
        demands.lengths.append(want)
    elif type(got) is type(want) is int:
        axes = re.findall(r"(?:shape\[|size\(\)\[|size\()(-?\d+)", ast.unparse(node))
        demands.sizes.append(Resize(got, want, int(axes[0]) if axes else None))
        demands.choices.append((got, want))
    elif type(want).__name__ == "dtype":
        demands.dtypes.append(str(want).removeprefix("torch."))
    elif isinstance(want, str | int | float | None) and isinstance(got, str | int | float | None):
        demands.choices.append((got, want))


def _are_texts(value: object) -> bool:
    return isinstance(value, set | frozenset | list | tuple) and 0 < len(value) < 9 and set(map(type, value)) == {str}


def _value(node: ast.expr, frame: FrameType) -> Any:
    """Evaluate an expression in a frame. The code has just evaluated it itself."""
    with warnings.catch_warnings(action="ignore"):
        return eval(compile(ast.Expression(node), "<devtypes>", "eval"), frame.f_globals | dict(frame.f_locals))
