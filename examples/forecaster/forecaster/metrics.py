"""Scores for predictions. No test calls them."""

import numpy as np
import torch


def median_error(predicted: torch.Tensor, actual: torch.Tensor) -> float:
    errors = (predicted - actual).abs().detach()
    return float(np.median(errors.numpy()))


def hit_rate(predicted: torch.Tensor, actual: torch.Tensor) -> torch.Tensor:
    tolerance = torch.full_like(actual, 0.1)
    return ((predicted - actual).abs() < tolerance).float().mean()
