"""`devtypes annotate --from` writes what the saved results of a real run show."""

import subprocess
import sys

import pytest

from devtypes._cli.main import main

MODEL = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, act=torch.relu):
        super().__init__()
        self.weight, self.steps = nn.Parameter(torch.ones(2)), {"act": act}

    def forward(self, x, mask=None, name="act"):
        x = self.steps.get(name)(x)
        return (x if mask is None else x * mask), x.sum().cpu()
"""
TEST = """\
import torch
from model import Net


def test_net(device="cpu"):
    net, x = Net().to(device), torch.ones(2, device=device)
    assert net(x)[1] == net(x, x)[1]


if __name__ == "__main__":
    test_net("cuda")
"""
SIGNATURE = 'x: Tensor[Own], mask: Tensor[Own] | None = None, name="act") -> tuple[Tensor[Own], Tensor[CPU]]:'


@pytest.mark.parametrize(
    "command", ["devtypes run --save saved.json test_model.py", "pytest --devtypes-on cuda --devtypes-save saved.json"]
)
def test_a_saved_run_gives_the_tags_and_can_be_used_again(tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    for name, text in {"model.py": MODEL, "test_model.py": TEST, "pyproject.toml": ""}.items():
        (tmp_path / name).write_text(text)
    done = subprocess.run([sys.executable, "-m", *command.split()], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    for last_words in ("Changed 1 file", "Nothing was changed"):
        assert main(["annotate", "--checkers=none", "model.py", "--from", "saved.json"]) == 0
        assert last_words in capsys.readouterr().out
    assert SIGNATURE in (tmp_path / "model.py").read_text()


OBJECTS = """\
from typing import NamedTuple

import torch


class Batch(NamedTuple):
    data: torch.Tensor
    size: int


class Agent:
    net: torch.nn.Module
    history: torch.Tensor

    def __init__(self, like):
        self.device, self.history = like.device, torch.ones(2)
        self.net = torch.nn.Linear(2, 2).to(self.device)

    def collate(self, data):
        return Batch(data, 2)


class Matrix:
    def __init__(self, rows):
        self.parts = {"rows": [rows]}

    @property
    def device(self):
        return self.parts["rows"][0].device

    def dense(self, call):
        return call(self.parts["rows"])
"""
USES_OBJECTS = """\
import torch
from model import Agent, Matrix


def test_objects():
    agent, matrix = Agent(torch.ones(2)), Matrix(torch.ones(2))
    agent.collate(torch.ones(2))
    for _ in range(9):  # Only the first few of these are simulated, and the others must not count.
        matrix.dense(torch.stack)
"""


def test_a_run_gives_the_tags_of_fields_and_of_an_object_whose_device_is_a_property(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"model.py": OBJECTS, "test_model.py": USES_OBJECTS, "pyproject.toml": ""}.items():
        (tmp_path / name).write_text(text)
    options = ["--devtypes-on=cuda", "--devtypes-scenarios=moved", "--devtypes-save=saved.json"]
    subprocess.run([sys.executable, "-m", "pytest", *options], capture_output=True, check=False)
    assert main(["annotate", "--checkers=none", "model.py", "--from", "saved.json"]) == 0
    text = (tmp_path / "model.py").read_text()
    assert "class Batch(NamedTuple):\n    data: Tensor[Same]\n    size: int\n" in text
    assert "    net: Annotated[torch.nn.Module, Own]\n    history: torch.Tensor\n" in text
    assert "def dense(self, call) -> Tensor[Own]:" in text


@pytest.mark.parametrize(
    ("content", "problem"),
    [(None, "cannot read"), ("[]", "holds no results"), ('{"devtypes_results": 1, "parts": [{}]}', "holds no calls")],
)
def test_a_file_of_no_use_is_refused_before_anything_is_written(tmp_path, monkeypatch, capsys, content, problem):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(MODEL)
    if content is not None:
        (tmp_path / "saved.json").write_text(content)
    assert main(["annotate", "--checkers=none", "--from", "saved.json"]) == 2
    assert problem in capsys.readouterr().err
    assert (tmp_path / "model.py").read_text() == MODEL
