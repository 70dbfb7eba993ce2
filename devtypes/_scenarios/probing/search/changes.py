"""Proposes changes to made-up arguments that might get a call past a failure."""

import ast
import re
from collections.abc import Iterator

import torch

from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.operations import TooCostly
from devtypes._scenarios.probing.reading import code
from devtypes._scenarios.probing.search import demands, hints, reshaping
from devtypes._scenarios.probing.search.attempts import Failure
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.demands import Demands
from devtypes._scenarios.probing.search.hints import kind_of
from devtypes._scenarios.probing.search.reshaping import Proposal
from devtypes._scenarios.probing.values import CALL, INIT, SIZE, Items, Path, Plan, Tensor, Value

_INSIDE_OBJECT = 2
_TYPE_NAMES = {
    "none": "NoneType",
    "tensor": "Tensor",
    "items": "list|tuple",
    "layer": "Layer",
    "record": "Record",
}
"""How an error message spells a value of each kind, where that is not the kind's own name."""
_WANTED_KINDS = (
    (r"not iterable|not subscriptable|has no len|cannot unpack|must be an iterable|tuple of Tensors", ["items"]),
    (r"not callable|not a Module subclass|as child module", ["layer"]),
    (r"attribute '(lower|upper|startswith|endswith|split)'|must be (a )?str", ["str"]),
    (r"has no attribute", ["record", "tensor", "layer"]),
    (r"as an integer|be (a )?tuple of ints|must be int|converted to (a )?(Python )?[sS]calar|to an index", ["int"]),
    (r"Boolean value of Tensor", ["bool", "int", "float"]),
    (
        r"must be Tensor|expected Tensor|expected np.ndarray|array of dimension 0|0-d array|0-dimensional array",
        ["tensor"],
    ),
    (r"invalid data type 'str'|indices must be integers|too many indices for tensor", ["record", "items"]),
    (r"unsupported operand|not supported between|multiply sequence|invalid combination", ["int", "float", "tensor"]),
)
"""The kinds of value that each error message asks for, the likeliest first."""


def after_failure(plan: Plan, failure: Failure, candidates: Candidates) -> Iterator[Proposal]:
    """Yield every change of arguments worth trying after a call failed in this way, each with its cost."""
    # An object that has been built is rarely wrong inside, unless it only wraps its numbers.
    objects = [path for path, value in plan.items() if isinstance(value, values.Instance) and not _wraps(value.kind)]
    for cost, change in _changes(plan, failure, candidates):
        inner = [path for path in change if failure.has_arguments and values.is_under(path[:-1], objects)]
        if not inner:
            yield cost, change
        elif all(_is_adjusted(plan.get(path), change[path]) for path in inner):
            yield cost + _INSIDE_OBJECT, change


def _is_adjusted(old: Value | None, new: Value) -> bool:
    """Return whether a new value is of the old one's kind, or takes the place of a stand-in or a default."""
    return old is None or isinstance(old, values.Layer | values.Record) or kind_of(old) == kind_of(new) != "items"


def _wraps(kind: type) -> bool:
    return issubclass(kind, torch.Tensor) or not code.is_projects(kind)


def _changes(plan: Plan, failure: Failure, candidates: Candidates) -> Iterator[Proposal]:
    paths = [*plan, *(path for path in candidates.slots if path not in plan and len(path) == 2)]
    paths = [path for path in paths if path[:1] in (INIT, CALL)]
    if not failure.is_built:
        paths = [path for path in paths if path[:1] == INIT]
    if failure.is_beyond_arguments:
        yield from _other_modes(plan, paths, candidates)
        return
    if isinstance(failure.error, TooCostly):
        yield -1, _smaller_numbers(plan, paths, candidates)
    wanted, involved = demands.read(failure), _involved(paths, failure)
    yield from reshaping.proposals(plan, failure, wanted, involved)
    yield from _demanded_values(plan, wanted, involved, paths, candidates)
    yield from _own_objects(plan, failure, involved, candidates)
    yield from _demanded_keys(plan, wanted, involved, candidates)
    yield from _demanded_texts(plan, wanted, involved)
    yield from ((1, {path: values.of(None)}) for path in involved[:3] if path in plan and candidates.may_be_none(path))
    yield from _single_numbers(plan, failure)
    yield from _smaller_indices(plan, failure)
    yield from _larger_sizes(plan, failure, involved)
    yield from _other_lengths(plan, failure, wanted, involved, paths)
    yield from _Replacements(plan, failure, candidates, involved).proposals(paths)


def _smaller_numbers(plan: Plan, paths: list[Path], candidates: Candidates) -> Plan:
    """Return the change that makes every large count small, such as a default of a thousand epochs."""
    held = {path: plan.get(path) or values.of(candidates.slots[path].default) for path in paths}
    return {path: values.of(2) for path, value in held.items() if (values.integer(value) or 0) > 2 * SIZE}


def _own_objects(plan: Plan, failure: Failure, involved: list[Path], candidates: Candidates) -> Iterator[Proposal]:
    """Yield objects of the project's classes that have the attribute which a made-up tensor lacks."""
    name = getattr(failure.error, "name", None)
    if not name or not isinstance(getattr(failure.error, "obj", None), torch.Tensor):
        return
    examples = candidates.knowledge.examples
    kinds = candidates.knowledge.classes.with_attributes([name])
    kinds.sort(key=lambda kind: (not issubclass(kind, torch.Tensor), examples.rank(kind)))
    inputs = [path for path, value in plan.items() if path[:1] == CALL and isinstance(value, Tensor) and len(path) < 4]
    for position, kind in enumerate(kinds[:2]):
        for place, path in enumerate(
            list(dict.fromkeys([*(path for path in involved if path in inputs), *inputs]))[:3]
        ):
            alike = values.parts(plan, path[:-1]) if path[-1].isdecimal() else [path]
            yield position + place - 0.5, dict.fromkeys(alike, examples.instance_of(kind))


def _single_numbers(plan: Plan, failure: Failure) -> Iterator[Proposal]:
    """Yield callbacks that return one number, as a loss does, if the code needed one and had a larger tensor."""
    if re.search(r"only for scalar outputs|converted to (a )?(Python )?[sS]calar|Boolean value of", failure.message):
        callbacks = [path for path, value in plan.items() if value == values.Layer()]
        yield from ((0, {path: values.Layer("mean")}) for path in callbacks[:3])


def _smaller_indices(plan: Plan, failure: Failure) -> Iterator[Proposal]:
    """Yield 1 and 0 for the call's numbers, and one size for all of the constructor's, if an index was too large."""
    if isinstance(failure.error, IndexError):
        numbers = [path for path, value in plan.items() if path[:1] == CALL and values.integer(value) == SIZE]
        yield from ((1.5 - small / 2, dict.fromkeys(numbers, values.of(small))) for small in (1, 0))
        sizes = {path: size for path in values.parts(plan, INIT) if (size := values.integer(plan[path]) or 0) > 1}
        if len(set(sizes.values())) > 1 and not failure.operation:
            yield 1, dict.fromkeys(sizes, values.of(min(sizes.values())))


def _larger_sizes(plan: Plan, failure: Failure, involved: list[Path]) -> Iterator[Proposal]:
    """Yield larger numbers for one argument at a time, if a size that was computed from them came out negative."""
    if not re.search(r"negative dimension|must be non-negative", failure.message):
        return
    sizes = {path: size for path, value in plan.items() if (size := values.integer(value) or 0) > 0}
    for argument in involved[:3]:
        own = [path for path in sizes if path == argument or (path[:-1] == argument and path[-1].isdecimal())]
        yield from (
            (cost, {path: values.of(sizes[path] * factor) for path in own}) for cost, factor in ((0, 4), (1, 32))
        )


def _other_modes(plan: Plan, paths: list[Path], candidates: Candidates) -> Iterator[Proposal]:
    """Yield other flags and modes, which may lead round a line that no argument can make work."""
    for path in paths:
        if path in plan and kind_of(plan[path]) != "int":
            modes = [value for value in candidates.options(path)[:4] if kind_of(value) in ("bool", "str", "none")]
            yield from ((1, {path: mode}) for mode in modes[:2])


class _Replacements:
    """Proposes other candidate values for each argument.

    Nonsense often gets further than a value that is nearly right, so an argument only changes its kind if the error
    complains of that kind.
    """

    def __init__(self, plan: Plan, failure: Failure, candidates: Candidates, involved: list[Path]) -> None:
        self._plan, self._failure, self._candidates, self._involved = plan, failure, candidates, involved
        self._wanted_kinds = _wanted_kinds(failure)
        self._is_about_kinds = bool(self._wanted_kinds) or isinstance(failure.error, TypeError | AttributeError)

    def proposals(self, paths: list[Path]) -> Iterator[Proposal]:
        """Yield the replacements of one argument at a time, and then of all that the error complains of together."""
        together: dict[Path, Value] = {}
        for path in paths:
            is_involved, current = path in self._involved, self._plan.get(path)
            if isinstance(current, values.DeviceArgument) and not is_involved:
                continue
            kind = kind_of(current or values.of(self._candidates.slots[path].default))
            is_named = bool(re.search(rf"\b({_TYPE_NAMES.get(kind, kind)})\b", self._failure.text))
            if current is None and kind == "none":
                cost, options = self._for_omitted(path, is_named)
            else:
                cost, options = self._for_present(path, kind, is_named)
            cost += min(self._involved.index(path), 4) * 0.5 if is_involved else 3.5
            options = self._by_wanted_kind(options, path, kind, is_named)
            if isinstance(current, values.Layer) and current.gives == "input" and is_named:
                yield cost, {path: values.Layer("result")}  # It was given no tensor to return.

            for position, option in enumerate(options[: 12 if is_involved else 4]):
                is_unwanted = bool(self._wanted_kinds) and kind_of(option) not in self._wanted_kinds
                yield cost + position * 0.6 + is_unwanted, {path: option}
            if current is not None and is_involved:
                if options and is_named:
                    together[path] = options[0]
                if kind == "str":
                    yield from self._quoted_words(path)
        yield 1, together

    def _for_omitted(self, path: Path, is_named: bool) -> tuple[float, list[Value]]:
        """Return the cost and the values of giving an argument that is left at its default of None."""
        is_likely = is_named or path in self._involved
        options = _options(path, None, self._candidates)
        cost = 0.5 if is_likely else 2
        if path[:1] == CALL and not values.parts(self._plan, CALL):
            cost = -2.5  # The call has no argument at all.
        return cost, options if is_likely else options[:1]

    def _for_present(self, path: Path, kind: str, is_named: bool) -> tuple[float, list[Value]]:
        """Return the cost and the values of replacing an argument's value, or its default."""
        current, is_involved = self._plan.get(path), path in self._involved
        is_likely = is_named or (is_involved and self._is_about_kinds)
        options = _options(path, current, self._candidates)
        alike = ("int", "float") if kind in ("int", "float") else (kind,)
        if current is None:
            kinds = (*alike, *(self._wanted_kinds if is_named else ()))
            options = [option for option in options if kind_of(option) in kinds]
            if not is_involved:
                options = options[:1] if kind == "bool" else []
            return 3, options
        if not is_likely or (kind == "str" and not self._is_about_kinds):
            usual = self._candidates.named(path)
            options = [option for option in options if kind_of(option) in alike or option in usual]
        if is_named:
            return 0, options
        return 1 if is_likely or not self._failure.operation else 3, options

    def _by_wanted_kind(self, options: list[Value], path: Path, kind: str, is_named: bool) -> list[Value]:
        """Sort values with the kinds that the error asks for first. If it names this value's type, most others go."""
        wanted = self._wanted_kinds
        options = sorted(options, key=lambda option: hints.rank_of_kind(option, wanted))
        if not wanted or not is_named:
            return options
        usual = self._candidates.named(path)
        return [option for option in options if kind_of(option) in (*wanted, kind, "none") or option in usual]

    def _quoted_words(self, path: Path) -> Iterator[Proposal]:
        """Yield the words that the error quotes, which may be the modes that the code accepts."""
        words = re.findall(r"""['"`]([\w.-]+)['"`]""", self._failure.message)
        for position, word in enumerate(words[:4]):
            yield 0.5 + position / 4, {path: values.of(word)}


def _wanted_kinds(failure: Failure) -> list[str]:
    """Return the kinds of value that an error asks for, the likeliest first."""
    missing_attribute = getattr(failure.error, "name", None)
    if missing_attribute and hasattr(torch.Tensor, missing_attribute):
        return ["tensor", "record"] if failure.text.startswith("AttributeError: 'int'") else ["tensor"]
    return next((kinds for pattern, kinds in _WANTED_KINDS if re.search(pattern, failure.text)), [])


def _options(path: Path, current: Value | None, candidates: Candidates) -> list[Value]:
    """Return the values other than the current one to try for an argument, or for an item of a list."""
    is_input = path[:1] == CALL
    if path[-1].isdecimal():
        item = Tensor() if is_input else values.of(SIZE)
        options = [Items((current or item,) * 2), item, *map(values.of, (1, 2, SIZE, values.Layer(), values.Record()))]
        options += candidates.named(path[:-1])
    else:
        options = candidates.options(path)
    if isinstance(current, values.DeviceArgument):
        return [option for option in options if option != current]
    if is_input and isinstance(current, Tensor) and any(isinstance(option, Items) for option in options):
        options = [*options[:3], Items((current, current), tuple), *options[3:]]
    elif isinstance(current, values.Instance):
        options = [Items((current, current)), *options]
    return [option for option in options if option != current and (current is not None or kind_of(option) != "none")]


def _involved(paths: list[Path], failure: Failure) -> list[Path]:
    """Return the arguments that the failing operation was computed from, and then those that the failing lines name."""
    words = []
    for statement in failure.statements:
        for node in ast.walk(statement):
            match node:
                case ast.Name(word) | ast.Attribute(attr=word) | ast.Constant(str(word)):
                    words.append(word)
    words += re.findall(r"\w+", failure.message)
    named = [
        path for word in dict.fromkeys(words) for path in paths if path[-1].lstrip("*").removeprefix("self.") == word
    ]
    named += [(*path, "result") for path in paths if (*path, "result") in paths]
    held = [path for path in failure.named if path in paths]
    first_items = [(*path, "0") for path in named if (*path, "0") in paths]
    return list(dict.fromkeys([*failure.sources, *held, *named, *first_items]))


def _demanded_values(
    plan: Plan, wanted: Demands, involved: list[Path], paths: list[Path], candidates: Candidates
) -> Iterator[Proposal]:
    """Yield the constants and the classes that the failing test or message asks for."""
    for position, (refused, accepted) in enumerate(wanted.choices):
        for path in paths:
            current = plan.get(path)
            if (
                isinstance(current, values.Constant)
                and type(current.value) is type(refused)
                and current == values.constant(refused)
            ):
                yield position * 0.2 + (0 if path in involved else 0.5), {path: values.of(accepted)}
            elif path in involved[:2] and not isinstance(current, Tensor):
                yield position * 0.2 + 1, {path: values.of(accepted)}
    for path in involved[:3]:
        for kind in wanted.classes:
            yield from ((0.5, {path: value}) for value in candidates.of_class(kind, path)[:2])
    for path in involved[:2]:  # An object may be of the right base class, and still of the wrong sort.
        if isinstance(held := plan.get(path), values.Instance):
            others = candidates.like(held, path)
            yield from ((1.5 + position / 2, {path: other}) for position, other in enumerate(others))


def _demanded_keys(plan: Plan, wanted: Demands, involved: list[Path], candidates: Candidates) -> Iterator[Proposal]:
    """Yield a record with the keys whose presence the failing test asks for."""
    for path in involved[:2] if wanted.keys else ():
        fields = {(*path, key): plan.get((*path, key)) or candidates.options((*path, key))[0] for key in wanted.keys}
        if isinstance(plan.get(path), values.Record):
            yield -0.5, fields
        elif path in plan:
            yield 1, {path: values.Record(), **fields}


def _demanded_texts(plan: Plan, wanted: Demands, involved: list[Path]) -> Iterator[Proposal]:
    """Yield the names that the failing test expects in place of a list of names, also one inside an argument."""
    lists = [path for path, value in plan.items() if isinstance(value, Items) and values.is_under(path, involved)]
    for texts in wanted.texts:
        yield from ((0, {path: values.of(texts)}) for path in lists[:3])


def missing_state(plan: Plan, failure: Failure, candidates: Candidates) -> Iterator[Proposal]:
    """Yield values for an attribute that the called object lacks."""
    if failure.is_about_owner and (name := re.search(r"attribute '(\w+)'", failure.message)):
        path = values.path_of_attribute(name[1])
        yield from ((position - 2, {path: value}) for position, value in enumerate(candidates.options(path)[:2]))


def _other_lengths(
    plan: Plan, failure: Failure, wanted: Demands, involved: list[Path], paths: list[Path]
) -> Iterator[Proposal]:
    """Yield longer and shorter lists, and tuples in place of tensors that the code tried to unpack."""
    lists = {
        path: value for path in paths if isinstance(value := plan.get(path), Items) and value.items and not value.keys
    }
    is_too_short = isinstance(failure.error, IndexError) and not failure.operation
    for path, current in lists.items():
        count, cost = len(current.items), 0 if path in involved else 1.5
        lengths = [(0.0, length) for length in wanted.lengths]
        lengths += [(0.3, count + 1), (0.8, count * 2)] if is_too_short else [(5.0, 1), (5.0, 2), (5.0, 3)]
        for extra_cost, length in lengths:
            if 0 < length <= 16 and length != count:
                yield cost + extra_cost, {path: _with_length(plan, path, current, length)}
                if len(lists) > 1:
                    all_lists = {at: _with_length(plan, at, other, length) for at, other in lists.items()}
                    yield cost + extra_cost + 0.5, all_lists
        if failure.operation and all(isinstance(item, Tensor) and len(item.shape) == 4 for item in current.items):
            yield cost + 2, _feature_pyramid(plan, path, count)
    for path in involved[:3]:
        if isinstance(tensor := plan.get(path), Tensor):
            yield from ((1.0, {path: Items((tensor,) * length, tuple)}) for length in wanted.lengths if 0 < length < 9)


def _with_length(plan: Plan, path: Path, current: Items, length: int) -> Items:
    """Return a list cut to this length, or filled up with its last item."""
    items = [plan.get((*path, str(position)), item) for position, item in enumerate(current.items)]
    return Items((*items, *items[-1:] * length)[:length], current.kind)


def _feature_pyramid(plan: Plan, path: Path, count: int) -> Plan:
    """Return the change that makes each feature map of a list half the size of the one before."""
    maps = {at: item for at in values.parts(plan, path) if isinstance(item := plan[at], Tensor)}
    sides = {at: 2 << (count - int(at[-1])) for at in maps}
    return {at: Tensor((*item.shape[:2], sides[at], sides[at])) for at, item in maps.items()}
