"""Walks the objects that a value holds, to find its tensors. It reads what is stored, and runs none of their code."""

import functools
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from devtypes._core.private_names import BUFFERS, MODULES, PARAMETERS, PYTEST_PACKAGE

MODULE_MACHINERY = frozenset(vars(nn.Module()))
"""The attributes that every module has."""

_MOST_OBJECTS = 20_000
"""How many objects one walk looks at."""
_LONG, _SAMPLED, _SAMPLE_DEPTH = 32, 3, 4
"""A container of this length is taken to be plain data if a few items at each end are, to this depth."""
_MOST_SETTINGS = 500
"""A dict of up to this size may be a configuration, which has a device or a tensor at any place."""
_DATA_PACKAGES = ("types", "argparse", "collections", "test")
"""The packages of the standard library whose classes hold a program's own data."""
_OPAQUE_PACKAGES = (PYTEST_PACKAGE, "pluggy", "hypothesis", "numpy", "scipy", "pandas", "matplotlib")
_SEQUENCES = (list, tuple, deque, set, frozenset)

_Answer = TypeVar("_Answer")


def is_a(value: object, kind: type | tuple[type, ...]) -> bool:
    """Return whether a value is of a class. Unlike `isinstance`, this never asks a proxy or a mock for `__class__`."""
    return issubclass(type(value), kind)


def stored(value: object) -> dict[str, Any]:
    """Return an object's own attributes, with a module's parameters and buffers."""
    try:
        found = dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return {}
    return {**found.get(PARAMETERS, {}), **found.get(BUFFERS, {})} | found if is_a(value, nn.Module) else found


def cached_per_class(question: Callable[[type], _Answer]) -> Callable[[type], _Answer]:
    """Wrap a function of one class in an LRU cache, which keeps its results for the most recent classes."""
    return functools.lru_cache(maxsize=4096)(question)


class Parts(NamedTuple):
    """The values that one object holds directly."""

    by_name: dict[Any, Any]
    """A dict itself, or an object's own `__dict__`. Assigning to it changes the object."""
    stored: Iterable[Any]
    """Its items, or the values of its attributes and slots."""
    registered: Iterable[Any] = ()
    """A module's parameters, buffers and submodules, which `Module.to()` moves."""
    captured: Iterable[Any] = ()
    """A function's closure and defaults."""


class Walk:
    """A breadth-first queue for searching nested objects for tensors. The caller adds the children that it wants seen.

    Each object is added with a rank and yielded once, or again if it is later added with a higher rank.
    """

    def __init__(self) -> None:
        self._ranks: dict[int, int] = {}
        self._pending: deque[tuple[Any, int]] = deque()

    def add(self, values: Iterable[Any], rank: int) -> None:
        """Queue those of the values that are tensors, or can hold some."""
        for value in values:
            if _reader_for(type(value)) is not None and self._ranks.get(id(value), -1) < rank:
                self._ranks[id(value)] = rank
                self._pending.append((value, rank))

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        while self._pending and len(self._ranks) < _MOST_OBJECTS:
            yield self._pending.popleft()


def can_hold_tensors(value: object) -> bool:
    """Return whether a value is a tensor, or a container or object that is worth searching for tensors."""
    return _reader_for(type(value)) is not None


def parts_in(value: Any) -> Parts:
    """Return the items, attributes, parameters and closure values that a container or object holds directly."""
    read = _reader_for(type(value))
    assert read is not None
    return read(value)


def tensors_and_modules_in(value: Any, depth: int) -> Iterator[Any]:
    """Yield the tensors and modules that lie at most `depth` containers deep. Callable objects are not entered."""
    walk = Walk()
    walk.add([value], depth)
    for found, depth_left in walk:
        if is_a(found, (Tensor, nn.Module)):
            yield found
        elif depth_left and not callable(found):
            walk.add(parts_in(found).stored, depth_left - 1)


def _read_tensor(tensor: Tensor) -> Parts:
    return Parts({}, tuple(vars(tensor).values()))


def _read_module(module: nn.Module) -> Parts:
    attributes = vars(module)
    plain = [value for name, value in tuple(attributes.items()) if name not in MODULE_MACHINERY]
    # The tables are missing until `Module.__init__` has run, and those of a scripted module are no dicts.
    registered: list[Any] = []
    for table in (PARAMETERS, BUFFERS, MODULES):
        if table in attributes:
            registered += attributes[table].values()
    return Parts(attributes, plain, registered)


def _read_sequence(sequence: Any) -> Parts:
    return Parts({}, () if _is_long_and_plain(sequence) else tuple(_base_of(sequence).__iter__(sequence)))


def _read_packed_sequence(packed: PackedSequence) -> Parts:
    """Leave out `batch_sizes`, which torch keeps on the CPU wherever the data is."""
    return Parts({}, (packed.data, packed.sorted_indices, packed.unsorted_indices))


def _read_dict(mapping: dict[Any, Any]) -> Parts:
    is_table = dict.__len__(mapping) > _MOST_SETTINGS and _is_long_and_plain(mapping)
    return Parts({}, ()) if is_table else Parts(mapping, tuple(dict.values(mapping)))


def _base_of(container: Any) -> Any:
    """Return the built-in class of a container. A subclass's own `__iter__` is the program's code."""
    return next(kind for kind in (dict, *_SEQUENCES) if is_a(container, kind))


def _is_long_and_plain(container: Any) -> bool:
    """Return whether a container is a dataset or a table with no tensors, at a cost that does not grow with it."""
    return _base_of(container).__len__(container) >= _LONG and _seems_plain(container, _SAMPLE_DEPTH)


def _seems_plain(value: Any, depth: int) -> bool:
    read = _reader_for(type(value))
    if read is None or read in (_read_tensor, _read_module) or not depth:
        return read is None
    if read not in (_read_sequence, _read_dict):
        return all(_seems_plain(part, depth - 1) for part in read(value).stored)
    base = _base_of(value)
    first = iter(dict.values(value)) if base is dict else base.__iter__(value)
    if base.__len__(value) < _LONG:
        return all(_seems_plain(part, depth - 1) for part in first)
    last = (
        reversed(dict.values(value)) if base is dict else reversed(value) if type(value) in (list, tuple, deque) else ()
    )
    return all(_seems_plain(part, depth - 1) for part in (*islice(first, _SAMPLED), *islice(last, _SAMPLED)))


def _read_function(function: types.FunctionType) -> Parts:
    captured = list(function.__defaults__ or ())
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The cell is empty.
            captured.append(cell.cell_contents)
    return Parts({}, (), captured=captured)


def _read_method(method: types.MethodType) -> Parts:
    return Parts({}, (method.__self__,))


def _read_partial(call: "functools.partial[Any]") -> Parts:
    return Parts({}, (call.func, call.args, call.keywords))


def _read_object(value: Any) -> Parts:
    attributes = getattr(value, "__dict__", {}) if type(value).__dictoffset__ else {}
    stored = list(attributes.values())
    for slot in _slots_of(type(value)):
        with suppress(AttributeError):
            stored.append(slot.__get__(value))
    return Parts(attributes, stored)


@cached_per_class
def _slots_of(kind: type) -> list[Any]:
    members = (member for base in kind.__mro__ for member in vars(base).values())
    return [member for member in members if type(member) is types.MemberDescriptorType]


_Reader = Callable[[Any], Parts]
_READERS: tuple[tuple[Any, _Reader | None], ...] = (
    (Tensor, _read_tensor),
    (nn.Module, _read_module),
    ((torch.Size, torch.device, torch.dtype, type, types.ModuleType), None),
    (PackedSequence, _read_packed_sequence),
    (_SEQUENCES, _read_sequence),
    (dict, _read_dict),
    (types.FunctionType, _read_function),
    (types.MethodType, _read_method),
    (functools.partial, _read_partial),
)


@cached_per_class
def _reader_for(kind: type) -> _Reader | None:
    """Return the function that reads objects of this class, or None if they hold no tensor of the program's."""
    for kinds, reader in _READERS:
        if issubclass(kind, kinds):
            return reader
    package = str(kind.__module__).partition(".")[0]
    if package in _OPAQUE_PACKAGES or (package in sys.stdlib_module_names and package not in _DATA_PACKAGES):
        return None
    return _read_object
