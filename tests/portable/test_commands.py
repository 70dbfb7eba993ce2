"""Each command's main job, written to pass on Linux, macOS and Windows. scripts/test-wine runs these on the last."""

import json
import sys
from xml.etree import ElementTree

import pytest

NET = """
    import torch
    from torch import nn


    class Shift(nn.Module):
        def forward(self, x: torch.Tensor):
            return x + torch.ones(1)
"""
UNRULY = """
    import os
    import pathlib
    import socket
    import subprocess
    import sys
    import time

    from torch import nn


    class Crashes(nn.Module):
        def forward(self, x):
            os._exit(7)


    class Spins(nn.Module):
        def forward(self, x):
            while True:
                time.sleep(0.01)


    class Meddles(nn.Module):
        def forward(self, x):
            pathlib.Path("Notes.txt").write_text("changed")
            assert pathlib.Path("Notes.txt").read_text() == "changed"
            for attempt in (socket.socket, lambda: subprocess.run([sys.executable, "-c", ""])):
                try:
                    attempt()
                except PermissionError:
                    continue
                raise AssertionError("it was allowed")
            return x
"""
WITHOUT_FORK = "import os, sys, torch; vars(os).pop('fork', 0); from devtypes._cli.main import main; sys.exit(main())"


def devtypes(workspace, *arguments):
    return workspace.run(sys.executable, "-m", "devtypes", *arguments, encoding="utf-8")


def places(done):
    assert done.returncode == 1, done.stdout + done.stderr
    return [(row["file"], row["line"], row["code"]) for row in map(json.loads, done.stdout.splitlines())]


@pytest.fixture
def project(workspace):
    workspace.write("pyproject.toml", "")
    workspace.write("my nets/net.py", NET)
    workspace.write("Notes.txt", "kept")
    return workspace


FOUND = [("my nets/net.py", 7, "device-mismatch")]


def test_check_finds_and_fixes(project):
    assert places(devtypes(project, "check", "--format=json")) == FOUND
    assert devtypes(project, "check", "--fix").returncode == 0
    assert "torch.ones(1, device=x.device)" in (project.root / "my nets/net.py").read_text()


def test_a_shortened_run_finds_the_bug_and_changes_no_file(project):
    project.write(
        "my nets/train.py",
        """
        import os, shutil, subprocess, sys
        import torch
        from net import Shift

        os.makedirs("out/run")
        torch.save(Shift()(torch.ones(2).cuda()), "out/run/a.pt")
        shutil.copytree("out", "copy")
        assert torch.load("copy/run/a.pt").is_cuda
        shutil.rmtree("out")
        os.replace("Notes.txt", "old.txt")
        subprocess.run([sys.executable, "-c", "open('child.txt', 'w').write(open('old.txt').read())"], check=True)
        assert open("child.txt").read() == "kept" and not os.path.exists("Notes.txt")
        open(os.devnull, "w").close()
        print("finished", file=sys.stderr)
        """,
    )
    done = devtypes(project, "run", "--keep-going", "--max-batches=1", "--format=json", "my nets/train.py")
    assert places(done) == FOUND
    assert "finished" in done.stderr.splitlines(), done.stderr
    assert {path.name for path in project.root.iterdir()} <= {
        "pyproject.toml",
        "my nets",
        "Notes.txt",
        ".devtypes_cache",
    }
    assert (project.root / "Notes.txt").read_text() == "kept"


def test_the_probe_without_fork_outlasts_crashes_and_hangs_and_contains_the_code(project):
    project.write("a_unruly.py", UNRULY)
    arguments = "probe", ".", "--timeout=10", "--format=json", "--verbose"
    done = project.run(sys.executable, "-c", WITHOUT_FORK, *arguments, timeout=550)
    assert places(done) == FOUND
    for text in ("exited with status 7", "took more than 10 s", "using the network", "Notes.txt"):
        assert text in done.stderr, done.stderr
    assert "it was allowed" not in done.stderr
    assert (project.root / "Notes.txt").read_text() == "kept"


def test_cpu_tests_are_replayed_and_their_findings_are_failures_in_junit(project):
    project.write(
        "my nets/test_net.py",
        """
        import torch
        from net import Shift

        def test_shift():
            assert Shift()(torch.ones(2)).sum() == 4
        """,
    )
    done = project.run(sys.executable, "-m", "pytest", "--devtypes-on=cuda", "--junitxml=tests.xml")
    assert done.returncode == 1 and "1 passed" in done.stdout, done.stdout + done.stderr
    suite = ElementTree.parse(project.root / "tests.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    (case,) = suite.findall("testcase[failure]")
    assert case.get("name") == "device-mismatch at my nets/net.py:7"
