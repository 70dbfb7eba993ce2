"""Detects paths that may be impossible in a real run, because they depend on tests that the analysis cannot read."""

from collections.abc import Hashable, Iterator

from devtypes._static.context import Context
from devtypes._static.domain.structures import Value


def pairs_unread_tests(ctx: Context) -> bool:
    """Return whether a value set under one uninterpreted `if` condition is being used under a later one.

    Such a path may be impossible: the two conditions often ask the same question in different words.
    """
    for chosen in ctx.spreads:
        own = set(_unread(chosen.key))
        if own and any(serial > max(own) for test in ctx.state.tests for serial in _unread(test.key)):
            return True
    return False


def _unread(key: Hashable) -> Iterator[int]:
    """Yield the serial number of each uninterpreted part of a branch condition. The numbers are in running order."""
    if type(key) is int:
        yield key
    elif isinstance(key, tuple) and key[0] in ("not", "and"):
        for part in key[1:]:
            yield from _unread(part)


def specially_tested(ctx: Context) -> tuple[Value, ...]:
    """Return the values that an enclosing `if` has tested with a library's predicate, as in `if lib.is_foo(x):`."""
    keys = (test.key for test in ctx.state.tests)
    return tuple(key[1] for key in keys if isinstance(key, tuple) and key[0] == "special")


def forks_in_other_files(ctx: Context) -> bool:
    """Return whether the path takes a branch in another file's code, which this file's arguments may never take."""
    foreign = (frame.body for frame in ctx.frames if frame.called_at and frame.scope.source is not ctx.source)
    body = next(filter(None, foreign), None)
    tests = ctx.spreads + (ctx.state.tests[body.depth :] if body else [])
    return any(not test.about_device for test in tests)
