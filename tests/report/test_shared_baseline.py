"""One baseline serves every command: each drops only the entries that it can tell are gone."""

import json

import pytest

from devtypes import DevtypesError

HIDDEN = """import torch


def shift(x, kind):
    return x + getattr(torch, kind)(3){}


def other(x):
    return x * 2
"""
"""A fault that only a run finds."""
EXPRESSION = "getattr(torch, kind)(3)"
UPDATE = "--baseline known.json --update-baseline"


def entries(workspace):
    return json.loads((workspace.root / "known.json").read_text())["findings"]


@pytest.fixture
def recorded(workspace, run):
    workspace.write("net.py", HIDDEN.format(""))
    assert run(UPDATE).found("net.py", EXPRESSION).conclude("train.py").status == 0


def test_check_keeps_the_entry_of_a_run_until_its_code_is_gone(workspace, recorded):
    workspace.write("net.py", HIDDEN.format("").replace("kind)(3)", "kind)(\n        3,  # rows\n    )"))
    assert "now gone" not in workspace.check("--baseline=known.json").stdout
    workspace.check(*UPDATE.split())
    assert len(entries(workspace)) == 1
    workspace.write("net.py", HIDDEN.format("").replace("(3)", "(3, device=x.device)"))
    assert "1 finding now gone" in workspace.check("--baseline=known.json").stdout
    workspace.check(*UPDATE.split())
    assert entries(workspace) == []


@pytest.mark.parametrize(
    ("flags", "script", "line", "is_finished", "is_dropped"),
    [
        ("", "train.py", 5, True, True),
        ("", "evaluate.py", 5, True, False),
        ("--accelerator mps", "train.py", 5, True, False),
        ("--disable device-mismatch", "train.py", 5, True, False),
        ("", "train.py", 9, True, False),
        ("", "train.py", 5, False, False),
    ],
    ids=["same", "another script", "another GPU", "code disabled", "function not reached", "unfinished"],
)
def test_a_run_drops_an_entry_only_if_it_would_have_found_it(
    workspace, run, recorded, flags, script, line, is_finished, is_dropped
):
    workspace.write("net.py", HIDDEN.format(".to(x.device)"))
    again = run(f"{UPDATE} {flags}").ran("net.py", line)
    if not is_finished:
        again.journal.add_unfinished("it crashed")
    again.conclude(script)
    assert len(entries(workspace)) == (0 if is_dropped else 1)


def test_a_run_of_everything_drops_what_a_part_had_found_and_not_the_reverse(workspace, run, recorded):
    run(UPDATE).ran("net.py", 5).conclude()
    assert entries(workspace) == []
    run(UPDATE).found("net.py", EXPRESSION).conclude()
    run(UPDATE).ran("net.py", 5).conclude("train.py")
    assert len(entries(workspace)) == 1


def test_one_entry_serves_two_engines_even_under_two_codes(workspace, run):
    workspace.write_faulty()
    workspace.check(*UPDATE.split())
    run(UPDATE).ran("net.py", 5).conclude()
    for flags in ("--baseline known.json", UPDATE):
        assert run(flags).found("net.py", "torch.ones(3)", code="device-hardcoded").conclude().status == 0
    [entry] = entries(workspace)
    assert (entry["code"], entry["found_by"]) == ("device-mismatch", ["check", "run"])


def test_entries_of_the_first_release_are_kept_labelled_or_dropped(workspace):
    workspace.write_faulty("found.py")
    workspace.write("hidden.py", HIDDEN.format(""))
    workspace.write("fixed.py", "import torch\ndef shift(x):\n    return x + torch.ones(3, device=x.device)\n")
    sources = {"fixed.py": "torch.ones(3)", "found.py": "torch.ones(3)", "hidden.py": EXPRESSION}
    old = [{"file": file, "code": "device-mismatch", "scope": "shift", "source": sources[file]} for file in sources]
    workspace.write("known.json", json.dumps({"version": 1, "findings": old}))
    assert workspace.check(*UPDATE.split()).returncode == 0
    assert entries(workspace) == [old[1] | {"found_by": ["check"]}, old[2] | {"found_by": []}]


def test_a_hidden_possible_finding_is_not_accepted_for_the_day_when_it_is_seen(workspace, run):
    workspace.write_faulty()
    run(UPDATE).found("net.py", "torch.ones(3)", confidence="possible").conclude()
    assert run("--baseline known.json").found("net.py", "torch.ones(3)").conclude().status == 1


def test_a_run_that_creates_its_baseline_fails_and_one_that_fixes_creates_none(workspace, run):
    workspace.write_faulty()
    with pytest.raises(DevtypesError, match="there is no such baseline"):
        run("--baseline known.json --fix")
    statuses = [run("--baseline known.json").found("net.py", "torch.ones(3)").conclude().status for _ in range(2)]
    assert statuses == [1, 0]
