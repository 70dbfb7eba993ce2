"""The simulator on machines other than Linux without a GPU, across processes, and under torch.export."""

import multiprocessing
import platform
import sys

import pytest
import torch
from torch import nn

import devtypes


def test_a_real_mps_device_is_hidden_while_cuda_is_simulated(monkeypatch, request):
    monkeypatch.setattr(torch._C, "_has_mps", True)
    monkeypatch.setattr(torch._C, "_mps_is_available", lambda: True, raising=False)
    torch.backends.mps.is_available.cache_clear()
    request.addfinalizer(torch.backends.mps.is_available.cache_clear)
    assert torch.backends.mps.is_available()
    with devtypes.simulate():
        assert (torch.backends.mps.is_available(), torch.mps.device_count()) == (False, 0)
        with pytest.raises(RuntimeError, match="not linked with support for mps"):
            torch.ones(1).to("mps")
    assert torch.backends.mps.is_available()


def test_a_simulated_mac_has_an_apple_processor():
    real = platform.processor()
    with devtypes.simulate(accelerator="mps"):
        assert platform.processor() == "arm"
    assert platform.processor() == real


SPAWNING = """
    import multiprocessing

    import torch
    from torch.utils.data import DataLoader

    def on_gpu(rows):
        return torch.ones(2).cuda()

    def use(offset):
        torch.ones(2).cuda() + offset

    def error_of(**options):
        try:
            list(DataLoader([1], num_workers=1, collate_fn=on_gpu, **options))
        except RuntimeError as error:
            return "forked subprocess" in str(error)

    if __name__ == "__main__":
        spawn = multiprocessing.context._default_context._default_context = multiprocessing.get_context("spawn")
        offset = torch.ones(2)
        torch.ones(1).cuda()
        print("default:", error_of())
        multiprocessing.set_start_method("spawn", force=True)
        print("chosen:", error_of(), flush=True)
        child = spawn.Process(target=use, args=(offset,))
        child.start()
        child.join()
"""


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="Linux no longer forks by default")
def test_spawned_processes_fail_as_forked_ones_would_and_know_their_tensors_origins(workspace):
    workspace.write("a.py", SPAWNING)
    done = workspace.run(sys.executable, "-m", "devtypes", "run", "a.py")
    assert "default: True\nchosen: None" in done.stdout, done.stderr
    assert "a.py:20: offset = torch.ones(2)" in done.stderr


def _send_on(tensors, answers):
    tensor = tensors.recv()
    try:
        answers.send(tensor)
    except RuntimeError as error:
        answers.send(str(error))


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_received_cuda_tensor_cannot_be_sent_on(gpus):
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=_send_on, args=(theirs, theirs))
    child.start()
    ours.send(torch.ones(2).cuda())
    assert ours.poll(60)
    assert "received from another process" in ours.recv()
    child.join()


class Shifted(nn.Linear):
    def forward(self, x):
        y = super().forward(x) + torch.arange(2, device=x.device) + torch.ones(2).to(x.device)
        return y + torch.tensor([1.0, 2.0], device=x.device), y.cpu() + torch.ones(2)


class Forgetful(nn.Module):
    def forward(self, x):
        return x + torch.ones(2)


def test_an_exported_module_keeps_its_devices_and_a_wrong_one_fails_to_export(gpus):
    module, x = Shifted(2, 2).to("cuda:1"), torch.ones(3, 2, device="cuda:1")
    exported = torch.export.export(module, (x,)).module()
    for got, wanted in zip(exported(x), module(x), strict=True):
        assert got.device == wanted.device
        assert got.equal(wanted)
    with pytest.raises(RuntimeError, match="same device"):
        exported(x.cpu())
    with pytest.raises(RuntimeError, match="same device"):
        torch.export.export(Forgetful(), (x,))
    assert x.is_cuda
