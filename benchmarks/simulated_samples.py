"""Runs torch's own operator and module samples on simulated cuda:1, forward and backward, against the plain CPU.

    python benchmarks/simulated_samples.py [--every N] [--samples N]

A sample is right if its results and gradients equal the CPU's exactly and are on the right device. One that the
plain CPU cannot run is left out, and so is an operator that CUDA lacks.
Each entry runs in float32, or else in the first dtype that it supports.
"""

import argparse
import itertools
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_utils import set_rng_seed
from torch.utils._pytree import tree_leaves, tree_map

import devtypes

GPU = "cuda:1"
Case = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


def is_cpu_only(info: Any) -> bool:
    return not info.supported_dtypes("cuda")


def operator_cases(info: Any) -> Iterator[Case]:
    dtypes = sorted(info.supported_dtypes("cpu"), key=lambda each: (each is not torch.float32, str(each)))
    for dtype in dtypes[:1]:
        differentiable = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
        for sample in info.sample_inputs(GPU, dtype, requires_grad=differentiable):
            yield info.op, (sample.input, *sample.args), sample.kwargs


def module_cases(info: Any) -> Iterator[Case]:
    for sample in info.module_inputs_func(info, device=GPU, dtype=torch.float32, requires_grad=True, training=True):
        if sample.forward_input is not None:
            built, called = sample.constructor_input, sample.forward_input
            yield build_and_call, (info.module_cls, GPU, built.args, built.kwargs, called.args, called.kwargs), {}


def build_and_call(kind: Any, device: str, args: Any, kwargs: Any, inputs: Any, named: Any) -> Any:
    module = kind(*args, **kwargs).to(device)
    return module(*inputs, **named), list(module.parameters())


def tensors(value: Any) -> list[torch.Tensor]:
    return [each for each in tree_leaves(value) if isinstance(each, torch.Tensor)]


def names_gpu(value: Any) -> bool:
    return isinstance(value, (str, torch.device)) and str(value).startswith("cuda")


def evaluate(case: Case) -> tuple[list[Any], list[tuple[torch.Tensor, torch.Tensor]]]:
    """The results, and each differentiable tensor with its gradient."""
    function, args, kwargs = case
    set_rng_seed(0)
    results = tree_leaves(function(*args, **kwargs))
    inputs = [each for each in tensors([args, kwargs]) if each.requires_grad]
    inputs += [each for each in results if isinstance(each, torch.nn.Parameter)]
    outputs = [each for each in tensors(results) if each.grad_fn is not None and each.layout is torch.strided]
    if not inputs or not outputs:
        return results, []
    gradients = torch.autograd.grad(outputs, inputs, list(map(torch.ones_like, outputs)), allow_unused=True)
    return results, [(each, gradient) for each, gradient in zip(inputs, gradients, strict=True) if gradient is not None]


def on_plain_cpu(case: Case) -> Any:
    """Evaluate a case out of the simulator's sight, where its tensors are ordinary CPU tensors."""
    with torch._C.DisableTorchFunction():
        function, args, kwargs = case
        if any(map(names_gpu, tree_leaves([args, kwargs]))):
            args, kwargs = tree_map(lambda each: "cpu" if names_gpu(each) else each, (args, kwargs))
        return evaluate((function, args, kwargs))


def fault(name: str, case: Case, expected: Any) -> str | None:
    _, args, kwargs = case
    try:
        results, gradients = evaluate(case)
    except Exception as error:
        return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:100]}"
    asked = [each for each in (kwargs.get("device"), *args[1:2]) if isinstance(each, (str, torch.device))]
    asked = [each for each in asked if names_gpu(each) or str(each) == "cpu"]
    has_gpu_input = any(each.is_cuda for each in tensors([args, kwargs]))
    device = torch.empty(0, device=asked[0] if asked else GPU if has_gpu_input else "cpu").device
    if name == "to" and isinstance(args[1], torch.Tensor):
        device = args[1].device
    if wrong := [each.device for each in tensors(results) if each.device != device]:
        return f"a result is on {wrong[0]}, not {device}"
    if any(each.device != gradient.device for each, gradient in gradients):
        return "a gradient is on another device than its tensor"
    if "empty" in name:
        return None  # Their values are whatever the memory held.
    with torch._C.DisableTorchFunction():
        pairs = zip(results + [g for _, g in gradients], expected[0] + [g for _, g in expected[1]], strict=True)
        try:
            for got, wanted in pairs:
                if isinstance(got, torch.Tensor):
                    torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)
                elif got != wanted and got == got:
                    return "the values differ"
        except AssertionError:
            return "the values differ"
    return None


def verdicts(name: str, cases: Callable[[], Iterator[Case]], most: int | None) -> Iterator[str | None]:
    """For each sample that the CPU can run, None or what is wrong with it."""
    twins = []
    for _ in range(2):  # An operation may change its inputs, so each side gets its own.
        set_rng_seed(0)
        try:
            twins.append(list(itertools.islice(cases(), most)))
        except Exception as error:
            yield f"making the samples failed: {type(error).__name__}: {str(error).partition(chr(10))[0][:100]}"
            return
    for reference, case in zip(*twins, strict=True):
        try:
            expected = on_plain_cpu(reference)
        except Exception:
            yield "left out"
        else:
            yield fault(name, case, expected)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="take every Nth operator and module")
    parser.add_argument("--samples", type=int, help="take at most this many samples of each")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    entries = {
        "op_db": [(info.full_name, lambda info=info: operator_cases(info)) for info in op_db if not is_cpu_only(info)],
        "module_db": [(info.name, lambda info=info: module_cases(info)) for info in module_db],
    }
    shares = []
    for database, listed in entries.items():
        counts: Counter[str] = Counter()
        for name, cases in listed[:: options.every]:
            with devtypes.simulate(gpus=2):
                found = Counter(verdicts(name, cases, options.samples))
            counts["left out"] += found.pop("left out", 0)
            counts["entries"] += bool(found)
            counts["right"] += found.pop(None, 0)
            counts["wrong"] += found.total()
            counts["wrong entries"] += bool(found)
            for problem, count in found.items():
                print(f"{name}: {count} x {problem}", flush=True)
        total = counts["right"] + counts["wrong"]
        shares.append(counts["right"] / total)
        print(
            f"{database}: {counts['right']}/{total} samples right ({shares[-1]:.2%}), "
            f"{counts['entries'] - counts['wrong entries']}/{counts['entries']} entries wholly right; "
            f"{counts['left out']} samples left out that the CPU cannot run"
        )
    return int(min(shares) < 0.99)


if __name__ == "__main__":
    sys.exit(main())
