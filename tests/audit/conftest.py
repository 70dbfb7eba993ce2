"""A small library with tests, and a way to audit it."""

import json

import pytest

LAYERS = """
import torch
from torch import nn


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        mask = torch.zeros(x.shape[0], 1)
        return self.linear(x) + mask


def add_noise(x: torch.Tensor):
    return x + torch.randn(x.shape)


def refuse(x: torch.Tensor, key):
    if hash(key) == 12345:
        return x + torch.eye(3)
    raise ValueError("<script>alert(1)</script>")
"""
TESTS = """
import torch

from shop.layers import Encoder


def test_encoder():
    assert Encoder()(torch.ones(2, 4)).shape == (2, 4)
"""


@pytest.fixture
def library(workspace):
    workspace.write("pyproject.toml", "[build-system]\n")
    workspace.write("shop/__init__.py", "")
    workspace.write("shop/layers.py", LAYERS)
    workspace.write("tests/test_layers.py", TESTS)
    return workspace


@pytest.fixture
def devtypes(workspace):
    """Runs a command with `--format json`, and gives its process with the findings as `rows`."""

    def run(command, *arguments):
        done = workspace.run("devtypes", command, "--format", "json", *arguments, timeout=1800)
        assert "Traceback" not in done.stderr, done.stderr
        done.rows = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        done.places = [(row["file"], row["line"], row["confidence"], *row["engines"]) for row in done.rows]
        return done

    return run
