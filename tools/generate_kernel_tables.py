"""Rewrites devtypes/_runtime/device/tables from the installed torch, which needs no GPU.

    python tools/generate_kernel_tables.py [--check]

torch's tests say which dtypes each operator takes on each device, and native_functions.yaml which kernels exist. This
runs the tests' samples on the CPU to learn which kernel is to blame, and which Python functions reach it.
"""

import itertools
import json
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from oracles.claims import Claims, load_claims, name_of_dtype
from oracles.natives import Natives
from oracles.samples import tensors
from torch.overrides import TorchFunctionMode, redispatch_function

from devtypes._runtime.base import kernel_hooks, mode
from devtypes._runtime.device import cuda, mps
from devtypes._runtime.device.kinds import TABLES, GpuKind, caller_name
from devtypes._runtime.device.widening import WIDER
from devtypes._runtime.handlers.routing import name_of

OPAQUE = ("convolution",)
"""These choose a kernel by the device, so what they call on the CPU tells nothing."""
FALL_BACK = ("embedding_renorm_", "linalg_svd", "linalg_svd.U")
"""MPSFallback.mm sends these to the CPU unasked."""
MISSING_THOUGH_REACHED = {"mps": ["_linalg_svd"]}
"""svdvals fails there for want of it, so matrix_rank, which passes, must take another path than on the CPU."""
REFUSE_BY_THEMSELVES = {
    "mps": {"nn.functional.linear": "linear", "nn.functional.conv_transpose3d": "conv_transpose3d.input"}
}
"""On that device the entry's operator has a path of its own, which refuses what the kernels beneath it take."""
MORE_CALLS: list[Callable[[], object]] = [
    lambda: F.interpolate(_images(), size=2, mode="bilinear", antialias=True),
    lambda: F.interpolate(_images(), size=2, mode="bicubic", antialias=True),
    lambda: F.embedding(torch.tensor([0]), torch.ones(2, 2), max_norm=1.0),
    lambda: _images() @ _images(),
    lambda: _images()[0, 0] @ _images()[0, 0],
    lambda: torch.chain_matmul(_images()[0, 0], _images()[0, 0]),
]
"""Paths that no sample takes."""


def _images() -> torch.Tensor:
    return torch.ones(2, 1, 4, 4, requires_grad=True)


@dataclass
class Trace(TorchFunctionMode):
    """What one sample reached."""

    kernels: set[tuple[str, torch.dtype | None]] = field(default_factory=set)
    callers: set[tuple[str, str]] = field(default_factory=set)
    backward: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    _stack: list[str] = field(default_factory=list)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._stack.append(caller_name(name_of(func)))
        try:
            if not mode.can_look_inside(func):
                return func(*args, **(kwargs or {}))
            with self:
                return redispatch_function(func, types, args, kwargs)
        finally:
            self._stack.pop()

    def hear(self, name: str, operator: Any, args: Any, kwargs: Any) -> Any:
        if (node := torch._C._current_autograd_node()) is not None:
            self.backward[node.metadata.get("kernel", "")].add(name)
            return operator(*args, **kwargs)
        self.kernels.add((name, next((each.dtype for each in tensors(args) if each.numel()), None)))
        self.callers |= {(caller, name) for caller in self._stack}
        result = operator(*args, **kwargs)
        for each in tensors(result):
            if each.grad_fn is not None:
                each.grad_fn.metadata["kernel"] = name
        return result


def traced(call: Callable[[], object], hooked: frozenset[str]) -> Trace | None:
    trace = Trace()
    with kernel_hooks.kernels.on(hooked, trace.hear):
        try:
            with trace:
                result = call()
        except Exception:
            return None
        with suppress(Exception):
            outputs = [each for each in tensors(result) if each.requires_grad]
            torch.autograd.backward(outputs, [torch.ones(each.shape, dtype=each.dtype) for each in outputs])
    return trace


def sweep(claims: dict[str, Claims], hooked: frozenset[str]) -> dict[tuple[str, torch.dtype], list[Trace]]:
    """Trace float32 at length, and briefly each dtype that some device refuses somewhere."""
    doubtful = {dtype for claim in claims.values() for each in claim.refused.values() for dtype in each}
    traces = {}
    for entry, claim in claims.items():
        info = claim.info
        for dtype in (doubtful | {torch.float32}) & claim.on_cpu:
            is_refused = any(dtype in each for each in claim.refused.values())
            most = 60 if dtype is torch.float32 or is_refused else 3
            differentiable = dtype is torch.float32 and info.supports_autograd
            samples = itertools.islice(info.sample_inputs("cpu", dtype, requires_grad=differentiable), most)
            dense = (
                each for each in samples if all(t.layout is torch.strided for t in tensors([each.input, each.args]))
            )
            found = (traced(lambda s=s, op=info.op: op(s.input, *s.args, **s.kwargs), hooked) for s in dense)
            traces[entry, dtype] = [each for each in found if each is not None]
    return traces


class Table:
    def __init__(
        self, kind: GpuKind, natives: Natives, claims: dict[str, Claims], traces: dict[Any, list[Trace]]
    ) -> None:
        self.kind, self.natives, self.claims, self.traces = kind, natives, claims, traces
        self.proven: set[tuple[str, torch.dtype | None]] = set()
        """What the samples that pass on this device reach."""
        for (entry, dtype), found in traces.items():
            if dtype in claims[entry].passing[kind.type]:
                self.proven |= {pair for trace in found for pair in trace.kernels}

    def missing(self) -> set[str]:
        key, used = self.kind.type.upper(), {name for name, _ in self.proven}
        for (entry, _), found in self.traces.items():
            if self.claims[entry].passing_backward[self.kind.type]:
                used |= {name for trace in found for names in trace.backward.values() for name in names}
        used -= set(MISSING_THOUGH_REACHED.get(self.kind.type, ()))
        used = {each for name in used for each in self.natives.family(name)}
        return {name for name in self.natives.kernels - used - set(FALL_BACK) if self.natives.lacks(name, key)}

    def refused(self, missing: set[str]) -> dict[str, set[torch.dtype]]:
        """A kernel is to blame if it is the only one that a refused sample reaches and no passing sample does."""
        blamed: dict[str, set[torch.dtype]] = defaultdict(set)
        for (entry, dtype), found in self.traces.items():
            if dtype not in self.claims[entry].refused[self.kind.type]:
                continue
            own = REFUSE_BY_THEMSELVES.get(self.kind.type, {}).get(entry)
            for trace in found:
                suspects = trace.kernels - self.proven
                if own is not None and not suspects:
                    blamed[own].add(dtype)
                elif len(suspects) == 1 and (pair := suspects.pop())[1] is dtype and pair[0] not in missing:
                    for name in self.natives.family(pair[0]):
                        blamed[name].add(dtype)
        return blamed

    def missing_backward(self, everything: list[Trace], missing: set[str]) -> dict[str, str]:
        """By forward kernel, a missing one that its backward always needs."""
        needs: dict[str, set[str]] = {}
        for trace in everything:
            for forward, names in trace.backward.items():
                needs[forward] = needs.get(forward, missing) & names
        return {name: min(needed) for name, needed in needs.items() if needed and name and name not in missing}

    def written(self, more: list[Trace]) -> dict[str, Any]:
        everything = [*itertools.chain(*self.traces.values()), *more]
        missing = self.missing()
        refused, backward = self.refused(missing), self.missing_backward(everything, missing)
        falls_back = set(FALL_BACK) if self.kind.fallback_switch else set()
        notable = missing | set(refused) | set(backward) | falls_back | {*self.kind.checks, *self.kind.backward_checks}
        callers = defaultdict(set)
        passing = (
            found
            for (entry, dtype), found in self.traces.items()
            if dtype in self.claims[entry].passing[self.kind.type]
        )
        avoided = {pair for found in passing for trace in found for pair in trace.callers if pair[1] in missing}
        for caller, name in {pair for trace in everything for pair in trace.callers if pair[1] in notable} - avoided:
            callers[caller].update(each for each in self.natives.family(name) if each in notable)
        for name in notable:
            if not re.search(r"backward|mkldnn|slow_conv|quantize|^_test|foobar", name):
                callers[caller_name(name.partition(".")[0])].add(name)
        for claim in self.claims.values():
            for alias in claim.info.aliases:
                if (own := caller_name(claim.info.name)) in callers:
                    callers[caller_name(alias.name)] |= callers[own]
        reached = set().union(*callers.values())
        extra = defaultdict(set)
        for claim in (each for each in self.claims.values() if each.on_cpu):
            for name in (claim.info.name, *(each.name for each in claim.info.aliases)):
                extra[caller_name(name)] |= (claim.passing[self.kind.type] - claim.on_cpu) & WIDER.keys()
        return {
            "torch": ".".join(torch.__version__.split(".")[:2]),
            "autocast": dict(autocast_policies(self.kind)),
            "missing": sorted(missing & reached),
            "missing_backward": backward,
            "falls_back": sorted(falls_back),
            "refused": {name: sorted(map(name_of_dtype, dtypes)) for name, dtypes in refused.items()},
            "extra": {name: sorted(map(name_of_dtype, dtypes)) for name, dtypes in extra.items() if dtypes},
            "callers": {name: sorted(names) for name, names in callers.items()},
        }


_LISTS = {"LOWER_PRECISION_FP": "low", "FP32": "float32", "FP32_SET_OPT_DTYPE": "float32_result", "PROMOTE": "widest"}
_UNLISTED = {
    "binary_cross_entropy": "banned",
    **dict.fromkeys(("norm.Scalar", "norm.ScalarOpt_dim", "batch_norm"), "float32"),
    **dict.fromkeys(("_mps_convolution", "cudnn_convolution", "cudnn_convolution_transpose"), "low"),
}
"""Those that autocast_mode.cpp registers by itself."""
_RECURRENT = [f"{name}.{form}" for name in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("input", "data")]


def autocast_policies(kind: GpuKind) -> Iterator[tuple[str, str]]:
    """The dispatcher says which operators have an autocast kernel, and the header what each does."""
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text().replace("\\\n", "")
    policies = dict(_UNLISTED)
    for title, policy in _LISTS.items():
        [members] = re.findall(rf"#define AT_FORALL_{title}\(_\)(.*)", header)
        policies |= {each.replace(", ", "."): policy for each in re.findall(r"_\((.*?)\)", members)}
    if kind.type == "mps":
        policies["conv_transpose3d.input"] = "float32"  # MPS has no such kernel in half precision.
    for name in torch._C._dispatch_get_registrations_for_dispatch_key(f"Autocast{kind.type.upper()}"):
        if name.startswith("aten::") and name != "aten::_cudnn_rnn":
            yield name.removeprefix("aten::"), policies[name.removeprefix("aten::")]
    if kind.type == "cuda":
        yield from dict.fromkeys(_RECURRENT, "low").items()  # They end in _cudnn_rnn, which AutocastRNN.cpp casts for.


def as_json(table: dict[str, Any]) -> str:
    """One row a line, so that a new torch gives a readable diff."""

    def section(value: Any) -> str:
        if isinstance(value, dict):
            return "{\n" + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value[key])}" for key in sorted(value)) + "\n}"
        return json.dumps(value, indent=2)

    return "{\n" + ",\n".join(f'"{name}": {section(value)}' for name, value in table.items()) + "\n}\n"


def main() -> None:
    warnings.simplefilter("ignore")
    natives, claims = Natives(), load_claims()
    hooked = frozenset(natives.kernels | {*OPAQUE, *FALL_BACK})
    traces = sweep(claims, hooked)
    more = [trace for call in MORE_CALLS if (trace := traced(call, hooked))]
    for kind in (cuda.CUDA, mps.MPS):
        path, text = TABLES / f"{kind.type}.json", as_json(Table(kind, natives, claims, traces).written(more))
        if "--check" not in sys.argv:
            path.write_text(text)
        elif text != path.read_text():
            sys.exit(f"{path} is not what torch {torch.__version__} generates")


if __name__ == "__main__":
    main()
