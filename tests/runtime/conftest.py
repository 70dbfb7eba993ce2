import json
import re
import socket
import sys
import traceback
from importlib.metadata import version

import pytest

import devtypes


@pytest.fixture
def gpus():
    with devtypes.simulate(gpus=2):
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
