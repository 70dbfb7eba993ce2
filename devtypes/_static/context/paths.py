"""Whether there is reason to think that the present path can be taken at all."""

from collections.abc import Hashable, Iterator

from devtypes._static.context import Context


def pairs_unread_tests(ctx: Context) -> bool:
    """Whether a value from one side of a test that was not understood is used under a later such test.

    The two are often one question asked twice, as with a placeholder that is only read when it is none.
    """
    for chosen in ctx.spreads:
        own = set(_unread(chosen.key))
        if own and any(serial > max(own) for test in ctx.state.tests for serial in _unread(test.key)):
            return True
    return False


def _unread(key: Hashable) -> Iterator[int]:
    """The parts of a test of which nothing is known, numbered in the order in which they ran."""
    if type(key) is int:
        yield key
    elif isinstance(key, tuple) and key[0] in ("not", "and"):
        for part in key[1:]:
            yield from _unread(part)


def forks_in_other_files(ctx: Context) -> bool:
    """Whether the path takes a side in another file's code, which the arguments from this file may never take."""
    foreign = (frame.body for frame in ctx.frames if frame.called_at and frame.scope.source is not ctx.source)
    body = next(filter(None, foreign), None)
    tests = ctx.spreads + (ctx.state.tests[body.depth :] if body else [])
    return any(not test.about_device for test in tests)
