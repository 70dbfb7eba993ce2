"""GPUs that run out of memory, and the report of their peak."""

import re
import subprocess
import sys

import pytest
import torch

import devtypes

MIB = 2**20


def mebibytes(count, device="cuda"):
    return torch.empty(count * MIB, dtype=torch.uint8, device=device)


@pytest.mark.parametrize("keep_going", [False, True])
def test_each_gpu_runs_out_by_itself_and_recovers(keep_going, lines):
    with devtypes.simulate(memory="4MiB", keep_going=keep_going) as run:
        first, made = torch.zeros(3 * MIB, dtype=torch.uint8, device=0), lines.here()
        second, _ = mebibytes(4, 1), mebibytes(16, "cpu")
        with pytest.raises(torch.OutOfMemoryError, match=r"Tried to allocate 3.00 MiB. GPU 0 .* 4.00 MiB") as caught:
            first + 1
        assert made in lines.named(caught.value)
        del caught, first
        assert second.to(0).is_cuda
        assert torch.cuda.mem_get_info(0) == (4 * MIB, 4 * MIB)
        assert torch.cuda.get_device_properties(0).total_memory == 4 * MIB
        assert torch.cuda.memory_stats(0)["num_ooms"] == 1
    assert run.findings == []


def test_saved_activations_and_gradients_count(gpus):
    weight = torch.zeros(MIB // 4, device="cuda", requires_grad=True)
    assert torch.cuda.memory_allocated() == MIB
    loss = weight.exp().exp().sum()
    assert torch.cuda.memory_allocated() == 3 * MIB + 512
    loss.backward()
    assert torch.cuda.memory_allocated() == 2 * MIB + 512


def test_resizing_counts(gpus):
    x, out = mebibytes(1), torch.empty(0, dtype=torch.uint8, device="cuda")
    assert torch.cuda.memory_allocated() == MIB
    torch.add(x, 1, out=out)
    assert torch.cuda.memory_allocated() == 2 * MIB
    out.resize_(3 * MIB)
    x.untyped_storage().resize_(0)
    assert torch.cuda.memory_allocated() == 3 * MIB


def test_garbage_does_not_fill_a_gpu():
    with devtypes.simulate(memory=2 * MIB):
        for _ in range(5):
            circle = [mebibytes(1)]
            circle.append(circle)
        assert torch.cuda.max_memory_allocated() <= 2 * MIB


@pytest.mark.parametrize(
    ("size", "total"), [("1.5 GiB", 3 * 2**29), ("500mb", 500_000_000), (4096, 4096), (24e9, 24 * 10**9)]
)
def test_sizes(size, total):
    with devtypes.simulate(memory=size), devtypes.simulate():
        assert torch.cuda.mem_get_info()[1] == total
        with pytest.raises(devtypes.DevtypesError, match="GPUs of 512 bytes inside"), devtypes.simulate(memory=512):
            pass


@pytest.mark.parametrize("size", ["24", "24G", "", "-1GiB", "0MiB", 0, True, 1.5, "9" * 30 + "TiB"])
def test_a_bad_size_is_refused(size):
    with pytest.raises(devtypes.DevtypesError, match='memory must be a size with its unit, such as "24GiB"'):
        devtypes.simulate(memory=size)


def test_nvidia_smi_agrees_with_torch():
    def ask(*words):
        return subprocess.run(["nvidia-smi", *words], capture_output=True, text=True)

    with devtypes.simulate(gpus=3, memory="24GiB"):
        name = torch.cuda.get_device_name()
        assert ask("--query-gpu=index,name,memory.total", "--format=csv", "-i", "2").stdout.splitlines() == [
            "index, name, memory.total [MiB]",
            f"2, {name}, 24576 MiB",
        ]
        assert ask("--query-gpu=memory.free", "--format=csv,noheader,nounits").stdout.split() == ["24576"] * 3
        assert len(ask("-L").stdout.splitlines()) == 3
        refused = ask("topo", "-m")
        assert refused.returncode == 1 and "as simulated by devtypes" in refused.stderr


PROGRAM = """
    import torch

    def test_step():
        kept = torch.zeros(2**18, device="cuda")
        passing = torch.zeros(2**19, device="cuda")
        del passing
        later = kept + 1

    test_step()
"""


@pytest.mark.parametrize(
    "command",
    [
        ["devtypes", "run", "--gpu-memory", "8MiB"],
        [sys.executable, "-m", "pytest", "--devtypes-strict", "--devtypes-gpu-memory", "8MiB"],
    ],
    ids=["run", "pytest"],
)
def test_the_report_gives_the_peak_and_the_lines_that_hold_it(command, workspace):
    workspace.write("test_step.py", PROGRAM)
    done = workspace.run(*command, "test_step.py")
    assert done.returncode == 0, done.stdout + done.stderr
    table = (
        r"peak on cuda:0 was at least 3.00 MiB of 8.00 MiB\n +2.00 MiB  test_step.py:5\n +1.00 MiB  test_step.py:4\n"
    )
    assert re.search(table + "That is a lower bound. It leaves out", done.stdout + done.stderr)


def test_bad_hardware_stops_a_run_before_it_starts(workspace):
    workspace.write("a.py", "print('started')")
    for flags in (["--gpu-memory", "24"], ["--real", "--gpu-memory", "1GiB"], ["--accelerator", "mps", "--gpus", "2"]):
        done = workspace.run("devtypes", "run", *flags, "a.py")
        assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    workspace.write("pyproject.toml", '[tool.devtypes]\ngpu-memory = "lots"')
    assert '"gpu-memory" must be a size' in workspace.run("devtypes", "run", "a.py").stderr
