import ast

import pytest
import torch

from devtypes._rules.fixes import proofs, registration

SHAPES = {"x": torch.ones(()), "n": (), "row": torch.ones(2), "torch": torch}


@pytest.mark.parametrize(
    "text",
    [
        "torch.arange(3)",
        "torch.zeros(2, *n)",
        "torch.zeros(*[n])",
        "torch.zeros(n)",
        "torch.randn(x.shape)",
        "torch.randn(x.size())",
        "torch.randn(row.shape[1:])",
        "torch.randn(row.shape[0] + 1)",
        "torch.rand(size=(len(row), *n))",
        "torch.full(n, 2.0)",
        "torch.full((2,), 2.0)",
        "torch.randint(0, 9, n)",
        "torch.randint(0, 9, (1,))",
        "torch.tensor(2.0)",
        "torch.tensor([2.0])",
        "torch.rand_like(x)",
    ],
)
def test_a_tensor_may_take_a_device_unless_it_can_be_0_dim(text):
    is_proven = proofs.may_take_device(ast.parse(text, mode="eval").body, None)
    assert is_proven == (eval(text, dict(SHAPES)).dim() > 0)


def test_no_key_that_a_module_dict_refuses_is_allowed():
    assert not [name for name in dir(torch.nn.ModuleDict()) if registration.is_module_key(name)]
    assert registration.is_module_key("encoder")
