"""A model that predicts the next value of a series."""

import torch
from torch import nn


class Forecaster(nn.Module):
    def __init__(self, length: int = 8) -> None:
        super().__init__()
        self.head = nn.Linear(length, 1)
        self.decay = torch.linspace(0.5, 1, length)

    def forward(self, series: torch.Tensor) -> torch.Tensor:
        trend = torch.arange(series.size(-1)) / series.size(-1)
        centred = series - series.mean(-1, keepdim=True)
        return self.head((centred + trend) * self.decay)
