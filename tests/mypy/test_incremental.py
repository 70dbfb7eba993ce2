"""Warm runs, parallel runs and the daemon stay right when only a callee's body changes."""

import os
import shutil

import pytest
from mypy.options import Options

WRONG = "torch.ones(3)"
RIGHT = "torch.ones(3, device=x.device)"
PARALLEL = pytest.param(
    ["-n", "2", "--local-partial-types"],
    marks=pytest.mark.skipif(not hasattr(Options(), "num_workers"), reason="this mypy has no parallel mode"),
    id="parallel",
)


@pytest.mark.parametrize("flags", [pytest.param([], id="serial"), PARALLEL])
def test_a_warm_run_follows_a_callee_s_body(workspace, mypy, flags):
    mypy.write_caller_and_callee()
    assert mypy.errors(*flags, "caller.py") == []
    mypy.write_callee(WRONG)
    expected = workspace.findings()
    assert len(expected) == 1
    assert mypy.errors(*flags, "caller.py") == expected
    assert mypy.errors(*flags, "caller.py") == expected
    mypy.write_callee(RIGHT)
    assert mypy.errors(*flags, "caller.py") == []


def test_a_warm_run_analyses_nothing_and_survives_the_loss_of_our_cache(workspace, mypy):
    workspace.write_faulty()
    expected = mypy.errors("net.py")
    workspace.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    done = mypy.run("--verbose", "net.py")
    assert "Metadata fresh for net" in done.stderr and "devtypes._static.analyzer" not in done.stderr
    shutil.rmtree(workspace.root / ".mypy_cache/devtypes")
    assert mypy.errors("net.py") == mypy.errors_in(done) == expected != []


def test_a_cause_in_a_file_that_mypy_is_silent_on_is_reported_at_its_caller(workspace, mypy):
    mypy.write_caller_and_callee()
    mypy.write_callee("x + torch.ones(3)")
    assert [file for file, _, _ in mypy.errors("caller.py")] == ["callee.py"]
    assert mypy.errors("--follow-imports=silent", "caller.py") == workspace.findings("caller.py")


def test_no_cache_is_written_where_mypy_writes_none(workspace, mypy):
    workspace.write_faulty()
    shutil.rmtree(workspace.root / ".mypy_cache")
    assert len(mypy.errors(f"--cache-dir={os.devnull}", "net.py")) == 1
    assert [path.name for path in workspace.root.iterdir()] == ["net.py"]


@pytest.fixture
def daemon(workspace, mypy):
    def run(*arguments):
        return mypy.errors_in(workspace.run("dmypy", "run", "--timeout=120", "--", *mypy.quick, *arguments))

    yield run
    workspace.run("dmypy", "stop")


def test_the_daemon_follows_bodies_comments_and_new_files(workspace, mypy, daemon):
    arguments = ("--plugin", "devtypes", "--enable-error-code=device-sync", ".")
    mypy.write_caller_and_callee()
    assert daemon(*arguments) == []
    mypy.write_callee(WRONG)
    expected = workspace.findings()
    assert daemon(*arguments) == expected != []
    workspace.write("unrelated.py", "number = 1\n")
    assert daemon(*arguments) == expected
    (workspace.root / "callee.py").unlink()
    assert daemon(*arguments) == []
    mypy.write_callee(WRONG)
    assert daemon(*arguments) == expected
    mypy.write_callee(RIGHT)
    assert daemon(*arguments) == []
    workspace.write_faulty()
    assert daemon(*arguments) == [("net.py", 5, "device-mismatch")]
    workspace.write_faulty(comment="  # devtypes: ignore")
    assert daemon(*arguments) == []


def test_the_daemon_takes_the_plugin_from_the_configuration(workspace, daemon):
    workspace.write("mypy.ini", "[mypy]\nplugins = devtypes")
    workspace.write_faulty()
    assert daemon("net.py") == [("net.py", 5, "device-mismatch")]


@pytest.mark.parametrize("flags", [pytest.param([], id="serial"), PARALLEL])
def test_a_warm_run_follows_what_callers_pass(workspace, mypy, flags):
    workspace.write_faulty()
    for move, expected in (("", []), (".cuda()", [("net.py", 5, "device-mismatch")]), ("", [])):
        workspace.write("main.py", f"import torch\nfrom net import shift\nprint(shift(torch.ones(3){move}))\n")
        assert mypy.errors(*flags, ".") == expected
