import textwrap
from dataclasses import replace

import pytest

from devtypes._ops import RuleBook
from devtypes._static.analyzer import Analyzer

RULES = RuleBook()


def read(path):
    return path.read_text(encoding="utf-8")


def without_possible(report):
    return replace(report, findings=tuple(found for found in report.findings if found.confidence != "possible"))


@pytest.fixture
def analyze(tmp_path):
    """Write files, given as text or by name, and give the report of each. It has possible findings only if asked."""

    def run(files, rules=RULES, possible=False):
        files = {"main.py": files} if isinstance(files, str) else files
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text), encoding="utf-8")
        analyzer = Analyzer([tmp_path], read, rules)
        reports = {name: analyzer.check(tmp_path / name) for name in files if name.endswith(".py")}
        assert not [fault for report in reports.values() for fault in report.faults]
        return reports if possible else {name: without_possible(report) for name, report in reports.items()}

    return run
