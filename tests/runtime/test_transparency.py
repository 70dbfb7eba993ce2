"""The watcher changes nothing that it need not: compiling, fast paths, pickles and checkpoints."""

import io
import pickle
import pickletools
import subprocess
import sys
from multiprocessing.pool import ThreadPool

import pytest
import torch
from torch import nn

import devtypes

pytestmark = pytest.mark.filterwarnings("ignore:.*nested tensors", "ignore:.*torch.jit")


@pytest.fixture
def graphs():
    """A backend that keeps the operations of each graph."""

    class Backend(list):
        __hash__ = object.__hash__

        def __call__(self, graph, inputs):
            self.append([node.name for node in graph.graph.nodes if node.op.startswith("call")])
            return graph.forward

    torch.compiler.reset()
    return Backend()


def wave(x):
    return x.sin() + 1


def test_cpu_code_reaches_the_backend(graphs, gpus):
    torch.ones(1).cuda()
    assert torch.compile(wave, backend=graphs, fullgraph=True)(torch.zeros(2)).tolist() == [1, 1]
    assert torch.compile(nn.Linear(2, 1), backend=graphs)(torch.zeros(2)).shape == (1,)
    assert graphs == [["sin", "add"], ["linear"]]
    with pytest.raises(torch._dynamo.exc.Unsupported):
        torch.compile(lambda x: print(x), backend="eager", fullgraph=True)(torch.zeros(2))


def test_gpu_code_reaches_a_backend_of_ones_own_and_says_that_it_is_unchecked(graphs, gpus):
    with pytest.warns(UserWarning, match="runs unchecked"):
        result = torch.compile(wave, backend=graphs)(torch.zeros(2, device="cuda:1"))
    assert (graphs, str(result.device)) == ([["sin", "add"]], "cuda:1")


def to_gpu(x):
    return x.cuda()


def test_code_that_finds_a_gpu_by_itself_is_checked(graphs, gpus):
    model, hidden = nn.Linear(2, 2).cuda(), {"offset": torch.ones(2).cuda()}
    for function in (model, lambda x: x + hidden["offset"], lambda x: x + to_gpu(x)):
        with pytest.raises(RuntimeError, match="same device"):
            torch.compile(function)(torch.ones(2))
    with pytest.warns(UserWarning, match="does not call its backend"):
        assert torch.compile(lambda x: x.cpu(), backend=graphs)(hidden["offset"]).is_cpu
    assert torch.compile(lambda x: to_gpu(x) + 1, backend=graphs)(torch.ones(2, requires_grad=True)).is_cuda
    assert graphs == []


def test_a_function_compiled_in_a_simulation_compiles_after_it(graphs):
    with devtypes.simulate():
        compiled = torch.compile(lambda x: torch.from_numpy(x.numpy()) + 1, backend=graphs, fullgraph=True)
    compiled(torch.zeros(2))
    assert len(graphs) == 1


def test_transformers_keep_their_fast_path():
    torch.manual_seed(0)
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()
    x, mask = torch.randn(1, 3, 4), torch.tensor([[False, False, True]])
    with torch.no_grad():
        expected = model(x, src_key_padding_mask=mask).tolist()
        with devtypes.simulate():
            assert model(x, src_key_padding_mask=mask).tolist() == expected
            result = model.cuda()(x.cuda(), src_key_padding_mask=mask.cuda())
            assert (result.is_cuda, result.tolist()) == (True, expected)
            with pytest.raises(RuntimeError, match="same device"):
                model(x)
            if hasattr(torch.jit, "script"):
                assert torch.jit.script(model.layers[0].cpu())(x).shape == x.shape


class Image(torch.Tensor):
    pass


def test_a_subclass_prints(gpus):
    assert repr(torch.ones(1).long().as_subclass(Image)) == "Image([1])"
    assert repr(torch.ones(1).cuda().as_subclass(Image)) == "Image([1.], device='cuda:0')"


def test_a_cpu_with_an_index_is_the_cpu(gpus):
    assert (torch.ones(2, device="cuda") * torch.full((), 2.0, device="cpu:1")).is_cuda


def test_pickles_name_nothing_of_devtypes():
    with devtypes.simulate():
        generators = [torch.Generator().manual_seed(1), torch.Generator("cuda").manual_seed(1)]
        kept = pickle.dumps([torch.from_numpy, torch.LongTensor, generators[0]])
        for data in (kept, pickle.dumps([generators[1], torch.cuda.get_rng_state()])):
            assert not [each for _, each, _ in pickletools.genops(data) if "devtypes" in str(each)]
    function, kind, generator = pickle.loads(kept)
    assert (function, kind, generator.initial_seed()) == (torch.from_numpy, torch.LongTensor, 1)


def test_a_gpus_random_state_is_short_and_still_resumes():
    file = io.BytesIO()
    with devtypes.simulate():
        torch.cuda.manual_seed(5)
        torch.rand(700, device="cuda")
        torch.save(torch.cuda.get_rng_state(), file)
        expected = torch.rand(3, device="cuda").tolist()
        for seed in range(300):  # More states than are remembered.
            torch.Generator("cuda").manual_seed(seed).get_state()
    with devtypes.simulate():
        state = torch.load(io.BytesIO(file.getvalue()))
        torch.cuda.set_rng_state(state)
        assert (state.shape, torch.rand(3, device="cuda").tolist()) == ((16,), expected)
        torch.cuda.set_rng_state(torch.tensor([9] + [0] * 15, dtype=torch.uint8))  # As a real GPU would save it.
        assert torch.cuda.initial_seed() == 9


def test_a_thread_pool_from_before_joins():
    with ThreadPool(1) as pool:
        with devtypes.simulate():
            x = torch.ones(1, device="cuda")
            assert pool.map(lambda each: each.is_cuda, [x]) == [pool.apply(lambda: x.is_cuda)] == [True]
        assert pool.apply(lambda: x.is_cpu)


@pytest.mark.slow
def test_a_thread_that_joined_may_end_as_python_shuts_down():
    program = """
import torch, devtypes
from multiprocessing.pool import ThreadPool
with ThreadPool(1) as pool, devtypes.simulate():
    x = torch.ones(2).cuda()
    assert pool.apply(lambda: (x + x).is_cuda)
"""
    # It is a race, which about one run in five would lose.
    assert [subprocess.run([sys.executable, "-c", program]).returncode for _ in range(20)] == [0] * 20


def make():
    return torch.zeros(2)


def test_one_line_called_from_two_places_has_two_origins(gpus, lines):
    for _ in range(2):
        first, first_line = make(), lines.here()
        second, second_line = make(), lines.here()
    for tensor, line in ((first, first_line), (second, second_line)):
        with pytest.raises(RuntimeError) as caught:
            tensor + torch.ones(2, device="cuda")
        assert lines.named(caught.value) & {first_line, second_line} == {line}
