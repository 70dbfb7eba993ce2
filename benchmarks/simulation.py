"""The cost of simulated GPUs, with origins on, beside an empty function mode and the plain CPU.

    python benchmarks/simulation.py

Times are CPU time on one thread: the best of several rounds, with the contenders interleaved.
"""

import contextlib
import gc
import resource
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import devtypes

Step = Callable[[], object]


class EmptyMode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def simulated() -> Iterator[None]:
    with devtypes.simulate(gpus=2), devtypes.strict():
        yield


CONTENDERS: dict[str, tuple[Callable[[], Any], str]] = {
    "plain": (contextlib.nullcontext, "cpu"),
    "empty mode": (EmptyMode, "cpu"),
    "simulated": (simulated, "cuda:1"),
}
TINY = {
    "x + y": lambda x, y: x + y,
    "x * 2": lambda x, y: x * 2,
    "x.add_(y)": lambda x, y: x.add_(y),
    "x @ y": lambda x, y: x @ y,
    "F.relu(x)": lambda x, y: nn.functional.relu(x),
    "x.view(-1)": lambda x, y: x.view(-1),
    "x[0]": lambda x, y: x[0],
    "x.sum()": lambda x, y: x.sum(),
    "torch.cat([x, y])": lambda x, y: torch.cat([x, y]),
    "x.to(y.device)": lambda x, y: x.to(y.device),
    "x.cpu(), a copy when simulated": lambda x, y: x.cpu(),
    "torch.zeros(4)": lambda x, y: torch.zeros(4),
    "torch.zeros_like(x)": lambda x, y: torch.zeros_like(x),
    "torch.zeros(4, device=x.device)": lambda x, y: torch.zeros(4, device=x.device),
}


class Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.body = nn.Sequential(*convolution(before, after, 3, stride), nn.ReLU(), *convolution(after, after, 3, 1))
        self.shortcut = nn.Sequential(*convolution(before, after, 1, stride) if stride > 1 else ())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


def convolution(before: int, after: int, size: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after)]


def resnet18() -> nn.Module:
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    stem = [*convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    return nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head)


def training_step(model: nn.Module, shape: tuple[int, ...], device: str) -> Step:
    optimizer = torch.optim.SGD(model.to(device).parameters(), lr=0.01, momentum=0.9)

    def step() -> float:
        images, labels = torch.randn(shape).to(device), torch.zeros(shape[0], dtype=torch.long).to(device)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def seconds(step: Step, calls: int) -> float:
    start = time.process_time()
    for _ in range(calls):
        step()
    return (time.process_time() - start) / calls


def best_times(prepare: Callable[[str], Step], calls: int, rounds: int, bursts: int = 1) -> dict[str, float]:
    """A short burst is likelier than a long one to run undisturbed."""
    best = dict.fromkeys(CONTENDERS, float("inf"))
    for _ in range(rounds):
        for name, (context, device) in CONTENDERS.items():
            with context():
                step = prepare(device)
                step()
                best[name] = min(best[name], *(seconds(step, calls) for _ in range(bursts)))
    return best


def tiny_step(operation: Callable[..., object], device: str) -> Step:
    x, y = torch.zeros(4, 4, device=device), torch.zeros(4, 4, device=device)
    return lambda: operation(x, y)


def peak_memory() -> float:
    """In MiB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}")
    with simulated():
        step = training_step(nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2)), (4, 8), "cuda:1")
        for done in range(1, 10_001):
            step()
            if done in (1_000, 10_000):
                gc.collect()
                objects = len(gc.get_objects())
                print(f"after {done} steps: peak {peak_memory():.1f} MiB, {objects} Python objects")
    for name, operation in TINY.items():
        best = best_times(
            lambda device, operation=operation: tiny_step(operation, device), calls=200, rounds=9, bursts=15
        )
        times = ", ".join(f"{contender} {1e6 * each:.2f} us" for contender, each in best.items())
        print(f"{name:32} {best['simulated'] / best['empty mode']:.2f}x the empty mode ({times})")
    best = best_times(lambda device: training_step(resnet18(), (8, 3, 64, 64), device), calls=3, rounds=7)
    times = ", ".join(f"{contender} {1e3 * each:.0f} ms" for contender, each in best.items())
    print(f"ResNet-18 step, 8 images of 64x64: {best['simulated'] / best['plain']:.2f}x the plain CPU ({times})")
    with simulated():
        step = training_step(resnet18(), (8, 3, 64, 64), "cuda:1")
        spent = {}
        for dtype in (torch.float32, torch.float16, torch.bfloat16) * 3:
            with torch.autocast("cuda", dtype, enabled=dtype is not torch.float32):
                spent[dtype] = min(spent.get(dtype, float("inf")), seconds(step, 1))
    for dtype in (torch.float16, torch.bfloat16):
        print(f"The same under autocast to {dtype}: {spent[dtype] / spent[torch.float32]:.2f}x float32")


if __name__ == "__main__":
    main()
