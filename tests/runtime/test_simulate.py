"""Entering and leaving a simulation, and the `torch.cuda` that it offers."""

import asyncio
import concurrent.futures
import copy
import io
import os
import pickle
import queue
import sys
import threading
import warnings

import pytest
import torch
from torch import nn
from torch.cuda import Event, Stream, current_device, device_count, is_available
from torch.utils.data import DataLoader, TensorDataset

import devtypes
from devtypes._runtime.base import internals
from devtypes._runtime.events import policy

ONE = torch.device("cuda:1")


def snapshot():
    owners = [torch, torch._C, torch.cuda, torch.Tensor, torch.UntypedStorage, torch.autograd, torch.version]
    owners += [torch.cuda.Stream, torch.serialization, threading.Thread, torch.distributed.ProcessGroup]
    values = {(str(owner), name): id(value) for owner in owners for name, value in vars(owner).items()}
    modes = torch.overrides._get_current_function_mode_stack()
    return values, modes, dict(os.environ), list(sys.meta_path), torch.cuda.is_available(), torch.get_default_device()


def test_leaving_restores_everything_after_an_exception_too():
    with devtypes.simulate():
        pass  # The first entry imports submodules, which torch keeps as attributes.
    before = snapshot()
    with pytest.raises(ZeroDivisionError), devtypes.simulate(), devtypes.strict(syncs="log"):
        torch.set_default_device("cuda:1")
        torch.cuda.set_sync_debug_mode("warn")
        survivor = torch.ones(2)
        assert survivor.device == ONE
        raise ZeroDivisionError
    assert snapshot() == before
    assert not policy.current.careful
    assert (survivor + torch.ones(2)).numpy().tolist() == [2, 2]
    with devtypes.simulate():
        assert survivor.device.type == "cpu"


def test_nesting(gpus):
    x = torch.ones(1, device=ONE)
    with devtypes.simulate(gpus=2):
        assert x.device == ONE
    assert x.device == ONE
    with pytest.raises(devtypes.DevtypesError, match="3 GPUs inside a simulation of 2"), devtypes.simulate(gpus=3):
        pass
    assert torch.cuda.device_count() == 2


def test_it_decorates_functions_generators_and_coroutines():
    @devtypes.simulate(gpus=3)
    def plain():
        return device_count()

    @devtypes.simulate(gpus=4)
    def generator():
        yield device_count()

    @devtypes.simulate(gpus=5)
    async def coroutine():
        return device_count()

    assert (plain(), plain(), list(generator()), asyncio.run(coroutine())) == (3, 3, [4], 5)


@pytest.mark.parametrize("count", [-1, 1.5, "2", True, None, 1000, len])
def test_a_bad_count_is_refused(count):
    with pytest.raises(devtypes.DevtypesError, match=r"whole number|parentheses"):
        devtypes.simulate(count)


def test_no_gpus():
    with devtypes.simulate(gpus=0):
        assert not is_available()
        with pytest.raises(RuntimeError, match="No CUDA GPUs are available"):
            torch.ones(1).cuda()


def test_names_imported_before_entering(gpus):
    assert (is_available(), device_count(), current_device()) == (True, 2, 0)
    assert isinstance(Stream(), torch.cuda.Stream)
    assert isinstance(Event(), torch.cuda.Event)


def test_devices_and_properties(gpus):
    assert torch.accelerator.current_accelerator().type == "cuda"
    assert torch.accelerator.device_count() == 2
    torch.accelerator.set_device_index(1)
    assert torch.ones(1).cuda().get_device() == torch.cuda.current_device() == 1
    assert torch.device(1) == ONE
    assert "Simulated" in torch.cuda.get_device_name()
    assert torch.cuda.get_device_capability(ONE) == (8, 0)
    assert torch.cuda.is_bf16_supported()
    with torch.cuda.nvtx.range("step"):
        torch.cuda.empty_cache()


def test_streams_and_events(gpus):
    side, start, end = torch.cuda.Stream(device=1), Event(enable_timing=True), Event(enable_timing=True)
    start.record()
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == torch.accelerator.current_stream() == side
        torch.ones(1, device="cuda").record_stream(side)
        assert torch.cuda.current_device() == 1
    assert torch.cuda.current_device() == 0
    assert torch.cuda.current_stream(1) == torch.cuda.default_stream(1) != side
    with torch.Stream(device="cuda:1") as generic:
        assert isinstance(generic, torch.Stream)
        assert torch.cuda.current_stream() == generic
    end.record()
    assert start.elapsed_time(end) > 0


def test_memory_follows_the_tensors(gpus):
    kept = torch.empty(1024, device=ONE)
    assert (torch.cuda.memory_allocated(1), torch.cuda.memory_allocated(0)) == (4096, 0)
    kept.add(1).sum()
    assert torch.cuda.memory_allocated(1) == 4096
    assert torch.cuda.max_memory_allocated(1) >= 8192
    free, total = torch.cuda.mem_get_info(1)
    assert total - free == 4096
    assert "Allocated memory" in torch.cuda.memory_summary(1)


def test_a_seeded_program_draws_what_it_draws_on_the_cpu(gpus):
    def draw(device):
        torch.manual_seed(3)
        return torch.rand(2).tolist(), nn.functional.dropout(torch.ones(9, device=device)).tolist()

    assert draw("cpu") == draw(ONE)


def test_a_gpu_seeded_by_itself_has_its_own_stream(gpus):
    host = torch.get_rng_state()
    torch.cuda.manual_seed_all(11)
    state = torch.cuda.get_rng_state(1)
    first, second = torch.rand(3, device=0).tolist(), torch.rand(3, device=1).tolist()
    assert first == second != torch.rand(3, device=1).tolist()
    torch.cuda.set_rng_state(state, 1)
    assert torch.ones(3, device=1).uniform_().tolist() == first
    assert torch.get_rng_state().equal(host)
    assert torch.cuda.initial_seed() == 11


def test_generators(gpus):
    generator = torch.Generator(device=ONE).manual_seed(5)
    twin = pickle.loads(pickle.dumps(generator))
    assert isinstance(torch.default_generator, torch.Generator)
    assert generator.device == twin.device == ONE
    assert torch.rand(2, device=ONE, generator=generator).equal(torch.rand(2, device=ONE, generator=twin))


def test_legacy_types(gpus):
    x = torch.cuda.LongTensor([1, 2])
    assert isinstance(x, torch.cuda.LongTensor) and not isinstance(x, torch.LongTensor)
    assert isinstance(x.cpu(), torch.LongTensor)
    kept = torch.FloatTensor
    with warnings.catch_warnings(action="ignore"):
        torch.set_default_tensor_type(torch.cuda.FloatTensor)
    assert torch.ones(1).is_cuda and torch.Tensor([1]).is_cuda and not kept([1]).is_cuda


def test_a_legacy_type_kept_from_a_simulation_works_after_it():
    with devtypes.simulate():
        kept = torch.LongTensor
    assert kept == torch.LongTensor
    assert torch.ones(1).type(kept).dtype == kept([1]).dtype == torch.int64


def test_text(gpus):
    x = torch.ones(2, device=ONE)
    assert repr(x) == f"{x}" == "tensor([1., 1.], device='cuda:1')"
    assert "device='cuda:1', grad_fn=<ToCopyBackward0>" in str(torch.ones(1, requires_grad=True).to(ONE))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, copy.copy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_keep_their_devices(duplicate, gpus):
    model = nn.BatchNorm1d(2).to(ONE)
    model.plain = torch.ones(1)
    twin = duplicate(model)
    assert (twin.weight.device, twin.running_mean.device, twin.plain.device.type) == (ONE, ONE, "cpu")
    assert duplicate(model.running_mean).device == ONE


def test_a_checkpoint_records_cuda_and_keeps_views_shared():
    file = io.BytesIO()
    with devtypes.simulate():
        base = torch.arange(4.0, device=ONE)
        torch.save([base, base[2:]], file)
        whole, part = torch.load(io.BytesIO(file.getvalue()))
        part.zero_()
        assert (whole.device, whole.tolist()) == (ONE, [0, 1, 0, 0])
    with devtypes.simulate(gpus=1), pytest.raises(RuntimeError, match="deserialize object on CUDA device 1"):
        torch.load(io.BytesIO(file.getvalue()))
    assert torch.load(io.BytesIO(file.getvalue()), map_location="cpu")[0].tolist() == [0, 1, 2, 3]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_pins_its_batches(workers, gpus):
    torch.ones(1, device=ONE)
    loader = DataLoader(TensorDataset(torch.arange(4)), batch_size=2, pin_memory=True, num_workers=workers)
    batches = [batch for [batch] in loader]
    assert [(each.is_pinned(), each.is_cuda) for each in batches] == [(True, False)] * 2
    assert batches[1].to(ONE, non_blocking=True).tolist() == [2, 3]


@pytest.mark.filterwarnings("ignore")
def test_a_forked_worker_cannot_use_the_gpu(gpus):
    dataset = TensorDataset(torch.arange(4, device=ONE))
    with pytest.raises(RuntimeError, match="Cannot re-initialize CUDA in forked subprocess"):
        list(DataLoader(dataset, num_workers=1, multiprocessing_context="fork"))


def work():
    return (torch.ones(1, device="cuda") + 1).device


def test_a_new_thread_is_simulated_and_has_its_own_current_gpu(gpus):
    torch.cuda.set_device(1)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert str(pool.submit(work).result()) == "cuda:0"


def test_threads_started_earlier_join_when_they_get_work():
    jobs, results = queue.Queue(), queue.Queue()
    thread = threading.Thread(target=lambda: results.put(jobs.get()()))
    thread.start()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        while not jobs.not_empty._waiters:
            thread.join(0.001)
        with devtypes.simulate():
            jobs.put(work)
            assert str(pool.submit(work).result()) == str(results.get(timeout=30)) == "cuda:0"
        assert pool.submit(lambda: torch.ones(1).device.type).result() == "cpu"


def test_a_thread_out_of_reach_is_told_so():
    jobs, errors = queue.SimpleQueue(), []

    def serve():
        with pytest.raises(Exception) as caught:
            jobs.get()()
        errors.append(caught.value)

    thread = threading.Thread(target=serve)
    thread.start()
    with devtypes.simulate():
        jobs.put(work)
        thread.join()
    assert "out of the simulation's sight" in str(errors[0])


def test_cuda_graphs_are_refused(gpus):
    with pytest.raises(devtypes.DevtypesError, match="a CUDA graph cannot run on simulated GPUs"):
        torch.cuda.CUDAGraph()


def test_triton_kernels_are_refused(gpus):
    triton = pytest.importorskip("triton", reason="it comes with the CUDA build of torch")

    @triton.jit
    def kernel(pointer):
        pass

    with pytest.raises(devtypes.DevtypesError, match="a Triton kernel cannot run on simulated GPUs"):
        kernel[(1,)](torch.ones(1, device=ONE))


def doubled(x):
    return 2 * x


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_runs_unchecked_and_that_is_said_once(gpus):
    x = torch.ones(2, device=ONE)
    function, module = torch.jit.script(doubled), torch.jit.script(nn.Linear(2, 2)).to(ONE)
    with pytest.warns(UserWarning, match="TorchScript runs unchecked") as said:
        assert function(x).device == module(x).device == ONE
    assert len(said) == 1


def test_compiled_code_is_checked(gpus):
    with pytest.raises(RuntimeError, match="same device"):
        torch.compile(lambda x: x + torch.ones(2), fullgraph=True)(torch.ones(2, device=ONE))


def test_an_untested_torch_is_mentioned_once(monkeypatch):
    monkeypatch.setattr(internals, "TESTED", ("1.0",))
    internals.check_version.cache_clear()
    with pytest.warns(UserWarning, match="not tested on torch") as said:
        for _ in range(2):
            with devtypes.simulate():
                assert is_available()
    assert len(said) == 1


def test_a_missing_private_name_fails_at_entry_and_leaves_nothing_behind(monkeypatch):
    with devtypes.simulate():
        pass
    monkeypatch.delattr(torch._C, "_group_tensors_by_device_and_dtype")
    before = snapshot()
    with pytest.raises(devtypes.DevtypesError, match=r"needs torch._C._group_tensors_by"), devtypes.simulate():
        pass
    assert snapshot() == before


def test_coroutines_may_leave_in_any_order():
    @devtypes.simulate()
    async def serve(turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        return torch.ones(1, device=ONE).device

    async def both():
        return await asyncio.gather(serve(1), serve(5))

    with devtypes.simulate():
        pass
    before = snapshot()
    assert asyncio.run(both()) == [ONE, ONE]
    assert snapshot() == before
