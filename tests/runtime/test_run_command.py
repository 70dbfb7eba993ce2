"""`devtypes run`, as a program."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest

RUN = (sys.executable, "-m", "devtypes", "run")
ECHO = "import sys\nprint(__name__, sys.argv[1:], sys.stdin.read(), 'torch' in sys.modules)\nsys.exit(7)\n"


@pytest.mark.parametrize("program", [["tool/echo.py"], ["--", "tool/echo.py"], ["-m", "tool.echo"]])
def test_arguments_input_and_status_are_the_programs(program, workspace):
    workspace.write("tool/echo.py", ECHO)
    done = workspace.run(*RUN, "--gpus", "1", *program, "--gpus", "-m", "--", "a b", input="typed")
    assert (done.returncode, done.stdout) == (7, "__main__ ['--gpus', '-m', '--', 'a b'] typed False\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a script"),
        (["absent.py"], "cannot open absent.py: no such file"),
        (["-m", "absent"], "No module named absent"),
        (["-m", "tool.absent"], "No module named tool.absent"),
        (["--gpus", "-3", "tool/echo.py"], "gpus must be a whole number"),
    ],
)
def test_a_bad_command_gets_one_line(arguments, message, workspace):
    workspace.write("tool/echo.py", ECHO)
    done = workspace.run(*RUN, *arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr


def test_a_device_error_and_the_report(workspace):
    workspace.write("pyproject.toml", '[tool.devtypes]\ngpus = 3\nreport = true\ntransfers = "log"\n')
    workspace.write("job/sibling.py", "import torch\nindex = torch.tensor([0, 1])\n")
    workspace.write(
        "job/train.py",
        """
        import torch
        from sibling import index
        x = torch.ones(4, device="cuda:2")
        for _ in range(3):
            x[index]
        x.sum().item()
        x[:2] + index
        """,
    )
    done = workspace.run(*RUN, "--strict", "job/train.py")
    assert done.returncode == 1
    assert done.stderr.count("StrictWarning") == 1
    assert re.findall(r'File ".*/(\w+\.py)"', done.stderr) == ["train.py"]
    assert "decided at job/sibling.py:2" in done.stderr
    assert [line.split()[:4] for line in done.stderr.splitlines()[-3:]] == [
        ["sync", "3", "48", "job/train.py:5"],
        ["transfer", "3", "48", "job/train.py:5"],
        ["sync", "1", "4", "job/train.py:6"],
    ]


def test_a_child_keeps_its_own_sitecustomize_and_sees_the_gpus_left_to_it(workspace):
    workspace.write("site/sitecustomize.py", "import builtins\nbuiltins.greeting = 'hello'\n")
    workspace.write("child.py", "import torch\nprint(greeting, torch.cuda.device_count())\n")
    workspace.write(
        "parent.py",
        """
        import os, subprocess, sys
        subprocess.run([sys.executable, "child.py"], env=os.environ | {"CUDA_VISIBLE_DEVICES": "1,3"})
        """,
    )
    path = os.pathsep.join(filter(None, [str(workspace.root / "site"), workspace.environment.get("PYTHONPATH")]))
    workspace.environment["PYTHONPATH"] = path
    assert workspace.run(*RUN, "--gpus", "4", "parent.py").stdout == "hello 2\n"


def is_running(pid):
    listing = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False)
    return listing.stdout.strip()[:1] not in ("", "Z")


def assert_none_survives(command, workspace, number, children):
    with subprocess.Popen(command, cwd=workspace.root, env=workspace.environment, stdout=subprocess.PIPE) as runner:
        pids = [int(runner.stdout.readline()) for _ in range(children)]
        assert all(map(is_running, pids))
        runner.send_signal(number)
        assert runner.wait(60) != 0
    deadline = time.monotonic() + 30
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.1)
    survivors = list(filter(is_running, pids))
    for pid in survivors:
        os.kill(pid, signal.SIGKILL)
    assert not survivors


WAIT = "import os, time\nos.write(1, b'%d\\n' % os.getpid())\ntime.sleep(100)\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_ends_children_and_grandchildren(number, workspace):
    workspace.write("wait.py", WAIT)
    start = "import subprocess, sys\nsubprocess.Popen([sys.executable, {!r}], start_new_session=True)\n"
    workspace.write("child.py", start.format("wait.py") + WAIT)
    workspace.write("parent.py", start.format("child.py") + WAIT)
    assert_none_survives([*RUN, "parent.py"], workspace, number, children=3)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interruption_ends_the_ranks(number, workspace, torchrun):
    workspace.write("wait.py", "import torch\n" + WAIT)
    assert_none_survives([*RUN, *torchrun, "wait.py"], workspace, number, children=2)
