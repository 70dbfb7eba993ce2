"""The logic of `scripts/test --gpu`, with the simulator in the hardware's place."""

import json
import sys
from pathlib import Path

import pytest

TOOL = str(Path(__file__).parents[2] / "tools/check_hardware.py")


def test_a_wrong_row_is_printed_and_one_gpu_skips_what_needs_two(workspace):
    rows = {
        "right": ("r = torch.ones(1).cuda()", {"device": "cuda:0"}),
        "wrong": ("r = torch.ones(2).cuda() + torch.ones(2)", {"device": "cuda:0"}),
        "lenient": ("r = 1", {"raises": "RuntimeError"}),
        "fatal": ("import os; os._exit(1)", {"value": 1}),
        "second": ('r = torch.ones(1, device="cuda:1")', {"raises": "RuntimeError"}),
    }
    for table in ("mixed-devices", "edge-cases", "further", "syncs"):
        workspace.write(f"cuda/{table}.json", "[]")
    listed = [{"id": name, "code": code, "expect": expect} for name, (code, expect) in rows.items()]
    workspace.write("cuda/limits.json", json.dumps(listed))
    done = workspace.run(sys.executable, TOOL, "--simulate=1", "--data=.", "--only=limits")
    lines = done.stdout.splitlines()
    assert done.returncode == 1, done.stderr
    assert [line.partition(":")[0] for line in lines[1:4]] == [
        f"DIFFERS limits/{name}" for name in ("wrong", "lenient", "fatal")
    ]
    assert lines[4:] == ["Skipped 1, each of which needs two GPUs.", "1 agree, 3 differ"]


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("machine", ["1", "2", "mps"])
def test_everything_agrees_with_the_simulator(machine, workspace):
    done = workspace.run(sys.executable, TOOL, f"--simulate={machine}", timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
