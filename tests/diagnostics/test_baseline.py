import json

import pytest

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


def test_the_first_run_records_version_1(workspace):
    workspace.write_faulty("pkg/net.py")
    done = workspace.check(FLAG)
    assert done.returncode == 0 and "Recorded 1 finding in accepted.json" in done.stderr
    assert (workspace.root / "accepted.json").read_text() == VERSION_1.lstrip()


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
        ('{"version": 1, "findings": [{"file": 1, "code": "", "scope": "", "source": ""}]}', "not a devtypes baseline"),
    ],
)
def test_a_file_that_is_no_readable_baseline_is_never_overwritten(workspace, content, cause):
    workspace.write_faulty()
    file = workspace.write("accepted.json", content.encode())
    done = workspace.check(FLAG, "--update-baseline")
    assert done.returncode == 2 and cause in done.stderr and "accepted.json" in done.stderr
    assert file.read_text() == content
