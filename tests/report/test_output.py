"""`--output` replaces nothing but an earlier report, and never leaves a stale one."""

import json
import os

import pytest

from devtypes import DevtypesError
from devtypes._core.options import FORMATS

PRECIOUS = {
    "pyproject.toml": "",
    "pkg/__init__.py": "",
    "README.md": "# Mine\n",
    "Makefile": "all:\n",
    "results.json": '{"accuracy": 0.9}\n',
    "labels.jsonl": '{"file": "a.png", "line": 1, "code": 7}\n',
    "best.pt": b"PK\x03\x04\xff\0",
    "old-baseline.json": '{\n  "version": 1,\n  "findings": [\n  ]\n}\n',
    "mypy.log": "a.py:1: error: Missing return  [return]\n",
}


@pytest.mark.parametrize("name", PRECIOUS)
@pytest.mark.parametrize("through_link", [False, True])
def test_a_file_of_the_users_is_refused_before_anything_runs(workspace, run, name, through_link):
    file = workspace.write(name, PRECIOUS[name])
    before = file.read_bytes()
    (workspace.root / "link").symlink_to(file)
    with pytest.raises(DevtypesError, match="the findings would overwrite"):
        run(f"--format json --output {'link' if through_link else name}")
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--output known.json --baseline known.json", "which is the baseline"),
        ("--output .", "not a regular file"),
        ("--output absent/found.json", "its directory does not exist"),
    ],
)
def test_a_place_that_cannot_take_the_report_is_refused(run, flags, cause):
    with pytest.raises(DevtypesError, match=cause):
        run(flags)


@pytest.mark.parametrize(
    "earlier", [*(f"--format {form}" for form in FORMATS), "--statistics", "--statistics --format json"]
)
@pytest.mark.parametrize("state", ["with findings", "clean", "unfinished"])
def test_an_earlier_report_of_any_format_is_replaced(workspace, run, earlier, state):
    workspace.write_faulty()
    first = run(f"{earlier} --output report")
    if state == "with findings":
        first.found("net.py", "torch.ones(3)")
    if state != "unfinished":
        first.ran("net.py", 5).conclude()
    conclusion = run("--format json --output report").found("net.py", "torch.ones(3)").conclude()
    assert json.loads((workspace.root / "report").read_text())["engines"] == ["run"]
    assert conclusion.document is None and conclusion.listing.startswith("net.py:5: error: ")


def test_a_run_that_never_ends_leaves_no_report_that_could_pass_for_clean(workspace, run):
    workspace.write_faulty()

    def succeeded():
        return json.loads((workspace.root / "log").read_text())["runs"][0]["invocations"][0]["executionSuccessful"]

    run("--format sarif --output log").ran("net.py", 5).conclude()
    assert succeeded()
    run("--format sarif --output log")
    assert not succeeded()
    run("--format json --output log")
    assert not (workspace.root / "log").exists()


def test_a_file_that_the_program_saves_there_meanwhile_is_kept(workspace, run):
    workspace.write_faulty()
    started = run("--format json --output results.json").found("net.py", "torch.ones(3)")
    saved = workspace.write("results.json", '{"accuracy": 0.9}')
    conclusion = started.conclude()
    assert (conclusion.status, saved.read_text()) == (2, '{"accuracy": 0.9}')
    assert "would overwrite results.json" in conclusion.notes[0] and "net.py:5: error" in conclusion.listing


def test_check_writes_to_a_descriptor_and_a_failed_write_loses_no_finding(workspace):
    workspace.write_faulty()
    workspace.run("sh", "-c", "(echo first; devtypes check --format json --output /dev/stdout) >> log")
    first, row, *_ = (workspace.root / "log").read_text().splitlines()
    assert (first, json.loads(row)["engines"]) == ("first", ["check"])
    for redirection in ("--output /dev/full", "--format json > /dev/full") if os.path.exists("/dev/full") else ():
        done = workspace.run("sh", "-c", f"devtypes check {redirection}")
        assert done.returncode == 2 and "No space left" in done.stderr
        assert "net.py:5: error" in done.stdout + done.stderr
