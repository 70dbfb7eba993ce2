"""Classes with a `__torch_function__` of their own, and tensors that wrap another."""

import pytest
import torch
from torch.nn.attention.bias import causal_lower_right

ONE = torch.device("cuda:1")
pytestmark = pytest.mark.usefixtures("gpus")


class Box:
    def __init__(self, tensor):
        self.tensor = tensor

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return func(args[0].tensor) + torch.ones(3, device=args[0].tensor.device)


class Shifting(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is torch.neg:
            return args[0].as_subclass(torch.Tensor) + torch.ones(3)
        return super().__torch_function__(func, types, args, kwargs)


class PastEveryMode(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return func(*args, **(kwargs or {}))


def test_an_override_sees_the_simulated_device():
    result = torch.abs(Box(-torch.ones(3, device=ONE)))
    assert (result.device, result.tolist()) == (ONE, [2, 2, 2])


def test_a_fault_inside_an_override_is_found():
    x = torch.ones(3, device=ONE).as_subclass(Shifting)
    assert (type(x * 2), (x * 2).device) == (Shifting, ONE)
    with pytest.raises(RuntimeError, match="same device"):
        torch.neg(x)
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(3)


def test_an_override_that_switches_modes_off_loses_no_device():
    x = torch.ones(3).as_subclass(PastEveryMode).to(ONE).as_subclass(PastEveryMode)
    assert (x.device, (x * 2).device, torch.ones_like(x, device=0).device.index) == (ONE, ONE, 0)


def test_an_attention_bias_has_no_device():
    query, key = torch.randn(1, 2, 4, 8, device=ONE), torch.randn(1, 2, 8, 8, device=ONE)
    assert torch.nn.functional.scaled_dot_product_attention(query, key, key, causal_lower_right(4, 8)).device == ONE


def test_a_wrapper_and_its_parts_move_together():
    from torch.testing._internal.two_tensor import TwoTensor

    pair = TwoTensor(torch.ones(3), torch.ones(3))
    moved = torch.nn.Parameter(pair.to(ONE)).detach() + torch.ones(3, device=ONE)
    assert (moved.device, moved.a.device, moved.b.device, pair.b.device.type) == (ONE, ONE, ONE, "cpu")


@pytest.mark.filterwarnings("ignore")
def test_a_masked_tensor():
    masked = torch.masked.masked_tensor(torch.ones(3, device=ONE), torch.ones(3, device=ONE).bool())
    assert (masked + masked).get_data().device == ONE


def test_a_jagged_tensor_trains():
    rows = torch.nested.nested_tensor([torch.ones(2, 4), torch.ones(3, 4)], layout=torch.jagged).to(ONE)
    layer = torch.nn.Linear(4, 4).to(ONE)
    layer(rows).values().sum().backward()
    assert layer.weight.grad.device == (rows.offsets() + torch.ones(3, device=ONE)).device == ONE
