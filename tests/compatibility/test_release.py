"""Programs written for the first release keep working, and what users stored with it still opens."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

RELEASE = Path(__file__).parents[1] / "data/release"
RECORDED = json.loads((RELEASE / "surface.json").read_text())
CHANGED_ON_PURPOSE = {
    f"devtypes {command} exits 0": f"devtypes {command} exits {status}"
    for command, status in (("check app/codes.py --baseline new.json", 1), ("run exits.py 0", 2))
}
"""What the release did, and what holds now. Each passed in silence, and the changelog gives its upgrade step."""


@pytest.fixture
def project(workspace):
    shutil.copytree(RELEASE / "project", workspace.root, dirs_exist_ok=True)
    return workspace


def test_nothing_public_is_removed_or_changed():
    done = subprocess.run([sys.executable, Path(__file__).with_name("surface.py")], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    present = json.loads(done.stdout)
    expected = [(topic, CHANGED_ON_PURPOSE.get(fact, fact)) for topic, facts in RECORDED.items() for fact in facts]
    lost = [f"{topic}: {fact}" for topic, fact in expected if fact not in present[topic]]
    assert not lost, "\n".join(lost)


def test_its_baseline_accepts_each_finding_that_it_recorded(project):
    stored = (project.root / "baseline.json").read_bytes()
    arguments = ("--enable", "device-sync", "app")
    assert len(project.findings(*arguments)) == len(json.loads(stored)["findings"])
    assert project.findings("--baseline", "baseline.json", *arguments) == []
    assert (project.root / "baseline.json").read_bytes() == stored


def test_its_baseline_outlasts_moved_lines_and_accepts_nothing_new(project):
    path = project.root / "app/codes.py"
    added = b"import torch\n\n\ndef new(x: torch.Tensor):\n    return x + torch.ones(99)\n\n\n"
    path.write_bytes(added + path.read_bytes().replace(b"def add_noise", b"def renamed"))
    assert project.findings("--baseline", "baseline.json", "app") == [("app/codes.py", 5, "device-mismatch")]


def test_an_update_keeps_its_entries_for_other_files(project):
    stored = json.loads((project.root / "baseline.json").read_text())["findings"]
    assert project.check("--baseline", "baseline.json", "--update-baseline", "app/ignored.py").returncode == 0
    kept = json.loads((project.root / "baseline.json").read_text())["findings"]
    assert [{key: entry[key] for key in stored[0]} for entry in kept] == stored


def test_its_stubs_find_each_wrong_call_and_no_right_one(project):
    assert [line for _, line, _ in project.findings("app/stubbed.py")] == list(range(7, 16))
