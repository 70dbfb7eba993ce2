import torch


def shift(x: torch.Tensor):
    a = x + torch.ones(1)  # devtypes: ignore
    b = x + torch.ones(2)  # devtypes: ignore[device-sync, device-mismatch]
    c = x + torch.ones(3)  # type: ignore
    d = x + torch.ones(4)  # type: ignore[device-mismatch]
    return a, b, c, d
