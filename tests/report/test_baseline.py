import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from devtypes._diagnostics.baseline import Baseline, Entry

FLAG = "--baseline=accepted.json"
VERSION_1 = """
{
  "version": 1,
  "findings": [
    {"file": "pkg/net.py", "code": "device-mismatch", "scope": "shift", "source": "torch.ones(3)"}
  ]
}
"""


def files_in(baseline):
    return [entry["file"] for entry in json.loads(baseline.read_text())["findings"]]


def test_a_missing_baseline_is_recorded_and_its_findings_still_fail(workspace):
    workspace.write_faulty("pkg/net.py")
    done = workspace.check(FLAG)
    assert done.returncode == 1 and "Recorded 1 finding in accepted.json, which did not exist" in done.stderr
    assert done.stdout.startswith("pkg/net.py:5: error: ")
    with_finder = VERSION_1.lstrip().replace('"torch.ones(3)"', '"torch.ones(3)", "found_by": ["check"]')
    assert (workspace.root / "accepted.json").read_text() == with_finder
    assert workspace.check(FLAG).returncode == 0


def test_version_1_survives_moved_lines_reformatting_renaming_and_another_directory(workspace):
    workspace.write("accepted.json", b"\xef\xbb\xbf" + VERSION_1.replace("\n", "\r\n").encode())
    code = "import torch\n\nSIZE = 1\n\ndef renamed(x: torch.Tensor):\n  return x + torch.ones(\n    3,\n  )  # new\n"
    workspace.write("pkg/net.py", code)
    done = workspace.check("--baseline=../accepted.json", cwd=workspace.root / "pkg")
    assert (done.returncode, done.stdout) == (0, "No device errors found (checked 1 file; 1 finding in the baseline)\n")


def test_a_new_copy_of_an_accepted_finding_is_reported(workspace):
    workspace.write("accepted.json", VERSION_1)
    old = workspace.write_faulty("pkg/net.py").read_text()
    workspace.write("pkg/net.py", old.replace("shift", "newer") + old)
    workspace.write_faulty("other.py")
    assert workspace.findings(FLAG) == [("other.py", 5, "device-mismatch"), ("pkg/net.py", 5, "device-mismatch")]


def test_updating_keeps_what_was_not_checked_and_drops_what_is_gone(workspace):
    for name in ("broken.py", "deleted.py", "mended.py", "unnamed.py"):
        workspace.write_faulty(name)
    workspace.check(FLAG)
    workspace.write("broken.py", "def (")
    workspace.write("mended.py", "")
    (workspace.root / "deleted.py").unlink()
    assert "lists 1 finding now gone" in workspace.check(FLAG, "mended.py").stdout
    assert workspace.check(FLAG, "--update-baseline", "broken.py", "mended.py").returncode == 2
    assert files_in(workspace.root / "accepted.json") == ["broken.py", "unnamed.py"]
    workspace.check(FLAG, "--update-baseline", "--disable=device-mismatch")
    assert files_in(workspace.root / "accepted.json") == ["broken.py", "unnamed.py"]


def test_a_cause_accepted_in_another_file_is_not_raised_again_at_its_caller(workspace):
    workspace.write_faulty()
    workspace.write(
        "caller.py", "import torch\nfrom net import shift\n\ndef go(x: torch.Tensor):\n    return shift(x)\n"
    )
    assert workspace.findings() == [("net.py", 5, "device-mismatch")]
    workspace.check(FLAG)
    assert workspace.findings(FLAG, "caller.py") == []


def test_a_baseline_that_only_a_setting_names_is_not_created_unasked(workspace):
    workspace.write_faulty()
    workspace.write("pyproject.toml", "[tool.devtypes]\nbaseline = 'accepted.json'")
    done = workspace.check()
    assert done.returncode == 2 and "create it with `devtypes check --update-baseline`" in done.stderr
    assert workspace.check("--update-baseline").returncode == 0
    assert workspace.findings() == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (VERSION_1[:60], "not valid JSON"),
        ('{"version": 2}', "version 2, which needs a newer devtypes"),
        ('{"name": "my package.json"}', "not a devtypes baseline"),
        (
            '{"version": 1, "findings": [{"file": 1, "code": "", "scope": "", "source": ""}]}',
            'entry 1 has no text for "file"',
        ),
    ],
)
def test_a_file_that_is_no_readable_baseline_is_never_overwritten(workspace, content, cause):
    workspace.write_faulty()
    file = workspace.write("accepted.json", content.encode())
    done = workspace.check(FLAG, "--update-baseline")
    assert done.returncode == 2 and cause in done.stderr and "accepted.json" in done.stderr
    assert file.read_text() == content


ROWS = "[" + ", ".join(f"{number}." for number in range(80)) + "]"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("torch.tensor([1., .5, 1E+3, 0XFF, 2J])", "torch.tensor([1.0, 0.5, 1e3, 0xff, 2j])"),
        ("torch.ones(3,  # rows\n 4)", "torch.ones(3, 4)  # rows"),
        ("torch.ones(3, 4)  # rows", "torch.ones(\n3,  # rows\n 4,\n)"),
        ("torch.ones((len(u'#')))", 'torch.ones(len("#"))'),
        (f"torch.tensor({ROWS})", f"torch.tensor({ROWS.replace('.', '.0')})"),
    ],
    ids=["numbers", "comment out", "comment in", "brackets and prefixes", "cut short"],
)
def test_an_entry_survives_a_formatter_and_no_other_change(workspace, before, after):
    function = "import torch\ndef f(x: torch.Tensor):\n    return x + {}\n"
    workspace.write("net.py", function.format(before))
    workspace.check(FLAG)
    # The first release kept the comments within an expression.
    stored = " ".join(before.removesuffix("  # rows").split())[:200]
    entry = {"file": "net.py", "code": "device-mismatch", "scope": "f", "source": stored}
    workspace.write("old.json", json.dumps({"version": 1, "findings": [entry]}))
    for code, remaining in ((after, 0), (after.replace("1", "7").replace("4", "7").replace("len", "ord"), 1)):
        workspace.write("net.py", function.format(code))
        assert len(workspace.findings(FLAG)) == len(workspace.findings("--baseline=old.json")) == remaining


def test_updates_at_the_same_time_keep_each_other_s_entries(workspace):
    file = workspace.write("accepted.json", '{"version": 1, "findings": []}')
    names = [workspace.write(f"f{number:02}.py", "") for number in range(12)]
    copies = [Baseline.read(file) for _ in names]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda copy, name: copy.update({name: lambda old: [Entry("a", "", "x")]}), copies, names))
    assert files_in(file) == [name.name for name in names]
    assert set(workspace.root.iterdir()) == {file, *names}
