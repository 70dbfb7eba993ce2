"""What the probe finds, and what it must not blame."""

import json
import re
from pathlib import Path

import pytest

CASES = Path(__file__).parents[2] / "data" / "probe"


@pytest.mark.parametrize("name", ["faulty.py", "right.py"])
def test_every_module_runs_and_gives_just_the_marked_findings(workspace, name):
    text = (CASES / name).read_text()
    workspace.write(name, text)
    done = workspace.run("devtypes", "probe", name, "--format", "json", "--verbose")
    lines = enumerate(text.splitlines(), start=1)
    expected = [(number, match[1]) for number, line in lines if (match := re.search(r"# E: ([\w-]+)$", line))]
    assert [(row["line"], row["code"]) for row in map(json.loads, done.stdout.splitlines())] == expected, done.stderr
    assert re.search(r"devtypes: (\d+) of \1 modules ran", done.stderr), done.stderr
    partly = re.findall(r"^  right\.py:\d+: (\w+): (.*)", done.stderr.partition("Checked in part")[2], re.MULTILINE)
    assert all("only with its inputs on the CPU" in reason for _, reason in partly), done.stderr
    assert [name for name, _ in partly] == (["Masks", "Preprocesses"] if name == "right.py" else [])
    assert done.returncode == bool(expected)
