"""`devtypes run`, as a program."""

import json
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
    assert "warning: none of your code ran on a GPU" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a script"),
        (["absent.py"], "cannot open absent.py: no such file"),
        (["-m", "absent"], "No module named absent"),
        (["-m", "tool.absent"], "No module named tool.absent"),
        (["--", "absent-command"], "cannot run absent-command: no such command"),
        (["--output", "absent/found.json", "tool/echo.py"], "cannot write absent/found.json"),
        (["--output", "tool/echo.py", "tool/echo.py"], "would overwrite tool/echo.py"),
        (["--format", "xml", "tool/echo.py"], "invalid choice"),
        (["--default-gpu", "2", "tool/echo.py"], "the default GPU cannot be 2"),
        (["--max-batches", "0", "tool/echo.py"], "--max-batches must be a whole number, 1 or more"),
        (["--gpus", "-3", "tool/echo.py"], "gpus must be a whole number"),
    ],
)
def test_a_bad_command_gets_one_line(arguments, message, workspace):
    workspace.write("tool/echo.py", ECHO)
    done = workspace.run(*RUN, *arguments)
    assert (done.returncode, done.stderr.count("\n"), done.stdout) == (2, 1, "")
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
    assert [line.split()[:4] for line in done.stderr.splitlines()[-4:-1]] == [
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


TRAINING = """
    import os, sys, torch
    from torch.utils.data import DataLoader, TensorDataset
    OPTIONS = dict(num_workers=1, pin_memory=True, multiprocessing_context="fork")
    def never(x):
        return x.cuda()

    def test(device):
        loader = DataLoader(TensorDataset(torch.ones(40, 2), torch.ones(40, 2)), 2, **OPTIONS)
        for rows, labels in loader:
            try:
                print((rows.to(device) - labels).sum().item(), len(loader))
            except:
                pass
        torch.ones(2, device=device) * torch.ones(2, device="cuda:0")

    test("cuda")
    if sys.argv[1:]:
        os.abort()
    """


def test_a_script_under_a_launcher_keeps_going_and_its_findings_outlive_a_crash(workspace):
    workspace.write("train.py", TRAINING)
    workspace.write("job.sh", "#!/bin/sh\nulimit -c 0\npython train.py crash\nexit 9\n").chmod(0o755)
    flags = ["--keep-going", "--max-batches", "2", "--default-gpu", "1", "--format", "json", "--output", "found.json"]
    done = workspace.run(*RUN, *flags, "--", "./job.sh")
    assert (done.returncode, done.stdout) == (9, "0.0 2\n0.0 2\n")
    rows = [json.loads(line) for line in (workspace.root / "found.json").read_text().splitlines()]
    assert [(row["line"], row["code"], row["confidence"]) for row in rows] == [
        (9, "device-mismatch", "seen"),
        (14, "device-hardcoded", "seen"),
    ]
    assert rows[1]["fix"] == {
        "safe": False,
        "edits": [{"line": 14, "column": 57, "end_line": 14, "end_column": 65, "text": "device"}],
    }
    assert "Ran on a GPU: 1 of 2 functions, 3 of 4 lines" in done.stderr
    assert "never ran on a GPU\n  train.py:4: never\n" in done.stderr


def test_a_swallowed_error_is_reported_and_changes_no_status_then_a_baseline_and_a_fix(workspace):
    workspace.write("train.py", TRAINING)
    done = workspace.run(*RUN, "--max-batches", "1", "train.py")
    assert done.returncode == 0
    assert 'train.py:9: error: each batch of "loader" is on the CPU' in done.stderr
    assert "The program caught what was raised" in done.stderr
    again = [*RUN, "--keep-going", "--max-batches", "1"]
    assert "Recorded 1 finding" in workspace.run(*again, "--baseline", "known.json", "train.py").stderr
    done = workspace.run(
        *again, "--baseline", "known.json", "--default-gpu", "1", "--fix", "--unsafe-fixes", "train.py"
    )
    assert (done.returncode, done.stderr.count("error: ")) == (1, 1)
    assert '"cuda:0"' not in (workspace.root / "train.py").read_text()


def test_a_notebook_runs_on_a_kernel(workspace):
    cells = ["import torch\nx = torch.ones(2).cuda()", {"cell_type": "markdown", "metadata": {}, "source": "Text"}]
    cells += ["\n%env A=1\ny = torch.ones(2)\nprint((x + y).device)", "%%time\n%time x[torch.tensor([0])]"]
    code = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    cells = [code | {"source": each} if isinstance(each, str) else each for each in cells]
    saved = workspace.write_notebook("book.ipynb", *cells, metadata={}, nbformat_minor=4).read_bytes()
    done = workspace.run(*RUN, "--keep-going", "--transfers", "raise", "book.ipynb")
    assert (done.returncode, "cuda:0\n" in done.stdout) == (1, True), done.stderr
    assert re.findall(r"(\S+ \S+): error: .*\[(.*)\]", done.stderr) == [
        ("book.ipynb:cell 3:3", "device-mismatch"),
        ("book.ipynb:cell 4:2", "device-transfer"),
    ]
    assert (workspace.root / "book.ipynb").read_bytes() == saved


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_program_once(send, workspace):
    workspace.write(
        "calm.py",
        """
        import signal, sys, time
        got = []
        signal.signal(signal.SIGINT, lambda *_: got.append(1))
        print(flush=True)
        while not got:
            time.sleep(0.01)
        time.sleep(0.5)
        sys.exit(10 + len(got))
        """,
    )
    options = {
        "cwd": workspace.root,
        "env": workspace.environment,
        "stdout": subprocess.PIPE,
        "start_new_session": True,
    }
    with subprocess.Popen([*RUN, "calm.py"], **options) as runner:
        runner.stdout.readline()
        send(runner.pid, signal.SIGINT)
        assert runner.wait(60) == 11


def is_running(pid):
    listing = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False)
    return listing.stdout.strip()[:1] not in ("", "Z")


def assert_none_survives(command, workspace, number, children):
    with subprocess.Popen(command, cwd=workspace.root, env=workspace.environment, stdout=subprocess.PIPE) as runner:
        pids = [int(runner.stdout.readline()) for _ in range(children)]
        assert all(map(is_running, pids))
        runner.send_signal(number)
        assert runner.wait(60) == -number or (children == 2 and runner.returncode)
    deadline = time.monotonic() + 30
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.1)
    survivors = list(filter(is_running, pids))
    for pid in survivors:
        os.kill(pid, signal.SIGKILL)
    assert not survivors


WAIT = "import os, time\nos.write(1, b'%d\\n' % os.getpid())\ntime.sleep(100)\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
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
