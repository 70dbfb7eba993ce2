"""torch's tests say which dtypes, kernels and gradients each device has, and which inputs it refuses."""

import re
from contextlib import suppress
from typing import Any

import torch

import devtypes
from oracles.claims import Claims, is_checked
from oracles.samples import Verdicts, attempt, brief, samples, tensors

_UNSTEADY = "empty|lstsq"
"""Their results differ from one plain run to the next."""
_ALWAYS = {torch.float32, torch.int64}


def _run(info: Any, sample: Any, device: str | None = None) -> Any:
    return attempt(info, sample, lambda each: each if device is None else each.to(device, copy=True), device)


def _samples_on(device: str, info: Any, dtype: torch.dtype, most: int) -> list[Any]:
    """Some samples are made with float64, or with a kernel that the device lacks."""
    with suppress(TypeError, NotImplementedError):
        return samples(info, dtype, most, f"{device}:0")
    return []


def dtypes(device: str, claims: dict[str, Claims], most: int) -> Verdicts:
    """With one sample, only the commonest dtypes and those on which the device and the CPU differ."""
    with devtypes.simulate(accelerator=device):
        for entry, claim in claims.items():
            info, refused, passing = claim.info, claim.refused[device], claim.passing[device]
            for dtype in sorted(refused, key=str):
                outcomes = (_run(info, each, device) for each in samples(info, dtype, 8))
                yield (
                    entry,
                    None if any(isinstance(each, Exception) for each in outcomes) else f"{dtype} is not refused",
                )
            for dtype in sorted(passing - claim.on_cpu if claim.on_cpu else (), key=str):
                outcomes = [_run(info, each) for each in _samples_on(device, info, dtype, 8)]
                is_wrong = outcomes and all(isinstance(each, Exception) for each in outcomes)
                yield entry, f"{dtype}: {brief(outcomes[0])}" if is_wrong else None
            for dtype in sorted(passing & claim.on_cpu & (_ALWAYS if most == 1 else passing), key=str):
                for sample in _samples_on(device, info, dtype, most):
                    got = _run(info, sample)
                    is_wrong = isinstance(got, Exception) and not isinstance(_run(info, sample, "cpu"), Exception)
                    yield entry, f"{dtype}: {brief(got)}" if is_wrong else None


def missing_on_mps(claims: dict[str, Claims], most: int) -> Verdicts:
    """Some sample of each unimplemented entry fails, and no gradient does that torch's tests take."""
    with devtypes.simulate(accelerator="mps"):
        for entry, claim in claims.items():
            info = claim.info
            if claim.is_unimplemented_on_mps and torch.float32 in claim.on_cpu:
                outcomes = (_run(info, each, "mps") for each in samples(info, torch.float32, 200))
                yield entry, None if any(isinstance(each, Exception) for each in outcomes) else "it is not refused"
            elif claim.passing_backward["mps"] and info.supports_autograd and torch.float32 in claim.passing["mps"]:
                for sample in samples(info, torch.float32, most, requires_grad=True):
                    yield entry, _gradient_complaint(_run(info, sample, "mps"))


def _gradient_complaint(result: Any) -> str | None:
    outputs = [each for each in tensors(result) if each.requires_grad and each.layout is torch.strided]
    try:
        torch.autograd.backward(outputs, list(map(torch.ones_like, outputs)))
    except Exception as error:
        return f"backward: {brief(error)}" if hasattr(error, "__notes__") else None  # Else the CPU fails too.
    return None


def errors(claims: dict[str, Claims], most: int) -> Verdicts:
    """Each input that CUDA refuses raises an error of the same class."""
    with devtypes.simulate():
        for entry, claim in claims.items():
            is_tested = claim.info.error_inputs_func and is_checked(claim.info, "test_errors", "cuda")
            for case in claim.info.error_inputs("cuda") if is_tested else ():
                got = attempt(claim.info, case.sample_input, lambda each: each)
                yield entry, None if isinstance(got, case.error_type) else f"{brief(got)}, not: {case.error_regex}"


def cpu_results(claims: dict[str, Claims], most: int) -> Verdicts:
    """Watching changes no bit of what the CPU computes."""

    usable = (each for each in claims.items() if torch.float32 in each[1].on_cpu and not re.search(_UNSTEADY, each[0]))
    cases = [(entry, claim.info, each) for entry, claim in usable for each in samples(claim.info, torch.float32, most)]

    def results() -> list[tuple[str, Any]]:
        torch.manual_seed(0)
        return [(entry, attempt(info, sample, torch.clone)) for entry, info, sample in cases]

    plain = results()
    with devtypes.simulate(), devtypes.strict():
        watched = results()
    for (entry, wanted), (_, got) in zip(plain, watched, strict=True):
        if isinstance(wanted, Exception):
            continue
        complaint = None if brief(wanted) == brief(got) else f"{brief(got)}, not {brief(wanted)}"
        try:
            torch.testing.assert_close(tensors(got), tensors(wanted), rtol=0, atol=0, equal_nan=True)
        except AssertionError:
            complaint = "the values differ"
        yield entry, complaint
