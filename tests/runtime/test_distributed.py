"""Two ranks that ask for NCCL, on gloo over the loopback interface."""

import json
import re
import sys

import pytest
import torch
import torch.distributed as dist

TRAIN = """
    import json, os, sys
    import torch
    import torch.distributed as dist
    from torch import nn

    rank = int(os.environ["LOCAL_RANK"])
    device = torch.device("cuda", rank)
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    assert dist.get_backend() == "nccl"
    torch.manual_seed(0)
    x, y = torch.randn(8, 3), torch.randn(8, 1)
    torch.manual_seed(rank)  # DDP must bring rank 0's weights to the other.
    model = nn.parallel.DistributedDataParallel(nn.Linear(3, 1).to(device), device_ids=[rank])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(3):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x[rank::2]), y[rank::2].to(device, non_blocking=True))
        loss.backward()
        optimizer.step()
        loss.item()
    weights = [None, None]
    dist.all_gather_object(weights, model.module.weight.tolist()[0])
    mean, flat = torch.tensor(4 * rank).to(device, non_blocking=True), torch.empty(4, device=device)
    dist.all_reduce(mean, dist.ReduceOp.AVG)
    dist.all_gather_into_tensor(flat, torch.full((2, 1), float(rank), device=device))
    assert (mean.tolist(), flat.tolist()) == (2, [0, 0, 1, 1])
    dist.barrier(device_ids=[rank])
    if rank == 0:
        print(json.dumps(weights))
    dist.destroy_process_group()
"""


def test_ddp_ends_with_the_weights_of_one_process_and_the_report_merges_the_ranks(workspace, torchrun):
    workspace.write("train.py", TRAIN)
    done = workspace.run(sys.executable, "-m", "devtypes", "run", "--gpus", "2", "--report", *torchrun, "train.py")
    assert done.returncode == 0, done.stderr

    torch.manual_seed(0)
    x, y = torch.randn(8, 3), torch.randn(8, 1)
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(3):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
    first, second = json.loads(done.stdout.splitlines()[-1])  # The gloo of torch 2.9 prints too.
    assert first == second == pytest.approx(model.weight.tolist()[0], abs=1e-6)
    assert re.search(r"sync +6 +24 +0,1 +train.py:21 ", done.stderr), done.stderr


SYNC_BATCH_NORM = """
    import torch
    import torch.distributed as dist
    from torch import nn

    dist.init_process_group("nccl")
    rank = dist.get_rank()
    torch.manual_seed(0)
    x, weights, plain = torch.randn(5, 3, 2), torch.randn(5, 3, 2), nn.BatchNorm1d(3)
    nn.init.normal_(plain.weight)
    synced = nn.SyncBatchNorm(3).to(rank)
    synced.load_state_dict(plain.state_dict())
    share = x[rank::2].to(rank).requires_grad_()
    expected, got = plain(x.requires_grad_()), synced(share)
    (expected * weights).sum().backward()
    (got * weights[rank::2].to(rank)).sum().backward()
    for gradient in (synced.weight.grad, synced.bias.grad):
        dist.all_reduce(gradient)
    torch.testing.assert_close(
        [got, share.grad, synced.weight.grad, synced.bias.grad, synced.running_mean, synced.running_var],
        [expected[rank::2], x.grad[rank::2], plain.weight.grad, plain.bias.grad, plain.running_mean, plain.running_var],
        check_device=False,
    )
    dist.destroy_process_group()
"""
SHARDED = """
    import torch
    import torch.distributed as dist
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

    def train(wrap, device):
        torch.manual_seed(0)
        model = wrap(torch.nn.Linear(4, 4).to(device))
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
        for _ in range(3):
            loss = model(torch.ones(2, 4, device=device)).square().mean()
            loss.backward()
            optimizer.step()
        return loss.item()

    dist.init_process_group("nccl")
    torch.cuda.set_device(dist.get_rank())
    for wrap in (fully_shard, FullyShardedDataParallel):
        torch.testing.assert_close(train(wrap, "cuda"), train(lambda model: model, "cpu"), rtol=1e-5, atol=1e-6)
    dist.destroy_process_group()
"""


@pytest.mark.slow
@pytest.mark.parametrize("script", [SYNC_BATCH_NORM, SHARDED], ids=["sync-batch-norm", "fsdp"])
def test_two_ranks_compute_what_one_cpu_process_does(script, workspace, torchrun):
    workspace.write("train.py", script)
    done = workspace.run(sys.executable, "-m", "devtypes", "run", *torchrun, "train.py")
    assert done.returncode == 0, done.stderr


SPAWN = """
    import sys
    import torch
    import torch.distributed as dist
    import torch.multiprocessing as mp

    def work(rank, shared):
        assert str(shared.device) == "cuda:1"
        dist.init_process_group("nccl", rank=rank, world_size=2)
        x = torch.ones(2, device=rank)
        if sys.argv[1] == "mismatch":
            x + torch.ones(2, device="cuda:0")
        elif sys.argv[1] == "collective":
            dist.all_reduce(torch.ones(2).to("cuda:0"))
        elif rank == 1:
            x.tolist()

    if __name__ == "__main__":
        mp.spawn(work, args=(torch.ones(1, device=1),), nprocs=2)
"""


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("mismatch", r"devtypes, on rank 1:\n.*the second operand is on cuda:0, decided at spawn.py:11"),
        pytest.param(
            "collective",
            r"Duplicate GPU detected : rank 1 and rank 0 both on CUDA device cuda:0\n.*\n.*decided at spawn.py:13",
            marks=pytest.mark.slow,
        ),
        pytest.param("sync", r"StrictError: spawn.py:15", marks=pytest.mark.slow),
    ],
)
def test_spawned_ranks_inherit_the_run(fault, expected, workspace, loopback):
    workspace.write("spawn.py", SPAWN)
    level = "raise" if fault == "sync" else "allow"
    done = workspace.run(sys.executable, "-m", "devtypes", "run", "--syncs", level, "spawn.py", fault)
    assert done.returncode == 1
    assert re.search(expected, done.stderr), done.stderr


@pytest.fixture
def group(gpus, request):
    dist.init_process_group(request.param, store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize("group", ["nccl", None], indirect=True)
@pytest.mark.parametrize(
    "collective",
    [
        dist.all_reduce,
        lambda x: dist.broadcast(x, 0),
        lambda x: dist.all_gather([torch.empty_like(x)], x),
        lambda x: dist.all_gather_into_tensor(torch.empty_like(x), x),
        lambda x: dist.reduce_scatter_tensor(torch.empty_like(x), x),
        lambda x: dist.all_to_all_single(torch.empty_like(x), x),
        lambda x: dist.all_reduce(x, group=dist.new_group([0])),
        lambda x: torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).to(x.device)),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_nccl_refuses_cpu_tensors(collective, group, lines):
    collective(torch.ones(2, device=1))
    with pytest.raises(RuntimeError, match="No backend type associated with device type cpu") as caught:
        collective(torch.ones(2))
    assert lines.named(caught.value)


@pytest.mark.parametrize("group", ["cpu:gloo,cuda:nccl"], indirect=True)
def test_a_group_with_a_cpu_back_end_takes_both(group):
    for x in (torch.ones(2), torch.ones(2, device=1)):
        dist.all_reduce(x)
        assert x.tolist() == [1, 1]


@pytest.mark.parametrize("group", ["nccl"], indirect=True)
def test_a_dtensor_is_where_its_shard_is(group):
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    x = torch.ones(4, device="cuda")
    doubled = distribute_tensor(x, init_device_mesh("cuda", (1,)), [Shard(0)]) * 2
    assert doubled.device == doubled.full_tensor().device == x.device
