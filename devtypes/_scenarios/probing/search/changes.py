"""The changes to a plan that might get it past a failure."""

import ast
import re
from collections.abc import Iterator

import torch

from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.search import demands, hints, reshaping
from devtypes._scenarios.probing.search.attempts import Failure
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.demands import Demands
from devtypes._scenarios.probing.search.hints import kind_of
from devtypes._scenarios.probing.search.reshaping import Move
from devtypes._scenarios.probing.values import CALL, INIT, SIZE, Items, Path, Plan, Tensor, Value

_TYPE_NAMES = {
    "int": "int",
    "float": "float",
    "bool": "bool",
    "str": "str",
    "none": "NoneType",
    "tensor": "Tensor",
    "items": "list|tuple",
    "layer": "Layer",
    "record": "Record",
}
_WANTED_KINDS = (
    (r"not iterable|not subscriptable|has no len|cannot unpack|must be an iterable|tuple of Tensors", ["items"]),
    (r"not callable|not a Module subclass|as child module", ["layer"]),
    (r"attribute '(lower|upper|startswith|endswith|split)'|must be (a )?str", ["str"]),
    (r"has no attribute", ["record", "tensor", "layer"]),
    (r"as an integer|be (a )?tuple of ints|must be int|converted to (a )?(Python )?[sS]calar|to an index", ["int"]),
    (r"Boolean value of Tensor", ["bool", "int", "float"]),
    (r"must be Tensor|expected Tensor", ["tensor"]),
    (r"invalid data type 'str'|indices must be integers|too many indices for tensor", ["record", "items"]),
    (r"unsupported operand|not supported between|multiply sequence|invalid combination", ["int", "float", "tensor"]),
)


def after_failure(plan: Plan, failure: Failure, candidates: Candidates) -> Iterator[Move]:
    wanted = demands.read(failure)
    known = [*plan, *(path for path in candidates.slots if path not in plan and len(path) == 2)]
    known = [path for path in known if failure.is_built or path[:1] == INIT]
    if failure.is_beyond_arguments:
        for path in (each for each in known if each in plan):
            others = [each for each in candidates.options(path)[:4] if kind_of(each) in ("bool", "str", "none")]
            yield from ((1, {path: each}) for each in others[:2] if kind_of(plan[path]) != "int")
        return
    suspects = _suspects(known, failure)
    yield from reshaping.moves(plan, failure, wanted, suspects)
    yield from _demanded(plan, failure, wanted, suspects, known)
    yield from _replacements(plan, failure, candidates, known, suspects)


def _replacements(
    plan: Plan, failure: Failure, candidates: Candidates, known: list[Path], suspects: list[Path]
) -> Iterator[Move]:
    """Nonsense often gets further than a value that is nearly right, so only a complaint changes a value's kind."""
    kinds = next((kinds for pattern, kinds in _WANTED_KINDS if re.search(pattern, failure.text)), [])
    if (name := getattr(failure.error, "name", None)) and hasattr(torch.Tensor, name):
        kinds = ["tensor", "record"] if failure.text.startswith("AttributeError: 'int'") else ["tensor"]
    is_about_kinds = bool(kinds) or isinstance(failure.error, TypeError | AttributeError)
    together: dict[Path, Value] = {}
    for path in known:
        is_suspect, held = path in suspects, plan.get(path)
        now = kind_of(held or values.of(candidates.slots[path].default))
        is_named = bool(re.search(rf"\b({_TYPE_NAMES.get(now, now)})\b", failure.text))
        cost = min(suspects.index(path), 4) * 0.5 if is_suspect else 3.5
        options = _options(path, held, candidates)
        if held is None and now == "none":
            is_first = path[:1] == CALL and not values.parts(plan, CALL)
            cost += -2.5 if is_first else 0.5 if is_named or is_suspect else 2
            options = options if is_named or is_suspect else options[:1]
        else:
            is_likely = is_named or (is_suspect and is_about_kinds)
            cost += 3 if held is None else 0 if is_named else 1 if is_likely or not failure.operation else 3
            if held is None or not is_likely or (now == "str" and not is_about_kinds):
                alike = ("int", "float") if now in ("int", "float") else (now,)
                guessed = candidates.named(path) if held is not None else []
                options = [each for each in options if kind_of(each) in alike or each in guessed]
                options = options if held is not None or is_suspect else options[: now == "bool"]
        options.sort(key=lambda each: kinds.index(kind_of(each)) if kind_of(each) in kinds else len(kinds))
        if kinds and is_named:
            options = [
                each for each in options if kind_of(each) in (*kinds, now, "none") or each in candidates.named(path)
            ]
        for position, each in enumerate(options[: 12 if is_suspect else 4]):
            yield cost + position * 0.6 + (bool(kinds) and kind_of(each) not in kinds), {path: each}
        if options and is_suspect and is_named and held is not None:
            together[path] = options[0]
        if now == "str" and held is not None and is_suspect:
            listed = re.findall(r"""['"`]([\w.-]+)['"`]""", str(failure.error))
            yield from ((0.5 + n / 4, {path: values.of(each)}) for n, each in enumerate(listed[:4]))
    yield 1, together


def _options(path: Path, held: Value | None, candidates: Candidates) -> list[Value]:
    if path[-1].isdecimal():
        item = Tensor() if path[:1] == CALL else values.of(SIZE)
        options = [Items((held or item,) * 2), item, *map(values.of, (1, 2, SIZE, values.Layer(), values.Record()))]
        options += candidates.named(path[:-1])
    else:
        options = candidates.options(path)
    if held is not None and path[:1] == CALL and any(isinstance(each, Items) for each in options):
        options = [*options[:3], *[Items((held,) * 2, tuple)] * isinstance(held, Tensor), *options[3:]]
    return [each for each in options if each != held and (held is not None or kind_of(each) != "none")]


def _suspects(known: list[Path], failure: Failure) -> list[Path]:
    """The arguments that the failing operation was computed from, and those that the failing lines name."""
    words = []
    for statement in failure.statements:
        for node in ast.walk(statement):
            match node:
                case ast.Name(word) | ast.Attribute(attr=word) | ast.Constant(str(word)):
                    words.append(word)
    words += re.findall(r"\w+", str(failure.error))
    named = [path for word in dict.fromkeys(words) for path in known if path[-1].lstrip("*") == word]
    named.sort(key=lambda path: any(path == each[:-1] for each in named))  # `config.width` is about the width.
    firsts = [(*path, "0") for path in named if (*path, "0") in known]
    return list(dict.fromkeys([*failure.sources, *named, *firsts]))


def _demanded(plan: Plan, failure: Failure, wanted: Demands, suspects: list[Path], known: list[Path]) -> Iterator[Move]:
    for position, (got, want) in enumerate(wanted.choices):
        for path in known:
            held = plan.get(path)
            if isinstance(held, values.Constant) and held.value == got and type(held.value) is type(got):
                yield position * 0.2 + 0.5 * (path not in suspects), {path: values.of(want)}
            elif path in suspects[:2] and not isinstance(held, Tensor):
                yield position * 0.2 + 1, {path: values.of(want)}
    for path in suspects[:3]:
        for kind in wanted.classes:
            yield from ((0.5, {path: each}) for each in hints.allowed(kind, path[:1] == CALL)[:2])
    lists = {path: each for path in known if isinstance(each := plan.get(path), Items) and each.items and not each.keys}
    is_short = isinstance(failure.error, IndexError) and not failure.operation
    for path, held in lists.items():
        count, cost = len(held.items), 1.5 * (path not in suspects)
        lengths = [(0.0, each) for each in wanted.lengths]
        lengths += [(0.3, count + 1), (0.8, count * 2)] if is_short else [(5.0, each) for each in (1, 2, 3)]
        for more, length in lengths:
            if 0 < length <= 16 and length != count:
                yield cost + more, {path: _lengthened(plan, path, held, length)}
                if len(lists) > 1:
                    yield cost + more + 0.5, {at: _lengthened(plan, at, each, length) for at, each in lists.items()}
        if failure.operation and all(isinstance(each, Tensor) and len(each.shape) == 4 for each in held.items):
            yield cost + 2, _pyramid(plan, path, count)
    for path in suspects[:3]:
        if isinstance(value := plan.get(path), Tensor):
            yield from ((1.0, {path: Items((value,) * length, tuple)}) for length in wanted.lengths if 0 < length < 9)


def _lengthened(plan: Plan, path: Path, held: Items, length: int) -> Items:
    items = [plan.get((*path, str(position)), each) for position, each in enumerate(held.items)]
    return Items((*items, *items[-1:] * length)[:length], held.kind)


def _pyramid(plan: Plan, path: Path, count: int) -> Plan:
    """Feature maps, each half the size of the one before."""
    found = {at: each for at in values.parts(plan, path) if isinstance(each := plan[at], Tensor)}
    return {at: Tensor((*each.shape[:2], *[2 << (count - int(at[-1]))] * 2)) for at, each in found.items()}
