"""What the plugin reports, and how mypy's and our own settings silence it."""

import json

FOUND = [("net.py", 5, "device-mismatch")]
SYNCING = """
    from torch import nn

    class Scale(nn.Module):
        def forward(self, x):
            return x / x.max().item()
"""


def test_both_front_ends_print_the_same_lines(workspace, mypy):
    workspace.write(
        "net.py",
        """
        import torch
        from devtypes import reveal_device


        def fuse(x):
            skip = x.cuda()
            noise = torch.randn(3)
            y = x + noise
            return torch.cat([x, skip])


        reveal_device(torch.ones(1))
        """,
    )
    ours = workspace.check("net.py").stdout.splitlines()
    theirs = mypy.run("--no-error-summary", "net.py").stdout.splitlines()
    assert theirs == [line for line in ours if line.startswith("net.py:")]
    assert sum(": error: " in line for line in theirs) == 2
    assert theirs[-1].startswith("net.py:12: note: ")


def test_as_json_the_notes_are_the_error_s_hint(workspace, mypy):
    workspace.write("net.py", "import torch\n\n\ndef fuse(x):\n    skip = x.cuda()\n    return x + skip\n")
    (error,) = map(json.loads, mypy.run("--output=json", "net.py").stdout.splitlines())
    assert (error["line"], error["code"]) == (5, "device-hardcoded")
    assert "net.py:6: " in error["hint"]


def test_ignores_act_as_without_mypy_and_count_as_used(workspace, mypy):
    workspace.write_faulty("coded.py", "  # type: ignore[device-mismatch]")
    workspace.write_faulty("bare.py", "  # type: ignore")
    workspace.write_faulty("ours.py", "  # devtypes: ignore[device-mismatch]")
    workspace.write_faulty("other_code.py", "  # type: ignore[device-sync]")
    workspace.write(
        "later_line.py",
        """
        import torch

        def shift(x: torch.Tensor):
            return (
                x + torch.ones(3)
            )  # type: ignore[device-mismatch]
        """,
    )
    workspace.write("whole.py", "# type: ignore\n" + workspace.write_faulty("whole.py").read_text())
    found = [("other_code.py", 5, "device-mismatch")]
    assert workspace.findings() == found
    assert mypy.errors("--warn-unused-ignores", ".") == [*found, ("other_code.py", 5, "unused-ignore")]


def test_mypy_s_error_code_settings_apply(workspace, mypy):
    workspace.write_faulty()
    workspace.write_faulty("legacy.py")
    workspace.write_faulty("unchecked.py")
    workspace.write(
        "inline.py", '# mypy: disable-error-code="device-mismatch"\n' + workspace.write_faulty().read_text()
    )
    workspace.write("scale.py", SYNCING)
    sections = "[mypy-legacy]\ndisable_error_code = device-mismatch\n[mypy-unchecked]\nignore_errors = True"
    workspace.write("mypy.ini", f"[mypy]\n{sections}")
    assert mypy.errors(".") == FOUND
    flags = ("--enable-error-code=device-sync", "--disable-error-code=device-mismatch")
    assert mypy.errors(*flags, ".") == [("scale.py", 5, "device-sync")]


def test_our_settings_apply_on_a_warm_run(workspace, mypy):
    workspace.write_faulty()
    workspace.write_faulty("vendor/old.py")
    workspace.write("scale.py", SYNCING)
    assert mypy.errors(".") == [*FOUND, ("vendor/old.py", 5, "device-mismatch")]
    workspace.check("net.py", "--baseline", "accepted.json")
    settings = 'exclude = ["vendor"]\nenable = ["device-sync"]\nbaseline = "accepted.json"'
    workspace.write("pyproject.toml", f"[tool.devtypes]\n{settings}")
    assert mypy.errors(".") == workspace.findings() == [("scale.py", 5, "device-sync")]


def test_the_least_confidence_and_unused_comments_apply_on_a_warm_run(workspace, mypy):
    workspace.write_faulty()
    workspace.write("old.py", "a = 1  # devtypes: ignore[device-mismatch]\nb = 1  # devtypes: ignore[mismatch]\n")
    done = mypy.run("--warn-unused-ignores", ".")
    assert mypy.errors_in(done) == FOUND and 'names "mismatch", which is no code' in done.stdout
    workspace.write("pyproject.toml", '[tool.devtypes]\nmin-confidence = "seen"')
    assert mypy.errors("--warn-unused-ignores", ".") == []
    workspace.write("pyproject.toml", '[tool.devtypes]\nenable = ["unused-ignore"]')
    assert mypy.errors(".") == workspace.findings() == [*FOUND, ("old.py", 1, "unused-ignore")]


def test_code_that_mypy_holds_unreachable_is_checked(workspace, mypy):
    function = "    def shift(x: torch.Tensor):\n        return x + torch.ones(3)"
    code = f"import sys\nimport torch\n\nif sys.platform == 'never':\n{function}"
    workspace.write("net.py", code)
    workspace.write("ignored.py", f"{code}  # type: ignore[device-mismatch]")
    assert mypy.errors(".") == workspace.findings() == [("net.py", 6, "device-mismatch")]


def test_a_shadow_file_stands_in_for_the_real_one(workspace, mypy):
    workspace.write("net.py", "")
    workspace.write_faulty("unsaved.txt")
    assert mypy.errors("net.py") == []
    assert mypy.errors("--shadow-file", "net.py", "unsaved.txt", "net.py") == FOUND
    assert mypy.errors("net.py") == []


def test_what_is_not_checked_is_said(workspace, mypy):
    assert "devtypes checks files only" in mypy.run("-c", "import torch").stdout
    workspace.write("huge.py", "#" * 9 * 2**20)
    done = mypy.run("huge.py")
    assert "huge.py:1: note: devtypes cannot check this file: it is larger than the limit of 8 MiB" in done.stdout
    assert done.returncode == 0


def test_a_possible_finding_is_hidden_or_a_note_and_fails_nothing(workspace, mypy):
    workspace.write("net.py", "import torch\ndef f(x):\n    return x + torch.ones(3)\nf(torch.ones(3))\n")
    assert "net.py" not in mypy.run(".").stdout
    workspace.write("pyproject.toml", '[tool.devtypes]\nmin-confidence = "possible"')
    done, checked = mypy.run("."), workspace.check()
    assert (done.returncode, checked.returncode) == (0, 0)
    assert "net.py:3: note: " in done.stdout and "net.py:3: warning: " in checked.stdout
