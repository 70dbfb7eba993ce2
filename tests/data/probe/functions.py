"""Functions and methods that no `forward` calls. `# E: code` marks a line to report, and `# P: guess` a possible one."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import nn

TABLE = torch.ones(4)  # E: device-mismatch


def ramp(x: torch.Tensor, mode="flat", weights=None):
    if mode == "steep":
        if weights is not None:
            return x * weights * torch.arange(x.size(-1))  # E: device-mismatch
    if len(x) == 1:
        return x + torch.ones(x.shape)  # E: device-mismatch
    if not x.any():
        return x + torch.rand(x.shape)  # E: device-mismatch
    return _shifted(x, 3)


def _shifted(x, by):
    return x + torch.full(x.shape, by)  # E: device-mismatch


def _never_called(x: torch.Tensor):
    return x + torch.ones(x.shape)  # P: private-callee


def looked_up(x: torch.Tensor):
    return torch.mul(x, TABLE)


def grid(size, device):
    return torch.arange(size, device=device) * torch.ones(size)  # E: device-mismatch


def noise_like(x: torch.Tensor):
    return torch.randn(x.shape)  # E: device-result


def whitened(covariance: torch.Tensor):
    factor = torch.linalg.cholesky(covariance)
    return factor + torch.eye(covariance.size(-1))  # E: device-mismatch


def windows(x: torch.Tensor):
    for row in x:
        yield row * torch.hann_window(row.size(-1))  # E: device-mismatch


def descend(x: torch.Tensor, rounds=100_000):
    for _ in range(rounds):
        x = x * 0.5
    return x + torch.zeros(x.shape)  # E: device-mismatch


def generate(model, count):
    device = next(model.parameters()).device
    return model(torch.randn(count, 4)).to(device)  # E: device-mismatch


def unannotated(x):
    return x.abs() * torch.ones(x.size(-1))  # P: no-gpu-caller


def from_array(values, device):
    return torch.tensor(np.square(values)).to(device)  # P: input-is-array


def plot_rows(x: torch.Tensor):
    return x.to(x.device) + torch.ones(x.shape)  # P: plotting-name


def documented(points, order):
    """Return the points, shifted.

    >>> documented(torch.rand(5, 7), "by-rows:7")
    """
    width = int(order.partition(":")[2])
    return points.to(points.device).view(5, width) + torch.ones(width)  # E: device-mismatch


class Scaler:
    def __init__(self):
        self.mean = None

    def fit(self, x: torch.Tensor):
        self.mean = x.mean(0)
        return self

    def predict(self, x: torch.Tensor):
        return (x - self.mean) * torch.ones(self.mean.shape)  # E: device-mismatch


def rescaled(scaled, x: torch.Tensor):
    return scaled.widen(x) + torch.ones(1)  # E: device-mismatch


class Box:
    def __init__(self, corners: torch.Tensor):
        assert corners.shape == (2, 3)
        self.corners = corners

    def widen(self, x):
        return x.sum() + self.corners

    @property
    def centre(self):
        return torch.full((2,), 0.5) @ self.corners  # E: device-mismatch

    @classmethod
    def around(cls, point: torch.Tensor):
        return cls(point.mean() + torch.ones(2, 3).to(point.device) * torch.ones(3))  # E: device-mismatch


class Density(nn.Module, ABC):
    def sample(self, count: int):
        return self._draw(count) * torch.ones(count, 1)  # E: device-mismatch

    @abstractmethod
    def _draw(self, count): ...


class Normal(Density):
    def __init__(self):
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(2))

    def _draw(self, count):
        return self.mean + torch.randn(count, 2)  # E: device-mismatch


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("state", torch.zeros(4))

    def forward(self, x):
        return x + self.state

    def reset(self):
        self.state = torch.zeros(4)  # E: device-mismatch

    def save(self, path):
        torch.save(self.state_dict(), path)

    def restore(self, path):
        self.load_state_dict(torch.load(path))  # E: device-checkpoint


class Cached(nn.Module):
    def forward(self, x):
        if not hasattr(self, "ramp"):
            self.ramp = torch.arange(x.size(-1), device=x.device)  # E: device-unregistered
        return x * self.ramp


class Spread(nn.Module):
    def __init__(self, links):
        super().__init__()
        self.links = nn.Parameter(torch.from_numpy(links).float())
        self.out = nn.Linear(4, 4)

    def forward(self, x):
        return self.out(x @ torch.eye(x.size(-1)).double())  # E: device-mismatch


class Centred(nn.Module):
    def __init__(self, points: torch.Tensor):
        super().__init__()
        self.register_buffer("points", points - torch.ones(points.shape))  # E: device-mismatch

    def forward(self, x):
        return x - self.points


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clamp(0, 1)

    @staticmethod
    def backward(context, gradient):
        return gradient * torch.ones(gradient.shape)  # E: device-mismatch


class Momentum(torch.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {})

    def step(self):
        for weight in self.param_groups[0]["params"]:
            speed = self.state[weight].setdefault("speed", torch.zeros(weight.shape))  # E: device-mismatch
            weight.data -= speed.add(weight.grad)


def filled(x: torch.Tensor):
    if x.isnan().any():
        return torch.where(x.isnan(), torch.zeros(x.shape), x)  # E: device-mismatch
    return x


def mean_error(weight: torch.Tensor, loader):
    errors = [(x * weight).mean() for x, _ in loader]  # E: device-mismatch
    return torch.stack(errors).cpu()


def mean_error_of_any_data(weight: torch.Tensor, loader):
    return sum((x * weight).mean() for x, _ in loader) + torch.zeros(())  # P: loaded-data


def mean_error_of_moved_batches(weight: torch.Tensor, loader):
    return sum((x.to(weight.device) * weight).mean() for x, _ in loader).cpu()
