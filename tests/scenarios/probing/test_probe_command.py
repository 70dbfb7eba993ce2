"""`devtypes probe`, through the real program."""

import json
import re

import pytest

NET = """
    import torch
    from torch import nn


    class Net(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.layer = nn.Linear(width, 3)

        def forward(self, x: torch.Tensor):
            x = self.layer(x)
            return x + torch.ones(3){comment}
"""


def probe(workspace, *arguments):
    done = workspace.run("devtypes", "probe", *arguments)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def test_the_help_says_that_it_runs_the_code(workspace):
    assert "Unlike check, this RUNS the code" in " ".join(probe(workspace, "--help").stdout.split())


def test_findings_go_through_formats_ignores_and_fixes(workspace):
    net = workspace.write("net.py", NET.format(comment=""))
    workspace.write("quiet.py", NET.format(comment="  # devtypes: ignore[device-mismatch]"))
    done = probe(workspace, ".", "--format", "json", "--fix", "--unsafe-fixes")
    [finding] = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, finding["file"], finding["line"], finding["confidence"]) == (1, "net.py", 12, "seen")
    assert finding["related"][-1]["message"].startswith('"Net(width=4): x=float32[4, 4, 4, 4]" in train mode shows it')
    assert "2 of 2 modules ran on a simulated GPU" in done.stderr
    assert "torch.ones(3, device=x.device)" in net.read_text()
    done = probe(workspace, "net.py")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "No device errors found")


def test_a_module_or_an_import_that_misbehaves_costs_one_line(workspace):
    workspace.write("net.py", NET.format(comment=""))
    workspace.write("aborts.py", "import os, torch\nclass A(torch.nn.Module): pass\nos._exit(7)\n")
    workspace.write("lacks.py", "import no_such_package, torch\nclass A(torch.nn.Module): pass\n")
    workspace.write("typo.py", "class A(:\n")
    workspace.write("train.py", "open('trained', 'w')\n")
    workspace.write(
        "wild.py",
        """
        import os, signal, sys, time, torch
        from torch import nn
        class Hangs(nn.Module):
            def forward(self, x):
                signal.signal(signal.SIGALRM, signal.SIG_IGN)
                time.sleep(100)
        class Exits(nn.Module):
            def forward(self, x): sys.exit(3)
        class Crashes(nn.Module):
            def forward(self, x): os.kill(os.getpid(), signal.SIGKILL)
        class Allocates(nn.Module):
            def forward(self, x): return torch.ones(25_000_000_000)
        class Asks(nn.Module):
            def forward(self, x): print("noise"); return input()
        """,
    )
    done = probe(workspace, ".", "--timeout", "4", "--jobs", "2")
    for expected in (
        "net.py:12: error:",
        "aborts.py: error: cannot import: its process exited with status 7",
        "lacks.py: error: cannot import: ModuleNotFoundError: No module named 'no_such_package' (at lacks.py:1)",
        "typo.py:1: error: cannot import:",
        "wild.py:3: Hangs: it took more than 4 s",
        "wild.py:7: Exits: cannot call it: it exits, with 3",
        "wild.py:9: Crashes: its process was killed by signal 9",
        "wild.py:11: Allocates: cannot call it: it needs more than 4.00 GiB",
        "wild.py:13: Asks: cannot call it: EOFError",
        "1 of 6 modules ran",
    ):
        assert done.stdout.count(expected) == 1, done.stdout
    assert done.returncode == 2
    assert "noise" not in done.stdout + done.stderr
    assert not (workspace.root / "trained").exists()


def test_jobs_0_starts_no_child_and_imports_files_as_their_project_does(workspace):
    workspace.write("pyproject.toml", "")
    workspace.write("src/pack/__init__.py", "")
    workspace.write("src/pack/net.py", NET.format(comment=""))
    workspace.write("src/pack/big.py", "from .net import Net\nclass Big(Net): pass\n")
    workspace.write("loose/deep/layers.py", "from loose.deep import sizes\nimport torch\nclass A(torch.nn.ReLU): pass")
    workspace.write("loose/deep/sizes.py", "")
    for folder in ("one", "two"):
        workspace.write(f"{folder}/sizes.py", f"{folder} = 3\n")
        workspace.write(f"{folder}/model.py", f"from sizes import {folder}\nimport torch\nclass A(torch.nn.ReLU): pass")
    workspace.write("code.py", "import torch\nclass A(torch.nn.Module):\n def forward(self, x):\n  while True: pass")
    workspace.write(
        "start.py",
        """
        import sys
        from devtypes._cli.main import main
        import torch
        def refuse(event, arguments):
            assert event not in ("os.fork", "subprocess.Popen", "os.posix_spawn"), event
            if event == "os.mkdir":  # As a sandbox may.
                raise PermissionError(event)
        sys.addaudithook(refuse)
        sys.exit(main(["probe", ".", "--jobs", "0", "--timeout", "3", "--baseline", "known.json", "--update-baseline"]))
        """,
    )
    done = workspace.run("python", "-P", "start.py")
    assert (done.returncode, done.stderr) == (0, "Recorded 1 finding in known.json\n")
    for expected in ("code.py:2: A: it took more than 3 s", "5 of 6 modules ran"):
        assert expected in done.stdout


def test_input_gives_the_arguments(workspace):
    workspace.write("net.py", NET.format(comment=""))
    good, bad = "Net(7): float32[2, 7]", "Net(width=7): 2x8"
    done = probe(workspace, "net.py", "-v", "--input", good, "--input", bad, "--input", "Other: 2x2")
    assert "net.py:5: Net(width=7): x=float32[2, 7]\n" in done.stdout
    assert re.search(r"cannot call it: .*2x8 and 7x3", done.stdout)
    assert 'there is nothing in these files for --input "Other: 2x2"' in done.stdout
    assert done.returncode == 2


def test_a_probe_that_ran_nothing_is_no_success(workspace):
    workspace.write("plain.py", "x = 1\n")
    done = probe(workspace, "plain.py")
    assert done.returncode == 2
    assert "none of it was checked" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.py"], "no such file"),
        ([".", "--input", "float[2,"], "cannot read --input"),
        ([".", "--input", "real[2]"], '"real" is not a dtype'),
        ([".", "--input", "float[-1]"], "a size must be a whole number"),
        ([".", "--input", "print(1), 2"], "neither a literal nor a tensor"),
        ([".", "--timeout", "nan"], "must be a number between"),
        ([".", "--memory-limit", "4"], "with its unit"),
        ([".", "--jobs", "-1"], "must be a whole number"),
    ],
)
def test_bad_flags_give_one_line(workspace, arguments, cause):
    workspace.write("net.py", NET.format(comment=""))
    done = probe(workspace, *arguments)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert cause in done.stderr
