"""The private names of pytest that the plugin needs."""

from collections.abc import Callable

import pytest
from _pytest.runner import runtestprotocol
from _pytest.skipping import evaluate_xfail_marks


def run_quietly(
    item: pytest.Item, nextitem: pytest.Item | None, runs_again: Callable[[], bool]
) -> list[pytest.TestReport]:
    """Run a test and publish nothing. If by its teardown it is known to run again, its wider fixtures stay."""
    state = item.session._setupstate
    tear_down = state.teardown_exact
    with pytest.MonkeyPatch.context() as patch:
        # pytest keeps what the next item has above it, and asks that item for nothing else.
        patch.setattr(state, "teardown_exact", lambda after: tear_down(item.parent if runs_again() else after))  # type: ignore[arg-type]
        return runtestprotocol(item, log=False, nextitem=nextitem)


def tear_down_all(session: pytest.Session) -> None:
    session._setupstate.teardown_exact(None)


def is_meant_to_fail(item: pytest.Item) -> bool:
    is_marked = getattr(getattr(item, "obj", None), "__unittest_expecting_failure__", False)
    return is_marked or evaluate_xfail_marks(item) is not None


def put_last(session: pytest.Session, fixture: str, function: str) -> None:
    """Let any other fixture of that name win over the one that `function` defines."""
    definitions = getattr(session._fixturemanager, "_arg2fixturedefs", {}).get(fixture, [])
    definitions.sort(key=lambda definition: definition.func.__name__ != function)
