import inspect
import json
import os
import re
import socket
import sys
import traceback
from importlib.metadata import version

import pytest

import devtypes


@pytest.fixture
def gpus(request):
    """Two simulated GPUs, unless `scripts/test --gpu` asks for others, as with "real:1"."""
    kind, count = os.environ.get("DEVTYPES_TEST_GPUS", "simulated:2").split(":")
    if count == "1":
        parameters = getattr(getattr(request.node, "callspec", None), "params", {})
        body = inspect.getsource(request.function).partition("def test_")[2]
        source = body + "".join(inspect.getsource(x) if callable(x) else repr(x) for x in parameters.values())
        if re.search(r"cuda:1|(cuda|to)\(1\)|device=1|\bh\b", source):
            pytest.skip("it needs two GPUs")
    # Tests of origins expect every operation to be watched.
    with devtypes.simulate(gpus=int(count)) if kind == "simulated" else devtypes.strict("allow", "allow", "allow"):
        yield


@pytest.fixture
def tables_torch():
    """Each version of torch gives MPS more kernels, and the tables and their exceptions are those of one."""
    from devtypes._runtime.device.kinds import TABLES

    made_from = json.loads((TABLES / "mps.json").read_text())["torch"]
    if not version("torch").startswith(f"{made_from}."):
        pytest.skip(f"the tables are those of torch {made_from}")


class Lines:
    """Finds the lines of the calling test's file that an error names."""

    @staticmethod
    def here():
        return sys._getframe(1).f_lineno

    @staticmethod
    def text(error):
        return "".join(traceback.format_exception_only(error))

    @classmethod
    def named(cls, error, file=None):
        name = file or sys._getframe(1).f_code.co_filename.rpartition("/")[2]
        return {int(number) for number in re.findall(rf"{re.escape(name)}:(\d+)", cls.text(error))}


@pytest.fixture
def lines():
    return Lines


@pytest.fixture
def loopback(workspace):
    """Points the workspace's distributed programs at a free port of 127.0.0.1, which it returns."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    workspace.environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "OMP_NUM_THREADS": "1"}
    return port


@pytest.fixture
def torchrun(loopback):
    """The words after `devtypes run` that start two ranks."""
    return [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        loopback,
    ]
