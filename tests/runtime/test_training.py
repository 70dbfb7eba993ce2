"""Autograd, optimizers, mixed precision and several GPUs in one process."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import devtypes

ONE = torch.device("cuda:1")
pytestmark = pytest.mark.filterwarnings("ignore")
needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(9, 4), nn.LSTM(4, 4, batch_first=True)
        self.block = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.run_block = lambda block, x: block(x)

    def forward(self, ids):
        return self.run_block(self.block, self.lstm(self.embed(ids))[0]).mean(1)


def train(device, optimizer=torch.optim.AdamW, run_block=None, **options):
    torch.manual_seed(0)
    model = Net().to(device)
    model.run_block = run_block or model.run_block
    optimizer = optimizer(model.parameters(), lr=0.01, **options)
    for _ in range(3):
        ids = torch.randint(9, (4, 3)).to(device)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(ids), ids[:, 0] % 4).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    assert {each.grad.device for each in model.parameters()} == {torch.device(device)}
    return nn.utils.parameters_to_vector(model.parameters()).tolist()


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [("AdamW", {}), ("AdamW", {"fused": True}), ("SGD", {"momentum": 0.9}), ("Adagrad", {}), ("RMSprop", {})],
)
def test_training_gives_the_weights_of_the_cpu(optimizer, options):
    expected = train("cpu", getattr(torch.optim, optimizer), **options)
    with devtypes.simulate(), devtypes.strict(transfers="raise"):
        assert train(ONE, getattr(torch.optim, optimizer), **options) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_replays_dropout(reentrant, gpus):
    replayed = train(ONE, run_block=lambda block, x: checkpoint(block, x, use_reentrant=reentrant))
    assert replayed == pytest.approx(train(ONE), abs=1e-6)


def test_gradients_cross_devices_with_their_tensors(gpus):
    x = torch.ones(2, requires_grad=True)
    y = x.to("cuda:0")
    z = y.to(ONE)
    seen = []
    for each in (x, y, z):
        each.register_hook(lambda gradient: seen.append(str(gradient.device)))
    y.retain_grad()
    (z * 2).sum().backward(retain_graph=True)
    assert seen == ["cuda:1", "cuda:0", "cpu"]
    assert (str(x.grad.device), str(y.grad.device)) == ("cpu", "cuda:0")
    assert [each.device for each in torch.autograd.grad(z.sum(), [x, y, z])] == [x.device, y.device, z.device]


def test_a_gradient_penalty(gpus):
    model, x = nn.Linear(2, 1).to(ONE), torch.ones(3, 2, device=ONE, requires_grad=True)
    out = model(x).tanh()
    [gradient] = torch.autograd.grad(out, x, torch.ones_like(out), create_graph=True)
    (gradient * x).sum().backward()
    assert model.weight.grad.device == ONE
    with pytest.raises(RuntimeError, match="invalid gradient at index 0 - expected device cuda:1 but got cpu"):
        torch.autograd.grad(model(x), x, torch.ones(3, 1))


def test_code_in_hooks_is_checked(gpus):
    x, mask = torch.ones(2, device=ONE, requires_grad=True), torch.ones(2)
    handle = x.register_hook(lambda gradient: gradient * mask)
    with pytest.raises(RuntimeError, match="same device"):
        x.sum().backward()
    handle.remove()
    x.register_hook(lambda gradient: gradient.cpu())
    with pytest.raises(RuntimeError, match="has changed the type of value"):
        x.sum().backward()


def test_module_and_node_hooks_raise_no_false_alarm(gpus):
    model, x, seen = nn.Linear(2, 2).to(ONE), torch.ones(1, 2, device=ONE, requires_grad=True), []
    model.register_full_backward_hook(lambda module, inputs, outputs: seen.extend([*inputs, *outputs]))
    model.weight.register_post_accumulate_grad_hook(lambda weight: seen.append(weight.grad))
    out = model(x).exp()
    out.grad_fn.register_hook(lambda inputs, outputs: (inputs[0] * x.detach(),))
    out.sum().backward()
    assert [each.device for each in seen] == [ONE] * 3


class Pair(torch.autograd.Function):
    @staticmethod
    def forward(x, target):
        return x * 2, x * 3

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.target = inputs[1]

    @staticmethod
    def backward(ctx, first, second):
        assert first.device == second.device == ONE
        assert torch.cuda.current_device() == 1
        return (first + second).to(ctx.target), None


pair = Pair.apply  # Bound before any simulation.


def test_a_custom_function(gpus):
    x = torch.ones(2, device=ONE, requires_grad=True)
    pair(x, ONE)[0].sum().backward()
    assert x.grad.device == ONE
    with pytest.raises(RuntimeError, match="Function PairBackward returned an invalid gradient at index 0"):
        pair(x, "cuda:0")[0].sum().backward()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_applies_to_the_gpu_only(dtype, gpus):
    x = torch.ones(2, 2)
    with torch.autocast("cuda", dtype=dtype):
        product = x.cuda() @ x.cuda()
        assert (product.dtype, product.softmax(0).dtype, (x @ x).dtype) == (dtype, torch.float32, torch.float32)
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            nn.functional.binary_cross_entropy(x.cuda(), x.cuda())
    with torch.autocast("cpu", dtype=dtype):
        assert ((x.cuda() @ x.cuda()).dtype, (x @ x).dtype) == (torch.float32, dtype)


def test_the_grad_scaler_skips_an_overflow(gpus):
    torch.manual_seed(0)
    model, scaler = Net().to(ONE), torch.amp.GradScaler("cuda", init_scale=2.0**40, backoff_factor=2.0**-36)
    optimizer, moved = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(2):
        before = model.embed.weight.clone()
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = model(torch.ones(2, 3, dtype=torch.long, device=ONE))[:, 0].sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        moved.append(not before.equal(model.embed.weight))
    assert (moved, scaler.get_scale()) == ([False, True], 16)


def test_offloading_profiling_and_a_chosen_attention_kernel(gpus):
    x = torch.ones(1, 1, 2, 2, device=ONE, requires_grad=True)
    with (
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile,
        torch.autograd.graph.save_on_cpu(pin_memory=True),
        sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION),
    ):
        nn.functional.scaled_dot_product_attention(x, x, x).sum().backward()
    assert x.grad.device == ONE
    assert "aten::sum" in {each.name for each in profile.events()}


class Probe(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.seen, self.offset = [], 0

    def forward(self, x):
        self.seen.append((x.get_device(), self.weight.get_device(), torch.cuda.current_device(), len(x)))
        return super().forward(x) + self.offset


def test_data_parallel_scatters_replicates_and_gathers(gpus):
    plain, x = Probe(), torch.randn(5, 2)
    parallel = nn.DataParallel(copy.deepcopy(plain).cuda())
    out = parallel(x)
    assert sorted(parallel.module.seen) == [(0, 0, 0, 3), (1, 1, 1, 2)]
    assert str(out.device) == "cuda:0"
    out.square().sum().backward()
    plain(x).square().sum().backward()
    torch.testing.assert_close(parallel.module.weight.grad, plain.weight.grad.cuda())


def test_data_parallel_finds_a_tensor_left_on_the_first_gpu(gpus, lines):
    model = Probe().cuda()
    model.offset, planted = torch.ones(2).cuda(), lines.here()
    with pytest.raises(RuntimeError, match="in replica 1 on device 1") as caught:
        nn.DataParallel(model)(torch.ones(4, 2))
    assert planted in lines.named(caught.value)


def test_a_pipeline_over_two_gpus(gpus):
    first, second = nn.Linear(2, 2).to(0), nn.Linear(2, 1).to(1)
    optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()])
    hidden = first(torch.ones(3, 2, device=0))
    with pytest.raises(RuntimeError, match="same device"):
        second(hidden)
    second(hidden.to(1)).sum().backward()
    optimizer.step()
    assert [optimizer.state[each.weight]["exp_avg"].get_device() for each in (first, second)] == [0, 1]


@pytest.mark.parametrize(
    ("operation", "dtype"),
    [
        (lambda half, full: torch.mv(half, full[0]), torch.float16),
        (lambda half, full: torch.linalg.multi_dot([half, full, half]), torch.float16),
        (lambda half, full: torch.dot(half[0], full[0]), torch.float32),
        (lambda half, full: torch.dot(half[0], half[0]), torch.float16),
        (lambda half, full: full.scatter_add(0, torch.zeros_like(full).long(), half), torch.float32),
    ],
)
def test_autocast_follows_cudas_lists(gpus, operation, dtype):
    full = torch.ones(4, 4, device=ONE)
    with torch.autocast("cuda"):
        result = operation(full @ full, full)
    assert (result.dtype, result.device) == (dtype, ONE)


def test_batched_gradients_are_with_their_inputs(gpus):
    x = torch.ones(3, device=ONE, requires_grad=True)
    assert torch.autograd.functional.jacobian(torch.sin, x, vectorize=True).device == ONE
    assert torch.autograd.functional.hessian(lambda x: x.pow(3).sum(), x, vectorize=True).device == ONE


@needs_torchscript
def test_a_script_module_is_loaded_onto_a_gpu(gpus, tmp_path):
    torch.jit.save(torch.jit.script(nn.Linear(3, 3)), tmp_path / "net.pt")
    assert torch.jit.load(tmp_path / "net.pt", map_location=ONE).weight.device == ONE


def test_a_legacy_sparse_tensor(gpus):
    indices, values = torch.zeros(2, 1, device=ONE).long(), torch.ones(1, device=ONE)
    assert torch.cuda.sparse.FloatTensor(indices, values, torch.Size([2, 2])).to_dense().device == ONE


def test_flex_attention_runs_forward_and_backward(gpus):
    from torch.nn.attention.flex_attention import flex_attention

    query = torch.randn(1, 1, 128, 16, device=ONE, requires_grad=True)
    with pytest.warns(UserWarning, match="flex_attention runs unchecked"):
        result = torch.compile(flex_attention)(query, query, query)
    result.sum().backward()
    assert result.device == query.grad.device == ONE


def test_a_pack_hook_sees_gpus_and_can_pin(gpus):
    seen = []

    def offload(tensor):
        seen.append(tensor.device)
        return torch.empty(tensor.shape, pin_memory=True).copy_(tensor)

    x = torch.zeros(3, device=ONE, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(offload, lambda saved: saved.to(ONE)):
        result = x.sin().exp()
    result.sum().backward()
    assert (seen, result.device, x.grad.tolist()) == ([ONE, ONE], ONE, [1, 1, 1])


def test_the_gradient_of_an_edge(gpus):
    x = torch.ones(3, device=ONE, requires_grad=True)
    y = x.sin()
    edges = [torch.autograd.graph.get_gradient_edge(each) for each in (x, y)]
    assert [each.device for each in torch.autograd.grad(y.sum(), edges)] == [ONE, ONE]


@needs_torchscript
def test_a_copy_of_a_script_module_stays_on_its_gpu(gpus):
    assert copy.deepcopy(torch.jit.script(nn.Linear(3, 3)).to(ONE)).weight.device == ONE


def test_housekeeping_changes_nothing(gpus):
    torch.compiler.reset()
    torch.cuda.memory._record_memory_history()
    torch.backends.cuda.cufft_plan_cache.clear()
    with torch.autograd.profiler.emit_nvtx():
        assert torch.ones(1, device=ONE).device == ONE
    with pytest.raises(RuntimeError, match="cannot run on simulated GPUs"):
        torch.Generator(ONE).get_offset()
