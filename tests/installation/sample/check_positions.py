import torch
from positions import Positions


def test_positions():
    assert Positions()(torch.zeros(2)).tolist() == [0, 1]
