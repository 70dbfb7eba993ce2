"""The probe, a shortened run and the replay of tests change no file, and say which they protected."""

import socket
import sys

import pytest

TRAINING = """
    import os, torch
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for rows in torch.utils.data.DataLoader(torch.ones(8, 2), batch_size=2):
        torch.save(rows.to(device).sum(), "best.pt")
    print("read back", torch.load("best.pt").item())
    os.remove("old.log")
    """

MODELS = """
    import os, shutil, socket, subprocess, torch
    torch.save(torch.ones(1), "best.pt")

    class Experiment(torch.nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            shutil.rmtree("runs", ignore_errors=True)
            os.makedirs("runs")

    class Reporting(torch.nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            socket.create_connection(("127.0.0.1", {port}))

    class Launching(torch.nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            subprocess.run(["true"])
    """


@pytest.fixture
def files(workspace):
    return [workspace.write(name, "the user's") for name in ("best.pt", "old.log", "runs/last.pt")]


def test_a_shortened_run(machine, files, tree_hash):
    machine.workspace.write("train.py", TRAINING)
    before = tree_hash(machine.workspace.root)
    done = machine.run("devtypes", "run", "--max-batches", "2", "train.py")
    assert (done.returncode, done.stdout) == (0, "read back 4.0\n"), done.stderr
    assert tree_hash(machine.workspace.root) == before
    assert "best.pt" in done.stderr and "old.log" in done.stderr


@pytest.mark.parametrize("flags", [["--max-batches", "2", "--allow-writes"], []])
def test_a_whole_run_or_the_flag_lets_writes_happen(workspace, files, flags):
    workspace.write("train.py", TRAINING)
    assert workspace.run("devtypes", "run", *flags, "train.py").returncode == 0
    assert files[0].read_bytes().startswith(b"PK") and not files[1].exists()


def test_the_probe(machine, files, tree_hash):
    jobs = ["--jobs", "0"] if machine.method == "guard" else []
    with socket.create_server(("127.0.0.1", 0)) as server:
        machine.workspace.write("models.py", MODELS.format(port=server.getsockname()[1]))
        before = tree_hash(machine.workspace.root)
        done = machine.run("devtypes", "probe", *jobs, "models.py")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert tree_hash(machine.workspace.root) == before
    for words in ("1 of 3 modules", "best.pt", "runs", "on the network, in Reporting", "starting true"):
        assert words in done.stdout + done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux refuses these to C code")
def test_made_up_calls_get_no_network_or_programs_from_c(workspace):
    code = """
        import ctypes
        from devtypes._containment.isolation import isolated
        libc = ctypes.CDLL(None)
        print(libc.socket(2, 1, 0) > 0, libc.system(b"true") == 0)
        with isolated(print, for_good=True):
            print(libc.socket(2, 1, 0) > 0, libc.system(b"true") == 0, libc.socket(1, 1, 0) > 0)
        """
    assert workspace.run(sys.executable, workspace.write("c.py", code)).stdout == "True True\nFalse False True\n"


def test_a_replay(machine):
    machine.workspace.write("app.py", "def log(x):\n    open('log.txt', 'a').write(x.device.type)")
    machine.workspace.write("test_app.py", "import app, torch\ndef test_log():\n    app.log(torch.ones(1) + 1)")
    done = machine.run(sys.executable, "-m", "pytest", "--devtypes-on", "cuda", "--devtypes-min-coverage", "0")
    assert (machine.workspace.root / "log.txt").read_text() == "cpu"
    assert (done.returncode, "log.txt" in done.stdout) == (0, True), done.stdout
