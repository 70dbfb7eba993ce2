"""Right modules, each of which fails on a GPU with some argument that its user would not pass."""

import numpy as np
import torch
from torch import nn


class TakesDevice(nn.Module):
    def __init__(self, width, device):
        super().__init__()
        self.shift = torch.zeros(width, device=device)

    def forward(self, x, where="cpu"):
        return x + self.shift + torch.ones(1, device=where)


class Inherits(TakesDevice):
    def __init__(self, **options):
        super().__init__(4, **options)


class HandsOn(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.shift = torch.zeros(4, **options)

    def forward(self, x):
        return x + self.shift


class Configured(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.device = config.get("device", "cpu")

    def forward(self, x):
        return x + torch.ones(1).to(self.device)


class ComparesItsDevice(nn.Module):
    def forward(self, x, device="cpu"):
        return x + (torch.ones(1).to(x.device) if device == "cuda" else torch.ones(1))


class Switch(nn.Module):
    def __init__(self, use_cuda=False):
        super().__init__()
        self.use_cuda = use_cuda

    def forward(self, x):
        return x + (torch.ones(1).cuda() if self.use_cuda else torch.ones(1))


class Rank(nn.Module):
    def forward(self, x, gpu_id=-1):
        return x + (torch.ones(1).cuda(gpu_id) if gpu_id >= 0 else torch.ones(1))


class TensorType(nn.Module):
    def forward(self, x, kind=torch.FloatTensor):
        return x + kind(1).fill_(1)


class Setter(nn.Module):
    def __init__(self):
        super().__init__()
        self.device = "cpu"

    def set_device(self, device):
        self.device = device

    def forward(self, x):
        return x + torch.ones(1, device=self.device)


class OwnCuda(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = torch.ones(1)

    def cuda(self, device=None):
        self.shift = self.shift.cuda(device)
        return self

    def forward(self, x):
        return x + self.shift


class Packs(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(5, 5)

    def forward(self, x, lengths):
        return self.rnn(nn.utils.rnn.pack_padded_sequence(x, lengths))[1]


class Masks(nn.Module):
    def forward(self, lengths):
        return torch.arange(4) < lengths[:, None]


class GivenTensor(nn.Module):
    def __init__(self, weight, mean=torch.zeros(4)):
        super().__init__()
        self.weight, self.mean = weight.clone(), mean

    def forward(self, x):
        return x * self.weight - self.mean


class GivenHostTensor(nn.Module):
    def __init__(self, counts: torch.Tensor):
        super().__init__()
        self.register_buffer("weight", torch.tensor(np.log1p(counts.numpy())))

    def forward(self, x):
        return x * self.weight


class TakesNumber(nn.Module):
    def forward(self, x, gain):
        return x * gain + (torch.ones(4) * gain).to(x.device)


class Preprocesses(nn.Module):
    def forward(self, image):
        return torch.from_numpy(np.asarray(image))


class Caches(nn.Module):
    table = None

    def forward(self, x):
        if Caches.table is None:
            Caches.table = torch.ones(4, device=x.device)
        return x + Caches.table


class NeedsGpu(nn.Module):
    def forward(self, x):
        assert x.is_cuda
        return x
