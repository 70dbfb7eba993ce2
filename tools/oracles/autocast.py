"""Fake tensors go through a device's real autocast kernels, so their dtypes are the ones to match."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._subclasses import FakeTensorMode

import devtypes
from oracles.claims import Claims
from oracles.samples import Verdicts, attempt, brief, operands, samples

_BY_AUTOCAST = ("unsafe to autocast", "prioritize")
_BY_DEVICE = ("powers of two", "support float64")
_MIXES = {"half": [torch.float16], "float": [torch.float32], "mixed": [torch.float16, torch.float32]}


@contextmanager
def _casting(device: str) -> Iterator[None]:
    """`torch.autocast` would switch itself off for want of a GPU."""
    torch.set_autocast_enabled(device, True)
    try:
        yield
    finally:
        torch.set_autocast_enabled(device, False)


def _run(info: Any, sample: Any, mix: str, device: str, make: Callable[[torch.Tensor, torch.dtype], Any]) -> Any:
    dtypes = itertools.cycle(_MIXES[mix])
    with _casting(device):
        return attempt(info, sample, lambda t: make(t, next(dtypes) if t.dtype is torch.float32 else t.dtype), device)


def verdicts(device: str, claims: dict[str, Claims], most: int) -> Verdicts:
    cases = []
    fake_mode = FakeTensorMode(allow_non_fake_inputs=True)
    for entry, claim in claims.items():
        for sample in (
            samples(claim.info, torch.float32, most) if torch.float32 in claim.passing[device] & claim.on_cpu else ()
        ):
            floats = sum(each.dtype is torch.float32 for each in operands(sample))
            for mix in list(_MIXES)[: 1 + floats] if floats else ():
                with fake_mode:
                    fake = _run(
                        claim.info, sample, mix, device, lambda t, d: torch.empty(t.shape, dtype=d, device=device)
                    )
                if not isinstance(fake, Exception) or any(each in str(fake) for each in _BY_AUTOCAST):
                    cases.append((entry, sample, mix, fake))
    with devtypes.simulate(accelerator=device):
        for entry, sample, mix, fake in cases:
            got = _run(claims[entry].info, sample, mix, device, lambda t, dtype: t.to(device, dtype, copy=True))
            # A fake kernel takes any dtypes. Half that reaches a kernel without it must fail; so may a mixture.
            may_fail = mix == "mixed" or (mix == "half" and torch.float16 not in claims[entry].passing[device])
            is_by_kernel = isinstance(got, Exception) and not any(each in str(got) for each in _BY_AUTOCAST)
            if is_by_kernel and (may_fail or any(each in str(got) for each in _BY_DEVICE)):
                continue
            wanted, found = (brief(each, lambda tensor: tensor.dtype)[:60] for each in (fake, got))
            yield entry, None if wanted == found else f"{mix} operands give {found}, not {wanted}"
