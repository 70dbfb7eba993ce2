"""Fixtures that hand the pipeline a run's journal, without the seconds that importing torch would take."""

import argparse
import shlex

import pytest

from devtypes._cli.flags import add_flags
from devtypes._diagnostics.finding import Finding, Fix
from devtypes._diagnostics.journal import MemoryJournal
from devtypes._project.checking import recheck_for_run
from devtypes._project.configuration import configure
from devtypes._report.pipeline import Pipeline
from devtypes._report.runs import results_of_run
from devtypes._source.edits import Edit


class Run:
    """One `devtypes run --keep-going`, from its flags to its conclusion. The test says what the program did."""

    def __init__(self, root, flags):
        self.root, self.journal = root, MemoryJournal()
        parser = argparse.ArgumentParser()
        add_flags(parser, "run")
        self.settings = configure("run", vars(parser.parse_args(shlex.split(flags))), root)
        self.pipeline = Pipeline("run", self.settings)

    def ran(self, name, *lines, where="gpu"):
        for line in lines:
            self.journal.add_line(where, str(self.root / name), line)
        return self

    def found(self, name, expression, becomes=None, code="device-mismatch", **fields):
        """Record a finding on the first such expression of a file. `becomes` is its fix."""
        lines = (self.root / name).read_text().splitlines()
        line, start = next((n, text.index(expression)) for n, text in enumerate(lines, 1) if expression in text)
        end = start + len(expression)
        fix = becomes and Fix((Edit(line, start, line, end, becomes),), safe=True)
        fields = {"confidence": "seen", "scope": "shift", "fix": fix, **fields}
        self.journal.add_finding(Finding(str(self.root / name), line, start + 1, line, end + 1, code, "bad", **fields))
        return self.ran(name, line)

    def conclude(self, *selection):
        results = results_of_run("run", self.journal.read(), self.settings)
        results.selection = selection
        return self.pipeline.conclude(results, recheck_for_run(self.settings, results.files), color=False)


@pytest.fixture
def run(workspace, monkeypatch):
    workspace.write("setup.py", "")
    monkeypatch.chdir(workspace.root)
    return lambda flags="": Run(workspace.root, flags)
