"""Adds a session's findings to the file of `--junitxml`, where a CI service would otherwise show only green tests."""

from collections.abc import Iterator

import pytest

from devtypes._pytest.internals import junit_writer
from devtypes._report.formats.places import label
from devtypes._report.pipeline import CLEAN, Conclusion


def add_failures(config: pytest.Config, conclusion: Conclusion) -> None:
    """Write the file again, with a failed case for each reason that devtypes has to fail the session."""
    if (writer := junit_writer(config)) is None or conclusion.status == CLEAN:
        return
    for name, text in _failures(conclusion):
        case, place = f"devtypes::{name}", ("devtypes", None, name)
        writer.pytest_runtest_logreport(pytest.TestReport(case, place, {}, "failed", text, "call"))
        writer.pytest_runtest_logreport(pytest.TestReport(case, place, {}, "passed", None, "teardown"))
    writer.pytest_sessionfinish()


def _failures(conclusion: Conclusion) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of a failed JUnit case for each failing finding, and one for what was not checked."""
    for outcome in conclusion.outcomes:
        for finding in outcome.failing:
            place = label(outcome, finding.file, finding.line)
            notes = [f"{label(outcome, note.file, note.line)}: {note.message}" for note in finding.related]
            yield f"{finding.code} at {place}", "\n".join([f"{place}: {finding.message}", *notes])
    if conclusion.failures:
        yield "not checked", "\n".join(conclusion.failures)
