"""Checks annotations that say nothing of devices or shapes, by `isinstance` or through beartype."""

import threading
import types
import typing
import warnings
from typing import Any

from beartype import BeartypeConf
from beartype.door import is_bearable
from beartype.roar import BeartypeException, BeartypeWarning
from typing_extensions import is_protocol, is_typeddict

from devtypes._hints.bindings import Bindings
from devtypes._hints.nodes import ANYTHING, Node, wrong_type
from devtypes._hints.violations import Violation, WrongContent

UNIONS = (typing.Union, types.UnionType)

# Type checkers take an int for a float, so refusing one would be a false alarm.
_CONF = BeartypeConf(is_pep484_tower=True)
_TOWER: dict[type, tuple[type, ...]] = {float: (float, int), complex: (complex, float, int)}
_asking = threading.local()


class Plain(Node):
    """Checks a value against an ordinary type hint, such as `int` or `list[str]`."""

    def __init__(self, hint: Any, classes: tuple[type, ...], exact: bool) -> None:
        self.hint, self.classes, self.name = hint, classes, spell(hint)
        self.exact = exact
        """Whether `isinstance(value, classes)` is the whole check, and not only its first step."""

    def check(self, value: Any, path: str, call: Bindings) -> Violation | None:
        if not isinstance(value, self.classes):
            return wrong_type(path, value, self.name)
        if self.exact or not call.thorough or self.accepts(value):
            return None
        return self.refuse(value, path)

    def accepts(self, value: object) -> bool:
        try:
            return _ask_beartype(value, self.hint)
        except BeartypeException:  # A hint that it cannot read, and that could not be tried when the node was made.
            return True

    def refuse(self, value: object, path: str) -> Violation | None:
        """Return the violation for a value that `accepts` has rejected.

        Asking beartype again might pass, as it picks an element at random.
        """
        if self.classes == (object,) or not isinstance(value, self.classes):
            return wrong_type(path, value, self.name)
        return WrongContent(path, f"must be {self.name}, and what this {type(value).__name__} holds is not", True)


def plain(hint: Any) -> Node:
    """Return the node that checks an ordinary type hint. The hint must hold no strings."""
    classes, exact = _classes(hint)
    if not exact and not _beartype_reads(hint):
        exact = True  # Such as `Self`, or a protocol that is not for use at run time. The outer class is all we know.
    return ANYTHING if exact and object in classes else Plain(hint, classes, exact)


def spell(hint: object) -> str:
    if typing.get_origin(hint) in UNIONS:
        return " | ".join(map(spell, typing.get_args(hint)))
    if hint is None or hint is types.NoneType:
        return "None"
    if isinstance(hint, type):
        return "torch.Tensor" if (hint.__module__, hint.__name__) == ("torch", "Tensor") else hint.__qualname__
    return repr(hint).replace("typing.", "").replace("collections.abc.", "").replace("devtypes.", "")


def _classes(hint: Any) -> tuple[tuple[type, ...], bool]:
    """Return the classes of which a value must be an instance, and whether that is all that `hint` asks."""
    origin = typing.get_origin(hint)
    if origin in UNIONS:
        arms = [_classes(arm) for arm in typing.get_args(hint)]
        return tuple(kind for classes, _ in arms for kind in classes), all(exact for _, exact in arms)
    if hint is None:
        return (types.NoneType,), True
    if hint is Any:
        return (object,), True
    kind = origin or hint
    # beartype reads `typing.IO` and its like as protocols; no real file is an instance of them.
    if not isinstance(kind, type) or kind.__module__ == "typing" or is_protocol(kind) or is_typeddict(kind):
        return (object,), False
    return _TOWER.get(kind, (kind,)), origin is None


def _ask_beartype(value: object, hint: Any) -> bool:
    """Return whether beartype accepts `value` for `hint`, or True if this thread is inside beartype already.

    beartype calls users' code, such as a metaclass's `__repr__`, while it holds a lock. That code may be checked
    itself, and asking beartype again would wait for the lock for ever.
    """
    state = _asking.__dict__
    if state:
        return True
    state["now"] = True
    try:
        return is_bearable(value, hint, conf=_CONF)
    finally:
        state.clear()


def _beartype_reads(hint: Any) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", BeartypeWarning)  # It warns of `typing.List` and the like.
            _ask_beartype(None, hint)
    except BeartypeException:
        return False
    except Exception:  # A validator that was not written for None.
        return True
    return True
