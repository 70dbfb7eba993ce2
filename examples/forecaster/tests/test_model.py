import torch
from forecaster.model import Forecaster


def test_it_gives_one_value_for_each_series():
    assert Forecaster()(torch.rand(3, 8)).shape == (3, 1)
