"""Records what an analysis asks of a file, so that its cached report can outlive edits to the rest of that file."""

import functools
import hashlib
from collections.abc import Callable, Hashable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Self = TypeVar("_Self", bound="Tracked")

Question = tuple[str, ...]
"""The name of a `question`, and its arguments."""

WHOLE: Question = ()
"""The question that makes its reader depend on every byte of the file."""

_QUESTIONS: set[str] = set()


class Tracked:
    """A base class that records in `asked` which `@question` methods were called, so a cache knows what was read."""

    def __init__(self) -> None:
        self.asked: set[Question] = set()
        self._kept: dict[Hashable, Any] = {}
        self._answers: dict[Question, str] = {}

    def answer(self, asked: Question) -> str:
        """Return a digest of what a recorded method call returns, by which two versions of a file can be compared."""
        if asked not in self._answers:
            value = getattr(self, asked[0])(*asked[1:]) if asked[0] in _QUESTIONS else None
            self._answers[asked] = hashlib.blake2b(ascii(value).encode(), digest_size=8).hexdigest()
        return self._answers[asked]

    def _keep(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        """Compute and cache a value. What it reads is not recorded, since its caller's record covers that."""
        asked, self.asked = self.asked, set()
        try:
            value = self._kept[key] = compute()
        finally:
            self.asked = asked
        return value


def question(method: Callable[Concatenate[_Self, _P], _T]) -> Callable[Concatenate[_Self, _P], _T]:
    """Decorate a method so that its calls are cached and recorded, and a cached report depends only on their results.

    It must take strings, and return plain data that holds no line number and no set.
    """
    name = method.__name__
    _QUESTIONS.add(name)

    @functools.wraps(method)
    def ask(self: _Self, /, *arguments: _P.args, **keywords: _P.kwargs) -> _T:
        key: Any = (name, *arguments)
        self.asked.add(key)
        if key in self._kept:
            return self._kept[key]  # type: ignore[no-any-return]
        return self._keep(key, lambda: method(self, *arguments, **keywords))

    return ask


class index(Generic[_T]):
    """A cached property that, when read, records that the current analysis depends on the whole file."""

    def __init__(self, method: Callable[[Any], _T]) -> None:
        self._method = method
        self.__doc__ = method.__doc__

    def __get__(self, owner: Tracked, kind: type | None = None) -> _T:
        owner.asked.add(WHOLE)
        if self in owner._kept:
            return owner._kept[self]  # type: ignore[no-any-return]
        return owner._keep(self, lambda: self._method(owner))


def local(method: Callable[Concatenate[_Self, _P], _T]) -> Callable[Concatenate[_Self, _P], _T]:
    """Decorate a method so that it records no dependency, since it looks only at code that its caller has read."""

    @functools.wraps(method)
    def look(self: _Self, /, *arguments: _P.args, **keywords: _P.kwargs) -> _T:
        asked, self.asked = self.asked, set()
        try:
            return method(self, *arguments, **keywords)
        finally:
            self.asked = asked

    return look
