import pytest
import torch

import devtypes


def test_each_device(device):
    assert torch.ones(1, device=device).device == device


@pytest.mark.devtypes(transfers="allow", syncs="raise", frameworks="log")
def test_marker():
    with pytest.raises(devtypes.StrictError):
        torch.ones(1, device="cuda").item()
