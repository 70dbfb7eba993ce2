"""What each method lists, what it refuses, and what it leaves alone."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import devtypes
from tests.containment.conftest import CONTAINED


def python(machine, code, **options):
    machine.workspace.write("program.py", code)
    return machine.contain(sys.executable, "program.py", **options)


def test_it_lists_what_would_have_happened(machine):
    for name in ("changed", "deleted", "renamed", "opened", "read", "gone/a", "gone/b", "renewed/old", "kept/a"):
        machine.workspace.write(name, "the user's")
    result = python(
        machine,
        """
        import os, shutil, tempfile
        open("changed", "a").write("more"), os.remove("deleted"), os.rename("renamed", "kept/moved")
        open("opened", "r+").read(), open("read").read()
        shutil.rmtree("gone"), shutil.rmtree("renewed"), os.makedirs("renewed"), os.makedirs("new/deep")
        open("brief", "w").close(), os.remove("brief"), tempfile.mkdtemp()
        """,
    )
    changes = {os.path.relpath(path, machine.workspace.root): kind for path, kind in result["changes"]}
    renewed = {"renewed/old": "deleted"} if machine.method == "overlay" else {"renewed": "changed"}
    assert changes == {
        **dict.fromkeys(("deleted", "renamed", "gone"), "deleted"),
        "changed": "changed",
        "kept/moved": "added",
        "new": "added",
        **renewed,
    }


def test_data_that_is_read_is_not_copied(machine):
    machine.workspace.write("data/shard.bin", bytes(4_000_000))
    result = python(
        machine,
        """
        import mmap
        open("data/index", "w").close()
        with open("data/shard.bin", "rb") as file:
            assert len(file.read()) == len(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        """,
    )
    assert (result["status"], {"index", "shard.bin"} & {*result["stored"]}) == (0, {"index"})


@pytest.mark.parametrize(
    "command",
    ["['sh', '-c', 'echo lost > kept']", "[sys.executable, '-I', '-c', 'open(\"kept\", \"w\")']", "['rm', 'kept']"],
)
def test_a_program_that_is_not_redirected_changes_nothing(machine, command):
    kept = machine.workspace.write("kept", "the user's")
    result = python(machine, f"import subprocess, sys\nsubprocess.run({command}, check=True, env={{}})")
    assert kept.read_text() == "the user's"
    assert (result["status"] == 0) == (machine.method == "overlay")
    assert any(action.startswith("starting ") for action in result["refused"]) == (machine.method == "guard")


def test_the_kernel_stops_c_code_that_devtypes_does_not_know(machine):
    if machine.method == "guard":
        pytest.skip("the manual says that this is not contained")
    kept = machine.workspace.write("kept", "the user's")
    result = python(machine, "import ctypes\nprint(ctypes.CDLL(None).unlink(b'kept'))")
    assert (kept.exists(), result["out"]) == (True, "0\n" if machine.method == "overlay" else "-1\n")


def test_workers_share_tensors_and_scripts_are_saved(machine):
    program = """
        import os, subprocess, sys, torch
        if __name__ == "__main__":
            print(sum(torch.utils.data.DataLoader(torch.ones(4), num_workers=1)).item())
            os.mkdir("out")
            torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), "out/net.pt")
            print(torch.jit.load("out/net.pt")(torch.ones(1)).item(), flush=True)
            with open("out/written.py", "w") as file:
                file.write("print(__name__, flush=True)")
            import out.written
            subprocess.run([sys.executable, "written.py"], cwd="out", check=True)
            open("/dev/stdout", "w").write("done")
        """
    result = python(machine, program)
    assert result["out"] == "4.0\n1.0\nout.written\n__main__\ndone", result["err"]
    assert not (machine.workspace.root / "out").exists()


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="the other tests have run without root")
def test_it_needs_no_root(machine):
    as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    usable = [*as_nobody, "/usr/bin/python3", "-c", "import sys; sys.exit(sys.version_info < (3, 11))"]
    if not shutil.which("setpriv") or subprocess.run(usable, cwd="/").returncode:
        pytest.skip("this machine has no Python that another user can run")
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(Path(devtypes.__file__).parent, Path(folder, "devtypes"))
        Path(folder, "runs").mkdir()
        Path(folder, "runs/best.pt").write_text("the user's")
        subprocess.run(["chown", "-R", "65534:65534", folder], check=True)
        code = "import os; open('runs/best.pt', 'a').write('!'); os.rename('runs', 'old'); print(os.listdir('old'))"
        command = [*as_nobody, "/usr/bin/python3", "-c", CONTAINED, "/usr/bin/python3", "-c", code]
        done = machine.run(*command, cwd=folder)
        assert "['best.pt']" in done.stdout, done.stdout + done.stderr
        assert Path(folder, "runs/best.pt").read_text() == "the user's"


def test_a_link_in_a_temporary_folder_does_not_lead_round_the_scratch_folder(machine):
    kept = machine.workspace.write("data/cache.txt", "the user's")
    program = """
        import os, pathlib, tempfile
        (link := pathlib.Path(tempfile.mkdtemp(), "data")).symlink_to(os.path.abspath("data"))
        (link / "cache.txt").write_text("new")
        print(open("data/cache.txt").read())
        """
    assert (python(machine, program)["out"], kept.read_text()) == ("new\n", "the user's")
