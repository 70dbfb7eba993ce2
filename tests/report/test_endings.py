"""Findings survive every way in which a real command can end, and its SARIF log then claims no success."""

import json
import signal
import subprocess
import sys

import pytest

APP = "import torch\ndef shift(x):\n    return x + torch.ones(2)\n"
TESTS = """
    import os, signal, time, pytest, torch, app

    @pytest.fixture(scope="session")
    def fails_at_the_end():
        yield
        raise RuntimeError

    def test_finds():
        app.shift(torch.ones(2, device="cuda" if torch.cuda.is_available() else "cpu"))

    def test_ends({fixture}):
        {ending}

    def test_never_runs(): ...
    """
TERMINATE = "os.kill(os.getpid(), signal.SIGTERM); time.sleep(100)"
PYTEST = (sys.executable, "-m", "pytest", "--devtypes-format=sarif", "--devtypes-output=log.sarif")


def log_of(workspace):
    [run] = json.loads((workspace.root / "log.sarif").read_text())["runs"]
    return run["invocations"][0]["executionSuccessful"], len(run["results"])


@pytest.mark.parametrize(
    ("mode", "fixture", "ending", "status"),
    [
        ("--devtypes-keep-going", "fails_at_the_end", "raise KeyboardInterrupt", 1),
        ("--devtypes-keep-going", "", "os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
        ("--devtypes-keep-going", "", TERMINATE, -signal.SIGTERM),
        pytest.param("--devtypes-on=cuda", "", TERMINATE, -signal.SIGTERM, marks=pytest.mark.slow),
        pytest.param("--devtypes-keep-going", "", "assert False", 1, marks=pytest.mark.slow),
        pytest.param("--devtypes-keep-going", "absent", "pass", 1, marks=pytest.mark.slow),
        pytest.param("--devtypes-on=cuda", "", "raise KeyboardInterrupt", 2, marks=pytest.mark.slow),
    ],
    ids=[
        "a fixture's error after Ctrl-C",
        "crash",
        "SIGTERM",
        "SIGTERM before a replay",
        "-x",
        "setup error",
        "Ctrl-C",
    ],
)
def test_pytest(workspace, tmp_path_factory, mode, fixture, ending, status):
    workspace.write("app.py", APP)
    workspace.write("test_app.py", TESTS.format(fixture=fixture, ending=ending))
    scratch = tmp_path_factory.mktemp("scratch")
    workspace.environment["TMPDIR"] = str(scratch)
    done = workspace.run(*PYTEST, "-x", mode)
    assert (done.returncode, done.stdout.count("app.py:3: error: ")) == (status, 1), done.stdout + done.stderr
    assert "devtypes: error: the run did not finish" in done.stdout
    assert log_of(workspace) == (False, 1)
    assert not list(scratch.glob("devtypes-*"))


def test_pytest_that_cannot_collect_claims_no_success_and_one_that_only_lists_keeps_the_log(workspace):
    workspace.write("test_app.py", "import a_package_that_is_absent\n")
    workspace.run(*PYTEST, "--devtypes-on=cuda", "--collect-only")
    assert not (workspace.root / "log.sarif").exists()
    assert "could not collect 1 file" in workspace.run(*PYTEST, "--devtypes-on=cuda").stdout
    assert log_of(workspace) == (False, 0)


def test_a_program_that_fails_or_uses_no_gpu_claims_no_success(workspace):
    for code, status in (("pass", 2), ("raise SystemExit(7)", 7)):
        workspace.write("train.py", code)
        done = workspace.run("devtypes", "run", "--format=sarif", "--output=log.sarif", "train.py")
        assert (done.returncode, log_of(workspace)) == (status, (False, 0))


def test_the_probe_reports_what_it_had_found_before_sigterm(workspace):
    workspace.write(
        "net.py",
        """
        import os, signal, torch
        class Faulty(torch.nn.Module):
            def forward(self, x):
                return x + torch.ones(x.shape)
        class Ends(torch.nn.Module):
            def forward(self, x):
                signal.raise_signal(signal.SIGTERM)
        """,
    )
    flags = ["--jobs=0", "--format=sarif", "--output=log.sarif"]
    done = workspace.run("devtypes", "probe", *flags, "net.py", stdin=subprocess.DEVNULL)
    assert (done.returncode, log_of(workspace)) == (-signal.SIGTERM, (False, 1))
    assert "net.py:4: error: " in done.stdout and "the probe was ended by SIGTERM" in done.stdout


def test_a_session_with_workers_that_all_finish_is_a_success(workspace):
    workspace.write("test_app.py", "def test_one(): ...\n")
    done = workspace.run(*PYTEST, "--devtypes-on=cuda", "--devtypes-min-coverage=0", "-n", "2")
    assert (done.returncode, log_of(workspace)) == (0, (True, 0)), done.stdout


SIGNALLED_TWICE = """
import os, signal, threading, time
from devtypes._report import termination

def signal_twice():
    for _ in range(2):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.01)

with termination.on_termination(termination.interrupt):
    try:
        threading.Thread(target=signal_twice).start()
        time.sleep(60)
    except termination.Terminated:
        time.sleep(0.1)
        print("the report")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot catch SIGTERM")
def test_the_two_signals_of_timeout_count_as_one(workspace):
    done = workspace.run(sys.executable, "-c", SIGNALLED_TWICE)
    assert (done.returncode, done.stdout) == (0, "the report\n")
