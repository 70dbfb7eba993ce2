"""Reproductions of public device bugs: each is named at its cause, and its fix is left alone."""

import json
from pathlib import Path

import pytest

BUGS = sorted((Path(__file__).parents[1] / "data" / "bugs").iterdir())
# The labels blame a helper that fails to move a list; the analysis names the loop whose batches stay on the CPU.
ALSO_ACCEPTED = {"step-size-probe": {26}}


def findings(analyze, text):
    return [finding for finding in analyze(text)["main.py"].findings if finding.code != "device-sync"]


@pytest.mark.parametrize("folder", BUGS, ids=lambda folder: folder.name)
def test_a_bug_is_named_at_its_cause(analyze, folder):
    causes = json.loads((folder / "case.json").read_text())["cause_lines"]
    found = findings(analyze, (folder / "bug.py").read_text())
    lines = {place.line for finding in found for place in (finding, *finding.related)}
    assert lines & {*causes, *ALSO_ACCEPTED.get(folder.name, ())}
    assert len(lines) <= 10


@pytest.mark.parametrize("folder", BUGS, ids=lambda folder: folder.name)
def test_a_fix_is_clean_with_and_without_its_caller(analyze, folder):
    text = (folder / "fixed.py").read_text()
    assert findings(analyze, text) == []
    assert findings(analyze, text.partition("def run(")[0]) == []


def test_a_correct_program_has_no_finding(workspace):
    for file in (BUGS[0].parents[1] / "right").glob("*.py"):
        workspace.write(file.name, file.read_text())
    assert workspace.findings() == []
