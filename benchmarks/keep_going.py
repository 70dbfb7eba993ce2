"""The cost of keeping going, beside a plain simulation, and its memory when one fault repeats.

    python benchmarks/keep_going.py

Times are CPU time on one thread: the best of several rounds, with the contenders interleaved.
"""

import gc
import time
from collections.abc import Callable

import torch
from simulation import TINY, Step, peak_memory, resnet18, tiny_step, training_step
from torch import nn

import devtypes


def ratio(prepare: Callable[[], Step], calls: int, rounds: int) -> float:
    best = {False: float("inf"), True: float("inf")}
    for _ in range(rounds):
        for keep_going in best:
            with devtypes.simulate(keep_going=keep_going):
                step = prepare()
                step()
                start = time.process_time()
                for _ in range(calls):
                    step()
                best[keep_going] = min(best[keep_going], time.process_time() - start)
    return best[True] / best[False]


def small_network() -> nn.Module:
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2))


def main() -> None:
    torch.set_num_threads(1)
    with devtypes.simulate(keep_going=True) as run:
        x = torch.zeros(4, device="cuda")
        for done in range(1, 100_001):
            x = x + torch.ones(4)
            if done in (1_000, 100_000):
                gc.collect()
                print(f"after {done} faults: peak {peak_memory():.1f} MiB, {len(gc.get_objects())} Python objects")
    print(f"{len(run.findings)} finding")
    for name, operation in TINY.items():
        print(f"{name:32} {ratio(lambda operation=operation: tiny_step(operation, 'cuda:1'), 2_000, 7):.2f}x")
    print(f"A step of two tiny layers: {ratio(lambda: training_step(small_network(), (4, 8), 'cuda'), 200, 9):.2f}x")
    print(f"A step of ResNet-18: {ratio(lambda: training_step(resnet18(), (8, 3, 64, 64), 'cuda'), 2, 5):.2f}x")


if __name__ == "__main__":
    main()
