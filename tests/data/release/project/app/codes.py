import numpy as np
import torch
from torch import nn

from devtypes import Device, Tensor

TOTAL = torch.zeros(2, device="cuda") + torch.ones(2)


def add_positions(x: torch.Tensor):
    return x + torch.arange(x.size(-1))


def twice(x: torch.Tensor, y: torch.Tensor):
    x = x + torch.ones(3)
    y = y + torch.ones(3)
    return x, y


def wrapped(größe: torch.Tensor):
    return größe + torch.tensor(
        [1.000001, 2.000001, 3.000001, 4.000001, 5.000001, 6.000001, 7.000001, 8.000001, 9.000001, 10.000001]
        + [11.000001, 12.000001, 13.000001, 14.000001, 15.000001, 16.000001, 17.000001, 18.000001, len("größe")]
    )


def add_noise(x):
    return x + torch.randn(x.shape).cuda()


class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = torch.ones(4)

    def forward(self, x):
        return (x + self.offset) / x.abs().max().item()


def causal_mask(size, device):
    mask = torch.ones(size, size).tril()
    mask.to(device)
    return mask


def predict(model, batch, device):
    scores = model(batch).to(device)
    return scores.detach().numpy()


def shifted():
    return torch.zeros(3) + np.ones(3)


def double(x: Tensor[Device["cuda0"], ...]):
    return 2 * x
