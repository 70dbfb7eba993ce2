"""Runs programs on machines that allow each method of containment."""

import hashlib
import json
import os
import sys

import pytest

ONLY_ALLOWING = """
import os, sys
from devtypes._containment import linux
unshare, landlock = *linux.call_numbers("unshare"), 444
linux.deny_calls({"overlay": [], "backstop": [unshare], "guard": [unshare, landlock]}[sys.argv[1]])
os.execvp(sys.argv[2], sys.argv[2:])
"""
CONTAINED = """
import json, os, subprocess, sys
from devtypes._containment.scratch import scratch_folder
with scratch_folder() as scratch:
    child = scratch.start(sys.argv[1:], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    said = dict(zip(("out", "err"), child.communicate()), status=child.returncode)
    said["stored"] = [name for _, _, names in os.walk(scratch.folder) for name in names]
    print(json.dumps({"method": scratch.method, "changes": scratch.changes(), "refused": scratch.refusals(), **said}))
"""


class Machine:
    """Refuses the system calls of the stronger methods, as Docker or an old kernel does."""

    def __init__(self, workspace, method):
        self.workspace, self.method = workspace, method

    def run(self, *command, **options):
        prefix = (sys.executable, "-c", ONLY_ALLOWING, self.method) if sys.platform == "linux" else ()
        return self.workspace.run(*prefix, *command, **options)

    def contain(self, *command, **options):
        """Run a command in a scratch folder. Give its output, and what the folder says of it."""
        done = self.run(sys.executable, "-c", CONTAINED, *command, **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


_methods_here = {}


@pytest.fixture(params=["overlay", "backstop", "guard"])
def machine(request, workspace):
    machine = Machine(workspace, request.param)
    if request.param not in _methods_here:
        _methods_here[request.param] = machine.contain(sys.executable, "-c", "")["method"]
    if _methods_here[request.param] != request.param:
        pytest.skip(f"this machine does not allow the method {request.param}")
    return machine


@pytest.fixture
def tree_hash():
    """Give a function that digests a folder's names, contents, permissions, times and links."""

    def digest(root):
        rows = []
        for folder, folders, files in os.walk(root):
            folders[:] = [name for name in folders if name not in ("__pycache__", ".pytest_cache", ".devtypes_cache")]
            for path in (os.path.join(folder, name) for name in (*folders, *files)):
                status = os.lstat(path)
                if os.path.islink(path):
                    rows.append((path, os.readlink(path)))
                elif os.path.isfile(path):
                    with open(path, "rb") as file:
                        rows.append((path, status.st_mode, status.st_mtime_ns, file.read()))
                else:
                    rows.append((path, status.st_mode))
        return hashlib.sha256(repr(sorted(rows)).encode()).hexdigest()

    return digest
