"""Each `# E: code` marks a line to report. The modules' arguments take some finding."""

import random
from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 6, 5), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.MaxPool2d(2))
        self.head = nn.Linear(400, 10)
        self.prior = torch.zeros(10)  # E: device-unregistered

    def forward(self, x):
        return self.head(self.features(x).flatten(1)) + self.prior


class Language(nn.Module):
    def __init__(self, config):
        super().__init__()
        assert config.width % 12 == 0
        self.embedding = nn.Embedding(config.vocabulary, config.width)
        self.rnn = nn.GRU(config.width, config.width, batch_first=True)

    def forward(self, x):
        state = torch.zeros(1, len(x), self.rnn.hidden_size)  # E: device-mismatch
        return self.rnn(self.embedding(x), state)


@dataclass
class Shape:
    depth: int
    kind: Literal["wide", "deep"]


class Stack(nn.Module):
    def __init__(self, shape: Shape):
        super().__init__()
        self.layers = [nn.Linear(7, 7) for _ in range({"wide": shape.depth}[shape.kind])]  # E: device-unregistered

    def forward(self, x):
        return self.layers[0](x)


class Coded(nn.Module):
    def __init__(self, code):
        super().__init__()
        self.layer = nn.Linear(int(code[3:]), 2)

    def forward(self, x):
        return self.layer(x.cuda())  # E: device-hardcoded


def build():
    return Coded("abc9")


class Documented(nn.Module):
    def forward(self, points):
        """points: [batch, 17, 13]"""
        if points.numel() != len(points) * 221:
            raise NotImplementedError
        return points * torch.rand(13)  # E: device-mismatch


class SecondCall(nn.Module):
    last = None

    def forward(self, x):
        result = x if self.last is None else x - self.last
        self.last = x.detach().cpu()  # E: device-mismatch
        return result


class Evaluation(nn.Module):
    def forward(self, x):
        return x if self.training else (x * 2).detach().numpy()  # E: device-host-only


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * torch.full(gradient.shape, 2.0)  # E: device-mismatch


class Backward(nn.Module):
    def forward(self, x):
        return Scale.apply(x)


class Flagged(nn.Module):
    def __init__(self, causal=False):
        super().__init__()
        self.causal = causal

    def forward(self, x):
        if self.causal:
            x = x * torch.ones(x.shape[-2:]).tril()  # E: device-mismatch
        return x


class Sometimes(nn.Module):
    def forward(self, x):
        if self.training and random.random() < 0.3:
            return x + torch.randn(x.shape)  # E: device-mismatch
        return x


class IgnoresItsDevice(nn.Module):
    def __init__(self, device="cpu"):
        super().__init__()
        self.device = device

    def forward(self, x):
        return x + torch.ones(1, device=self.device) + torch.ones(1)  # E: device-mismatch


class Centres(nn.Module):
    def forward(self, x, labels):
        return x[labels[:, None] == torch.arange(4)]  # E: device-mismatch


class Large(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(512, 512, 3)
        self.rest = [nn.Conv2d(512, 512, 1)]  # E: device-unregistered

    def forward(self, x):
        return self.rest[0](self.first(x))
