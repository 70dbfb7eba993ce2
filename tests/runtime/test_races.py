"""Reading the target of a non-blocking copy too early. `host` is on its way from `gpu`."""

import numpy as np
import pytest
import torch

import devtypes


@pytest.fixture(params=["host = gpu.to('cpu', non_blocking=True)", "host = pinned.copy_(gpu, non_blocking=True)"])
def names(request, gpus):
    values = {"torch": torch, "np": np, "gpu": torch.ones(4, device="cuda"), "pinned": torch.zeros(4).pin_memory()}
    exec(request.param, values)
    return values


@pytest.mark.parametrize(
    "code",
    [
        *("host.sum()", "host[1:].tolist()", "float(host[0])", "host.numpy()", "np.asarray(host)", "repr(host)"),
        *("host.add_(1)", "torch.cat([host])", "torch.zeros(4).copy_(host)", "host[[0]]", "host.double()"),
        "torch.zeros(4)[:] = host",
        "gpu.sum(); torch.cuda.Event().record(); host.clone()",
    ],
)
def test_an_early_read_is_refused(code, names):
    with pytest.raises(devtypes.DevtypesError, match="reads the target of the non-blocking copy at"):
        exec(code, names)


@pytest.mark.parametrize(
    "code",
    [
        "host.shape, host.device, len(host), host.is_pinned(), host.view(2, 2).T, host[1:].detach(), host.cpu()",
        "torch.zeros_like(host), host.new_zeros(1), host.to('cuda', non_blocking=True), host.split(2)",
        "gpu.copy_(host, non_blocking=True); host.copy_(gpu, non_blocking=True); torch.ones(4).sum().item()",
        "torch.cuda.synchronize(); host.sum()",
        "torch.cuda.current_stream().synchronize(); host.sum()",
        "torch.cuda.current_stream().record_event().synchronize(); host.sum()",
        "torch.cuda.current_stream().record_event().query(); host.sum()",
        "gpu.sum().item(); host.sum()",
        "gpu.cpu(); host.sum()",
        "gpu.nonzero(); host.sum()",
    ],
)
def test_what_reads_nothing_or_comes_after_a_wait_passes(code, names):
    exec(code, names)


def test_a_copy_into_pageable_memory_is_done_when_it_returns(gpus):
    assert torch.zeros(2).copy_(torch.ones(2, device="cuda"), non_blocking=True).tolist() == [1, 1]


def test_a_run_that_keeps_going_has_the_values_and_one_finding(lines):
    with devtypes.simulate(keep_going=True) as run:
        for _ in range(2):
            host = torch.ones(3, device="cuda").to("cpu", non_blocking=True)
            total, read = host.sum().item() + host.max().item(), lines.here()
    assert (total, [(each.code, each.line) for each in run.findings]) == (4, [("device-race", read)])
