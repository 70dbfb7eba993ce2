import json

PROGRAM = """\
import torch
from elsewhere import load


def f(x: torch.Tensor):
    a = x + torch.ones(3)
    b = x * torch.ones(3).cuda()
    c = x - torch.ones(3).cuda()
    return x * 2 + load()
"""


def test_findings_are_counted_with_the_share_of_known_devices(workspace):
    workspace.write("net.py", PROGRAM)
    done = workspace.check("--statistics")
    assert done.returncode == 1
    assert done.stdout.splitlines()[:3] == [
        "    2  device-hardcoded  0 with a safe fix, 2 with an unsafe one",
        "    1  device-mismatch   1 with a safe fix, 0 with an unsafe one",
        "Devices were known in 3 of 4 operations on several arrays (75%)",
    ]
    counted = json.loads(workspace.check("--statistics", "--format=json").stdout)
    assert (counted["operations"], counted["operations_known"]) == (4, 3)
    assert counted["codes"][0] == {"code": "device-hardcoded", "count": 2, "safe_fixes": 0, "unsafe_fixes": 2}


def test_a_format_for_findings_alone_is_refused(workspace):
    workspace.write("net.py", PROGRAM)
    done = workspace.check("--statistics", "--format=sarif")
    assert done.returncode == 2 and "--statistics has no sarif form" in done.stderr


def test_what_is_below_the_least_confidence_is_counted_and_stays_in_a_baseline(workspace):
    workspace.write("net.py", PROGRAM)
    workspace.write("pyproject.toml", '[tool.devtypes]\nmin-confidence = "seen"\n')
    done = workspace.check()
    assert done.returncode == 0 and "3 less sure findings, which --min-confidence likely lists" in done.stdout
    assert workspace.check("--min-confidence=likely").returncode == 1
    workspace.check("--baseline=old.json")
    assert workspace.check("--min-confidence=likely", "--baseline=old.json").returncode == 0
