"""Fixtures for tests that drive the real programs."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

# Each would change what a program prints, or where it keeps its cache.
_OUTSIDE_SETTINGS = (
    "FORCE_COLOR",
    "NO_COLOR",
    "GITHUB_WORKSPACE",
    "CI_PROJECT_DIR",
    "MYPY_CACHE_DIR",
    "MYPYPATH",
    "MYPY_NUM_WORKERS",
)


def pytest_configure():
    """Undo the ignoring of signals by `&` and nohup, which the programs that tests interrupt would inherit."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in ("SIGQUIT", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(signal.Signals[name]) is signal.SIG_IGN:
            signal.signal(signal.Signals[name], lambda *_: None)  # Unlike SIG_IGN, a handler is not inherited.


class Workspace:
    """A project in a directory of its own, and the programs of the environment that runs the tests."""

    def __init__(self, root):
        self.root = root
        self.environment = {name: value for name, value in os.environ.items() if name not in _OUTSIDE_SETTINGS}
        self.environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return path

    def write_faulty(self, name="net.py", comment=""):
        """A file with one device-mismatch, on line 5, which --fix can repair."""
        return self.write(
            name, f"import torch\n\n\ndef shift(x: torch.Tensor):\n    return x + torch.ones(3){comment}\n"
        )

    def write_notebook(self, name, *cells, **top_level):
        """Each cell is its code, or else its whole JSON object."""
        cells = [
            {"cell_type": "code", "metadata": {}, "outputs": [], "source": cell.splitlines(keepends=True)}
            if isinstance(cell, str)
            else cell
            for cell in cells
        ]
        return self.write(name, json.dumps({"cells": cells, "nbformat": 4, **top_level}, indent=1).encode())

    def run(self, *command, **options):
        defaults = {"cwd": self.root, "env": self.environment, "capture_output": True, "text": True, "timeout": 300}
        return subprocess.run(command, **defaults | options)

    def check(self, *arguments, **options):
        done = self.run("devtypes", "check", *arguments, **options)
        assert "Traceback" not in str(done.stderr), done.stderr
        return done

    def findings(self, *arguments, **options):
        """The file, line and code of each finding of `devtypes check`."""
        done = self.check("--format", "json", *arguments, **options)
        rows = [json.loads(line) for line in done.stdout.splitlines()]
        assert done.returncode == bool(rows), done.stderr
        return [(row["file"], row["line"], row["code"]) for row in rows]


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)
