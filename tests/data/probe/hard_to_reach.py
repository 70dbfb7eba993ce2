"""Bugs that plain arguments do not lead to. "E" marks a finding that is seen, and "P" the guess that doubts one."""

import no_such_package.models
import torch
from no_such_package import Base, tokenize
from torch import nn

try:
    import no_such_package as optional
except ImportError:
    optional = None


def tokenized(text):
    return torch.tensor(tokenize(text))


class Foreign(Base, nn.Module):
    def forward(self, x):
        return x


def without_the_package(x: torch.Tensor):
    assert optional is None
    assert not isinstance(x, no_such_package.models.Image)
    return x + torch.ones(4)  # E: device-mismatch


def normalized(x, mean=None, std=None):
    if mean is not None and std is not None:
        return (x - mean) / std + torch.ones(4)  # E: device-mismatch
    return x


def by_table(x: torch.Tensor, options):
    if not {"low", "high"}.issubset(options.keys()):
        raise ValueError("a bound is missing")
    return x + torch.ones(4)  # E: device-mismatch


def stepped(model: nn.Module, x, update):
    update.zero_grad()
    for group in update.param_groups:
        for weight in group["params"]:
            weight.data += torch.ones(weight.shape)  # E: device-mismatch
    update.step()


def first_sample(source):
    return source.dataset[0][0] + torch.ones(source.batch_size * 2)  # E: device-mismatch


def on_index(x, gpu=None):
    if gpu is not None:
        x = x.cuda(gpu)
    return x + torch.ones(4, device=x.device)


def ramp(count):
    return torch.arange(count) + torch.from_numpy(torch.ones(count, device="cpu").numpy())  # P: no-default-device


class Grid:
    def __init__(self, axes):
        self.fixed = [value for value in axes.values() if isinstance(value, int)]

    def shifted(self, x: torch.Tensor):
        if self.fixed:
            return x + torch.tensor(self.fixed)  # E: device-mismatch
        return x


class Windows:
    def __new__(cls, data: torch.Tensor, length):
        return super().__new__(cls)

    def __init__(self, **given):
        self.given = given

    def padded(self):
        return self.given["data"] + torch.zeros(self.given["length"])  # E: device-mismatch


class Fitted:
    def fit(self, x):
        self.center = tokenize(x)

    def predict(self, x):
        return x - self.center + torch.ones(4)  # P: made-up-state


class Unit(nn.Module):
    widening = 2

    def forward(self, x):
        return x


class Stack(nn.Module):
    def __init__(self, part):
        super().__init__()
        self.first, self.width = part(), part.widening
        assert isinstance(self.first, Unit)

    def forward(self, x):
        return self.first(x) + torch.ones(4)  # E: device-mismatch


FIRST, SECOND = no_such_package.models.load_data()
