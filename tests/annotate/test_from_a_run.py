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
        assert main(["annotate", "model.py", "--from", "saved.json"]) == 0
        assert last_words in capsys.readouterr().out
    assert SIGNATURE in (tmp_path / "model.py").read_text()


@pytest.mark.parametrize(
    ("content", "problem"),
    [(None, "cannot read"), ("[]", "holds no results"), ('{"devtypes_results": 1, "parts": [{}]}', "holds no calls")],
)
def test_a_file_of_no_use_is_refused_before_anything_is_written(tmp_path, monkeypatch, capsys, content, problem):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(MODEL)
    if content is not None:
        (tmp_path / "saved.json").write_text(content)
    assert main(["annotate", "--from", "saved.json"]) == 2
    assert problem in capsys.readouterr().err
    assert (tmp_path / "model.py").read_text() == MODEL
