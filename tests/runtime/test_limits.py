"""What CUDA refuses although the CPU takes it, and the reverse."""

import os
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import devtypes


@pytest.fixture
def deterministic():
    yield torch.use_deterministic_algorithms
    torch.use_deterministic_algorithms(False)


def ones(*shape, **options):
    return torch.ones(shape, device="cuda", **options)


@pytest.mark.parametrize(
    ("operation", "text"),
    [
        (lambda x: x @ x, "\"addmm_cuda\" not implemented for 'Long'"),
        (lambda x: F.linear(x, x), "\"addmm_cuda\" not implemented for 'Long'"),
        (lambda x: x.clone().addmm_(x, x), "\"addmm_cuda\" not implemented for 'Long'"),
        (lambda x: torch.einsum("ij,jk", x, x), "\"baddbmm_cuda\" not implemented for 'Long'"),
        (lambda x: torch.histogram(x.float()).hist, "Could not run 'aten::histogram.bin_ct' with arguments from"),
    ],
)
def test_a_refusal_is_raised_or_recorded_with_the_cpus_values(operation, text):
    x = torch.arange(4).view(2, 2)
    expected = operation(x).tolist()
    with devtypes.simulate():
        assert operation(x).tolist() == expected
        with pytest.raises(NotImplementedError) as caught:
            operation(x.cuda())
    assert str(caught.value).startswith(text)
    with devtypes.simulate(keep_going=True) as run:
        assert operation(x.cuda()).tolist() == expected
    assert [(each.code, each.line) for each in run.findings] == [
        ("device-unsupported", operation.__code__.co_firstlineno)
    ]


def test_integers_that_reach_no_product_pass(gpus):
    x = ones(2, 2, dtype=torch.int64)
    assert torch.einsum("ij,ij->ij", x, x).tolist() == torch.linalg.matrix_power(x, 1).tolist() == x.tolist()
    assert (x[:0] @ x).shape == (0, 2)


def test_a_limit_holds_in_inference_mode_and_under_vmap(gpus):
    x = ones(2, 2, 2, dtype=torch.int32)
    with torch.inference_mode(), pytest.raises(NotImplementedError, match="for 'Int'"):
        x @ x
    with torch.autocast("cuda"):
        assert torch.func.vmap(torch.mm)(x.float(), x.float()).dtype is torch.float16


def test_kernels_that_only_cuda_has(gpus):
    volume = torch.arange(64.0, device="cuda").view(1, 1, 4, 4, 4).half().requires_grad_()
    pooled = F.avg_pool3d(volume, 2)
    pooled.sum().backward()
    assert (pooled.dtype, pooled.flatten()[0].item(), volume.grad.unique().tolist()) == (torch.float16, 10.5, [0.125])
    counts = torch.histc(torch.tensor([0, 1, 1], device="cuda"), bins=2, min=0, max=2)
    assert (counts.dtype, counts.tolist()) == (torch.int64, [1, 2])


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_half_precision_transforms_need_powers_of_two(gpus):
    spectrum = torch.fft.rfft(ones(3, 8).half())
    assert (spectrum.dtype, torch.fft.irfft(spectrum).tolist()) == (torch.complex32, [[1] * 8] * 3)
    assert torch.fft.rfft(ones(6).half(), n=8).shape == (5,)
    with pytest.raises(RuntimeError, match=r"powers of two .* signal size of\[3, 8\]"):
        torch.fft.rfft2(ones(3, 8).half())


def test_a_dtype_that_neither_has_gets_a_note(gpus):
    with pytest.raises(RuntimeError) as caught:
        torch.linalg.svd(ones(2, 2).half())
    assert "the CPU's kernel failed" in caught.value.__notes__[0]


@pytest.mark.parametrize("shape", [(3, 3), (2, 4, 3), (2, 3)])
def test_lu_without_pivoting(shape, gpus):
    matrix = torch.rand(shape, device="cuda") + torch.eye(*shape[-2:], device="cuda").flip(0) + 1
    permutation, lower, upper = torch.linalg.lu(matrix, pivot=False)
    torch.testing.assert_close(lower @ upper, matrix, atol=1e-2, rtol=1e-2)
    assert (permutation.numel(), lower.triu(1).any().item(), upper.tril(-1).any().item()) == (0, False, False)


def test_half_precision_products_add_up_in_float32(gpus):
    row = torch.full((1, 4096), 8.0, device="cuda", dtype=torch.float16)
    assert torch.mm(row, row.T, out_dtype=torch.float32).item() == 4096 * 64
    assert (row @ row.T).isinf().item()
    with torch.profiler.profile(record_shapes=True, activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        with torch.autocast("cuda"):
            assert F.linear(row.float(), row.float()).dtype is torch.float16
        row @ row.T
    products = [event.dtypes()[0] for event in profile.profiler.kineto_results.events() if event.name() == "aten::mm"]
    assert products == ["float", "float"]  # The CPU's own kernel for half precision is tens of times slower.


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_under_autocast_gives_the_same_gradients(reentrant, gpus):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 1)).cuda(), ones(2, 4, requires_grad=True)
    gradients = []
    for run in (model, lambda x: checkpoint(model, x, use_reentrant=reentrant)):
        model.zero_grad()
        with torch.autocast("cuda"):
            result = run(x)
        result.sum().backward()
        gradients.append(model[0].weight.grad.tolist())
    assert result.dtype is torch.float16 and gradients[0] == gradients[1]


def test_autocast_refuses_the_other_half_precision_where_it_promotes(gpus):
    with torch.autocast("cuda"), pytest.raises(RuntimeError, match="Unexpected floating ScalarType"):
        torch.dot(ones(2).bfloat16(), ones(2))


def test_deterministic_mode(gpus, deterministic, lines):
    x = ones(1, 2, 4, 4, requires_grad=True)
    F.adaptive_avg_pool2d(x, 3).sum().backward()
    deterministic(True)
    F.adaptive_avg_pool2d(x, 1).sum().backward()  # That is a mean.
    F.adaptive_avg_pool2d(x.cpu(), 3).sum().backward()
    pooled, forward = F.adaptive_avg_pool2d(x, 3), lines.here()
    with pytest.raises(RuntimeError, match="adaptive_avg_pool2d_backward_cuda does not have a determ") as caught:
        pooled.sum().backward()
    assert forward in lines.named(caught.value)
    labels = torch.zeros(1, 4, 4, dtype=torch.long, device="cuda")
    F.cross_entropy(x, labels, reduction="none")
    F.cross_entropy(x[0, 0], labels[0, 0])
    deterministic(True, warn_only=True)
    with pytest.warns(UserWarning, match="nll_loss2d_forward_out_cuda_template does not have"):
        F.cross_entropy(x, labels)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_cudnn_takes_no_backward_through_a_recurrent_layer_in_eval_mode(kind, gpus):
    layer, x = kind(2, 2), torch.ones(3, 1, 2)
    layer.eval()(x)[0].sum().backward()
    layer.cuda().train()(x.cuda())[0].sum().backward()
    with torch.backends.cudnn.flags(enabled=False):
        layer.eval()(x.cuda())[0].sum().backward()
    with pytest.raises(RuntimeError, match="cudnn RNN backward can only be called in training mode"):
        layer.eval()(x.cuda())[0].sum().backward()


def test_a_module_may_leave_and_come_back_before_backward(gpus):
    layer = nn.LayerNorm(2).cuda()
    loss = layer(ones(2, 2, requires_grad=True)).sum()
    layer.cpu()
    loss.register_hook(lambda gradient: layer.cuda() and None)
    loss.backward()
    assert layer.weight.grad.is_cuda


def child_may_use_a_gpu():
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if child == 0:
        try:
            torch.ones(1, device="cuda")
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("before", "is_usable"),
    [
        ("torch.manual_seed(0); torch.cuda.manual_seed(1); torch.cuda.device_count()", True),
        ("os.environ['PYTORCH_NVML_BASED_CUDA_CHECK'] = '1'; torch.cuda.is_available()", True),
        ("torch.cuda.is_available()", False),
        ("torch.cuda.current_device()", False),
    ],
)
def test_what_spoils_a_fork(before, is_usable, gpus, monkeypatch):
    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "0")
    exec(before)
    assert child_may_use_a_gpu() == is_usable
