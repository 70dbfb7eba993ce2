"""Wraps the private names of pytest that the plugin needs."""

from typing import Any

import pytest
from _pytest.junitxml import xml_key
from _pytest.runner import runtestprotocol
from _pytest.skipping import evaluate_xfail_marks


def run_quietly(item: pytest.Item) -> None:
    """Run a test and publish no report. Its wider fixtures stay, so that it can run again."""
    # pytest keeps what the next item has above it, and asks that item for nothing else.
    runtestprotocol(item, log=False, nextitem=item.parent)  # type: ignore[arg-type]


def tear_down_for(session: pytest.Session, nextitem: pytest.Item | None) -> None:
    """Tear down the fixtures that the next test does not share, or all of them."""
    session._setupstate.teardown_exact(nextitem)


def is_meant_to_fail(item: pytest.Item) -> bool:
    is_marked = getattr(getattr(item, "obj", None), "__unittest_expecting_failure__", False)
    return is_marked or evaluate_xfail_marks(item) is not None


def junit_writer(config: pytest.Config) -> Any:
    """Return the plugin that writes the file of `--junitxml`, or None if that is not wanted."""
    return config.stash.get(xml_key, None)


def put_last(session: pytest.Session, fixture: str, function: str) -> None:
    """Let any other fixture of that name win over the one that `function` defines."""
    definitions = getattr(session._fixturemanager, "_arg2fixturedefs", {}).get(fixture, [])
    definitions.sort(key=lambda definition: definition.func.__name__ != function)
