"""`check`, the probe, lifted tests and `run` give one bug the same code, line and edit.

Each section of bugs.txt is a module with one bug. `# E: code` marks its line, and «before|after» its fix.
"""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
import torch

import devtypes

PRELUDE = (
    "import numpy as np\nimport torch\nfrom torch import nn\nfrom torch.utils.data import DataLoader, TensorDataset\n"
)
PARTS = re.split(r"^=== (.*)\n", (Path(__file__).parent / "bugs.txt").read_text("utf-8"), flags=re.MULTILINE)[1:]
BUGS = dict(zip(PARTS[::2], PARTS[1::2], strict=True))

TESTS = f"""
import importlib

import pytest
import torch


@pytest.mark.parametrize("name", {list(BUGS)})
def test_runs(name):
    importlib.import_module(f"nets.{{name}}").Net()(torch.ones(4, 4))
"""
SCRIPT = f"""
import importlib

import torch

for name in {list(BUGS)}:
    importlib.import_module(f"nets.{{name}}").Net().to("cuda:1")(torch.ones(4, 4, device="cuda:1"))
"""
COMMANDS = {
    "check": "devtypes check --no-cache --format json --output {} nets",
    "probe": "devtypes probe --jobs 1 --format json --output {} nets",
    "tests": "pytest -q -p no:cacheprovider --devtypes-on cuda --devtypes-format json --devtypes-output {} tests",
    "run": "devtypes run --keep-going --format json --output {} main.py",
}


def version(name, side):
    return PRELUDE + re.sub(r"«(.*?)\|(.*?)»", rf"\{side}", BUGS[name])


def edited(text, fix):
    lines = text.split("\n")
    for edit in sorted(fix["edits"] if fix else [], key=lambda edit: (edit["line"], edit["column"]), reverse=True):
        line = lines[edit["line"] - 1]
        lines[edit["line"] - 1] = line[: edit["column"] - 1] + edit["text"] + line[edit["end_column"] - 1 :]
    return "\n".join(lines)


def expected(name):
    """The line, the code and the fixed text of a bug."""
    marks = ((number, re.search(r"# E: (\S+)", line)) for number, line in enumerate(version(name, 1).split("\n"), 1))
    return [(number, f"device-{mark[1]}", version(name, 2)) for number, mark in marks if mark]


def test_every_engine_that_finds_a_bug_reports_it_alike(workspace):
    workspace.write("pyproject.toml", "[tool.pytest.ini_options]\npythonpath = ['.']\n")
    workspace.write("nets/__init__.py", "")
    workspace.write("tests/test_nets.py", TESTS)
    workspace.write("main.py", SCRIPT)
    for name in BUGS:
        workspace.write(f"nets/{name}.py", version(name, 1))
    finders = Counter()
    for engine, command in COMMANDS.items():
        done = workspace.run(*command.format("found.json").split())
        assert done.returncode == 1 and "Traceback" not in done.stderr, done.stdout + done.stderr
        found = {}
        for row in map(json.loads, (workspace.root / "found.json").read_text().splitlines()):
            name = Path(row["file"]).stem
            found.setdefault(name, []).append((row["line"], row["code"], edited(version(name, 1), row["fix"])))
        print(f"{engine} finds {len(found)} of {len(BUGS)}, and not {sorted(BUGS.keys() - found.keys())}")
        assert found == {name: expected(name) for name in found}, engine
        assert len(found) >= 30, engine
        finders.update(found.keys())
    assert [name for name in BUGS if finders[name] < 2] == []


@pytest.mark.parametrize("name", [name for name in BUGS if version(name, 1) != version(name, 2)])
def test_the_fix_runs_on_every_device(name):
    names = {}
    with devtypes.simulate(gpus=2, keep_going=True) as run:
        exec(version(name, 2), names)
        for device in ("cpu", "cuda:0", "cuda:1"):
            names["Net"]().to(device)(torch.ones(4, 4, device=device))
    assert run.findings == []
