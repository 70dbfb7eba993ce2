import json

from devtypes._core.codes import UNUSED_IGNORE

PROGRAM = """\
import torch
from elsewhere import load


def f(x: torch.Tensor, n):
    a = x + torch.ones(3)  # devtypes: ignore[device-mismatch]
    b = x + torch.ones(n, 3, device=x.device)  # devtypes: ignore[device-mismatch]
    c = x.relu()  # devtypes: ignore  # noqa
    d = 2 * x  # devtypes: ignore[device-mismatch, device-transfer]
    e = x[0]  # devtypes: ignore[device-transfer, device-sync]
    g = x + a  # devtypes: ignore[device-mismatch, unused-ignore]
    h = torch.ones(3)  # devtypes: ignore[device-mismatch]
    i = load()  # devtypes: ignore[device-mismatch]
    j = x + i  # devtypes: ignore
    k = 1  # type: ignore[device-mismatch]
    m = 1  # devtypes: ignore[device-mismatch] as it was a tensor


def add(x: torch.Tensor, y: torch.Tensor):
    return x + y  # devtypes: ignore[device-mismatch]
"""


def test_only_what_no_check_and_no_run_can_need_is_unused(workspace):
    workspace.write("net.py", PROGRAM)
    assert workspace.check().returncode == 0
    done = workspace.check("--enable=unused-ignore", "--disable=device-mismatch", "--format=json")
    assert [(row["line"], row["message"]) for row in map(json.loads, done.stdout.splitlines())] == [
        (7, "the ignore comment silences nothing"),
        (8, "the ignore comment silences nothing"),
        (9, "the ignore comment silences no device-mismatch"),
        (16, "the ignore comment silences nothing"),
    ]


def test_a_fix_removes_the_comment_unless_it_says_more(workspace):
    file = workspace.write("net.py", PROGRAM)
    example = workspace.write("example.py", UNUSED_IGNORE.wrong)
    assert "Fixed 3 findings" in workspace.check("--enable=unused-ignore", "--fix").stderr
    changed = [new for old, new in zip(PROGRAM.split("\n"), file.read_text().split("\n"), strict=True) if old != new]
    assert changed == ["    b = x + torch.ones(n, 3, device=x.device)", "    c = x.relu()  # noqa"]
    assert example.read_text() == UNUSED_IGNORE.right


def test_a_baseline_accepts_an_unused_comment(workspace):
    workspace.write("net.py", PROGRAM)
    for flags in (["--update-baseline"], []):
        assert workspace.check("--enable=unused-ignore", "--baseline=old.json", *flags).returncode == 0


def test_an_unknown_code_always_gets_a_warning(workspace):
    workspace.write("net.py", "a = 1  # devtypes: ignore[device-mismach]\nb = 1  # type: ignore[misc]\n")
    for _ in ("cold", "cached"):
        done = workspace.check()
        assert done.returncode == 0
        assert done.stderr == (
            'net.py:1: warning: the ignore comment names "device-mismach", which is no code; '
            'did you mean "device-mismatch"?\n'
        )
