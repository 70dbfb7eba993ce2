import json
import os

import pytest

WRONG = "import torch\n\n\ndef shift(x: torch.Tensor):  # é  \n    é = 'ü'; return x + torch.ones(3)\n"
RIGHT = WRONG.replace("ones(3)", "ones(3, device=x.device)")
SAVED_FORMS = {
    "plain.py": lambda code: code.encode(),
    "mark.py": lambda code: code.encode("utf-8-sig"),
    "crlf.py": lambda code: code.replace("\n", "\r\n").encode(),
    "cr.py": lambda code: code.replace("\n", "\r").encode(),
    "mixed_ends.py": lambda code: code.replace("\n", "\r\n", 2).encode(),
    "latin.py": lambda code: f"# coding: latin-1\n{code}".encode("latin-1"),
    "tabs.py": lambda code: code.replace("    ", "\t").encode(),
    "no_last_newline.py": lambda code: code.rstrip().encode(),
    "form_feed.py": lambda code: f"\f\n# \u2028 \x85\n{code}".encode(),
    'a "name" with spaces.py': lambda code: code.encode(),
}


@pytest.mark.parametrize("way", ["devtypes check --fix", "devtypes check --diff | git apply --whitespace=nowarn"])
def test_a_repair_changes_no_other_byte(workspace, way):
    for name, save in SAVED_FORMS.items():
        workspace.write(name, save(WRONG)).chmod(0o751)
    done = workspace.run("sh", "-c", way)
    assert done.returncode == 0, done.stderr
    assert f"{len(SAVED_FORMS)} findings in {len(SAVED_FORMS)} files" in done.stderr
    for name, save in SAVED_FORMS.items():
        assert (workspace.root / name).read_bytes() == save(RIGHT), name
        assert os.access(workspace.root / name, os.X_OK)
    assert {path.name for path in workspace.root.iterdir()} == {*SAVED_FORMS, ".devtypes_cache"}
    assert workspace.findings() == []


def test_diff_changes_nothing_and_exits_1(workspace):
    file = workspace.write("net.py", WRONG)
    done = workspace.check("--diff")
    assert done.returncode == 1 and done.stdout.startswith("--- a/net.py\n+++ b/net.py\n")
    assert file.read_text() == WRONG


@pytest.mark.parametrize(("flags", "setting"), [(["--unsafe-fixes"], "false"), ([], "true")])
def test_unsafe_fixes_must_be_asked_for(workspace, flags, setting):
    code = "import torch\n\ndef mask(device):\n    m = torch.ones(3)\n    {}m.to(device)  # move\n    return m\n"
    file = workspace.write("net.py", code.format(""))
    workspace.write("pyproject.toml", f"[tool.devtypes]\nunsafe-fixes = {setting}\n")
    done = workspace.check("--fix", "--no-unsafe-fixes")
    assert done.returncode == 1 and done.stdout.endswith("1 can be fixed with --fix --unsafe-fixes\n")
    assert file.read_text() == code.format("")
    assert workspace.check("--fix", *flags).returncode == 0
    assert file.read_text() == code.format("m = ")


@pytest.mark.parametrize("ascii_only", [True, False])
@pytest.mark.parametrize("one_string", [True, False])
def test_a_notebook_keeps_its_outputs_and_layout(workspace, ascii_only, one_string):
    def save(code):
        code = "!echo '😀'\n" + code.replace("ü", "😀")
        cell = {"source": code if one_string else code.splitlines(keepends=True), "cell_type": "code"}
        cell["outputs"] = [{"text": [WRONG]}]
        return json.dumps({"cells": [cell]}, indent=3, ensure_ascii=ascii_only).replace("\n", "\r\n").encode()

    file = workspace.write("net.ipynb", save(WRONG))
    assert workspace.check("--fix").returncode == 0
    assert file.read_bytes() == save(RIGHT)


def test_what_is_ignored_or_accepted_is_left_and_a_link_stays_a_link(workspace):
    untouched = [workspace.write_faulty("ignored.py", "  # devtypes: ignore"), workspace.write_faulty("accepted.py")]
    before = [file.read_bytes() for file in untouched]
    workspace.check("--baseline=accepted.json")
    target = workspace.write(".elsewhere/net.py", WRONG)
    (workspace.root / "link.py").symlink_to(target)
    assert workspace.check("--fix", "--baseline=accepted.json").returncode == 0
    assert [file.read_bytes() for file in untouched] == before
    assert (workspace.root / "link.py").is_symlink() and target.read_text() == RIGHT


def test_a_read_only_file_is_refused_and_still_reported(workspace):
    locked, free = workspace.write("locked.py", WRONG), workspace.write("free.py", WRONG)
    locked.chmod(0o444)
    done = workspace.check("--fix")
    assert done.returncode == 2 and "locked.py: error: cannot fix: it is read-only" in done.stderr
    assert done.stdout.startswith("locked.py:5: error: ")
    assert (locked.read_text(), free.read_text()) == (WRONG, RIGHT)


def test_a_write_that_fails_halfway_loses_nothing(workspace):
    file = workspace.write("net.py", WRONG + "# padding\n" * 1000)
    before = file.read_bytes()
    done = workspace.run("sh", "-c", "ulimit -f 2; devtypes check --fix --no-cache")
    assert done.returncode == 2 and "net.py: error: cannot fix: File too large" in done.stderr
    assert file.read_bytes() == before and list(workspace.root.iterdir()) == [file]
