"""The replay of tests: it changes no outcome and no report of pytest's, and goes on past a test that kills it."""

import json
import re
import sys

import pytest

APP = """
    import os, torch
    known = set()
    def first_call_is_wrong(x):
        is_known = bool(known)
        known.add(1)
        return x * is_known
    def crash(x):
        if x.is_cuda:
            os._exit(7)
    def shift(x):
        return x + torch.ones(2)
    def scale(x):
        return x * torch.ones(2)
    def clip(x):
        return x.minimum(torch.ones(2))
    """
TESTS = """
    import os, app, pytest, torch
    def test_fails_once():
        assert app.first_call_is_wrong(torch.ones(1))
    def test_crash():
        app.crash(torch.ones(2))
    @pytest.mark.parametrize("label", [os.urandom(4).hex() if "RANDOM_IDS" in os.environ else "fixed"])
    def test_after_crash(label):
        app.shift(torch.ones(2))
    @pytest.fixture
    def broken():
        app.scale(torch.ones(2))
        raise LookupError
    def test_fixture(broken): ...
    def test_last():
        app.clip(torch.ones(2))
    """


def run(workspace, *arguments):
    workspace.write("app.py", APP)
    workspace.write("test_app.py", TESTS)
    flags = ["--devtypes-on=cuda", "--devtypes-format=json", "--devtypes-output=found.json"]
    done = workspace.run(sys.executable, "-m", "pytest", *flags, *arguments)
    return done, [json.loads(line)["line"] for line in (workspace.root / "found.json").read_text().splitlines()]


@pytest.mark.parametrize("workers", [[], pytest.param(["-n", "2"], marks=pytest.mark.slow)])
def test_outcomes_are_plain_and_a_crash_costs_one_test(workspace, workers):
    if not workers:  # xdist refuses them.
        workspace.environment["RANDOM_IDS"] = "1"
    done, lines = run(workspace, "--junitxml=junit.xml", "--devtypes-allow-writes", *workers)
    assert "1 failed, 3 passed, 1 error" in done.stdout
    assert lines == [11, 13, 15]
    assert re.search(r"test_crash: .*status 7", done.stdout)
    junit = (workspace.root / "junit.xml").read_text()
    assert junit.count('classname="test_app"') == 5
    assert 'tests="9"' in junit  # With the three findings, and one case for what was not checked.


def test_only_the_tests_that_ran_are_replayed(workspace):
    done, lines = run(workspace, "-x", "-k", "fixture or last")
    assert (done.returncode, lines) == (1, [13])


def test_a_replay_that_cannot_start_fails_the_session(workspace):
    workspace.write("conftest.py", "import os\nos.mkdir('only-once')\n")
    done, lines = run(workspace, "-k", "last")
    assert (done.returncode != 0, lines) == (True, [])
    assert re.search("replay could not start.*FileExistsError", done.stdout)


def test_cases_that_reach_nothing_new_are_not_replayed(workspace):
    workspace.write(
        "app.py", "import torch\ndef pad(x):\n    if len(x) == 5:\n        return x + torch.ones(5)\n    return -x\n"
    )
    workspace.write(
        "test_app.py",
        """
        import time, app, pytest, torch
        @pytest.mark.parametrize("size", range(1, 7))
        @pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
        def test_pad(size, dtype):
            time.sleep(0.02)
            app.pad(torch.ones(size, dtype=dtype))
        """,
    )
    workspace.environment["TMPDIR"] = str(workspace.root)
    done = workspace.run(sys.executable, "-m", "pytest", "--devtypes-on=mps")
    assert "app.py:4: error" in done.stdout
    assert "replaying 4 tests on mps:0; 8 more reach nothing new" in done.stdout


def test_mocks_fixtures_and_a_crash_hide_no_finding(workspace):
    workspace.write(
        "app.py",
        """
        import os, torch
        def load(path):
            return torch.load(path)
        def save(x, path):
            torch.save(x, path)
        def crash(x):
            return os._exit(7) if x.is_cuda else x
        def in_one_line(x, n):
            return x + (torch.zeros(2) if n > 2 else x)
        class Net(torch.nn.Module):
            def __init__(self, depth):
                super().__init__()
                self.offset = 0
                if depth > 2:
                    self.offset = torch.ones(2)
            def forward(self, x):
                return x + self.offset
        """,
    )
    workspace.write(
        "test_app.py",
        """
        import sqlite3, time, unittest.mock, app, pytest, torch
        @pytest.fixture(params=range(4))
        def net(request, monkeypatch):
            monkeypatch.setattr(sqlite3, "connect", None)
            time.sleep(0.02)
            return app.Net(request.param)
        def test_net(net):
            with unittest.mock.patch("builtins.open", unittest.mock.mock_open()):
                torch.ones(2) * app.in_one_line(torch.ones(2), 0)
            net(torch.ones(2))
        @pytest.mark.parametrize("n", range(4))
        def test_line(n):
            time.sleep(0.02)
            app.in_one_line(torch.ones(2), n)
        def test_files(tmp_path):
            app.save(torch.ones(2), tmp_path / "x"), app.load(tmp_path / "x")
        def test_crash():
            app.crash(torch.ones(2))
        """,
    )
    done = workspace.run(sys.executable, "-m", "pytest", "--devtypes-on=cuda")
    assert (done.returncode, "10 passed" in done.stdout) == (1, True), done.stdout
    assert re.findall(r"^app.py:(\d+): error", done.stdout, re.MULTILINE) == ["3", "9", "15"]
