"""`devtypes audit`, from the command line."""

import signal
import subprocess
import time

import pytest

from devtypes._audit.scope import Scope
from devtypes._core.settings import load_settings

FOUND = [
    ("shop/layers.py", 11, "seen", "check", "probe", "tests"),
    ("shop/layers.py", 16, "seen", "check", "probe"),
    ("shop/layers.py", 21, "likely", "check"),
]


def test_one_run_gives_one_report_that_can_be_saved_and_repeated(library, devtypes):
    library.write("examples/show.py", "import torch\n\n\ndef show(x):\n    return torch.ones(1)\n")
    done = devtypes("audit", "--scenarios", "moved", "--save", "results.json", "--html", "report")
    assert (done.returncode, done.places) == (1, FOUND), done.stderr
    assert done.rows[2]["related"][-1]["message"] == "not confirmed: no run reached it on a GPU"
    assert "Only read: 2 of 4 functions" in done.stderr
    assert "shop/layers.py:19: refuse: not probed: cannot call it: ValueError" in done.stderr
    assert "examples/show.py:4: show: no test called it, and it lies outside the library's packages" in done.stderr
    assert "Tests: 1 passed on the CPU" in done.stderr
    assert "&lt;script&gt;alert(1)" in (library.root / "report/index.html").read_text()

    merged = devtypes("report", "results.json", "--min-coverage", "90")
    assert (merged.returncode, merged.rows) == (2, done.rows)
    assert "50% of the lines that make or move tensors ran on a GPU" in merged.stderr

    again = devtypes("audit", "--scenarios", "moved", "--save", "results.json", "--html", "report")
    assert again.rows == done.rows
    assert "running the tests" not in again.stderr and "devtypes: probing" not in again.stderr


def test_the_static_checks_still_report_if_torch_cannot_be_imported(library, devtypes, tmp_path_factory):
    broken = tmp_path_factory.mktemp("broken")
    (broken / "torch.py").write_text("raise ImportError('libtorch is missing')")
    library.environment["PYTHONPATH"] = str(broken)
    done = devtypes("audit", "--no-cache")
    assert done.returncode == 2
    assert [place[:2] for place in done.places] == [place[:2] for place in FOUND]
    assert "the probe stopped: ImportError: libtorch is missing" in done.stderr
    assert "libtorch is missing" in next(line for line in done.stderr.splitlines() if "pytest" in line)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["missing"], "cannot audit missing: there is no such file"),
        (["--no-tests", "--", "-k", "a"], "the tests are turned off"),
        (["--script", "train.py 'open"], "no closing quotation"),
        (["--fix", "--save", "a.json"], "--save does not go with --fix"),
        (["--save", "shop/layers.py"], "would overwrite shop/layers.py"),
        (["--html", "shop"], "shop holds files that are no report of devtypes"),
        (["--html", "pyproject.toml"], "cannot write pyproject.toml"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(library, devtypes, arguments, complaint):
    before = {path: path.read_bytes() for path in library.root.rglob("*") if path.is_file()}
    done = devtypes("audit", *arguments)
    assert done.returncode == 2 and complaint in done.stderr
    assert {path: path.read_bytes() for path in library.root.rglob("*") if path.is_file()} == before


@pytest.mark.slow
def test_xdist_and_scripts(library, devtypes):
    library.write("train.py", "import torch\n\nx = torch.ones(2).cuda()\nprint(x + torch.ones(2))\n")
    done = devtypes("audit", "--no-cache", "--script", "train.py", "--script", "gone.py", "--", "-n", "1")
    assert done.places == [*FOUND, ("train.py", 4, "seen", "check", "run")], done.stderr
    assert done.rows[-1]["reproduce"] == "devtypes run --keep-going --max-batches 2 -- train.py"
    assert done.returncode == 2 and 'the script "gone.py" could not run: cannot open gone.py' in done.stderr


@pytest.mark.slow
def test_sigterm_gives_what_was_found_so_far(library):
    library.write(
        "tests/test_layers.py", "import time\n\n\ndef test_waits():\n    open('began', 'w')\n    time.sleep(999)\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["devtypes", "audit"], cwd=library.root, env=library.environment, **pipes) as process:
        assert any("running the tests" in line for line in process.stderr)
        while not (library.root / "began").exists() and process.poll() is None:
            time.sleep(0.1)
        process.terminate()
        output, _ = process.communicate(timeout=300)
    assert process.returncode == -signal.SIGTERM
    assert "Found 3 errors" in output and "the audit was ended by SIGTERM" in output


def test_tests_that_are_excluded_from_the_report_still_run(workspace):
    workspace.write("pyproject.toml", '[tool.devtypes]\nexclude = ["tests"]\n')
    workspace.write("net.py", "")
    workspace.write("tests/test_net.py", "def test_net():\n    assert True\n")
    scope = Scope([workspace.root], [], load_settings(workspace.root))
    assert scope.pytest_call == (workspace.root, [])
