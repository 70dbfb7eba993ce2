"""The cost of each method of containment, beside a process that is not contained.

    python benchmarks/containment.py

Times are CPU time on one thread: the best of several rounds, with the contenders interleaved. Each contender is a child
that has already written a file, so that its reads take the slower path.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from devtypes._containment.scratch import scratch_folder

ROUNDS, FILES, FILE_SIZE = 25, 200, 100_000
WORK = ("A step of ResNet-18", "A step of two tiny layers", "Reading a file of 100 kB")


def serve(data: Path) -> None:
    """Do each piece of work that the parent names, and answer with the time that it took."""
    import torch
    from keep_going import small_network
    from simulation import resnet18, training_step

    import devtypes

    torch.set_num_threads(1)
    torch.save(torch.ones(1), data.with_name(f"{os.getpid()}.pt"))
    files = sorted(data.iterdir())
    with devtypes.simulate(keep_going=True):
        steps: list[tuple[Callable[[], object], int]] = [
            (training_step(resnet18(), (8, 3, 64, 64), "cuda"), 1),
            (training_step(small_network(), (4, 8), "cuda"), 100),
            (lambda: [len(file.read_bytes()) for file in files], 1),
        ]
        for line in sys.stdin:
            step, calls = steps[int(line)]
            start = time.process_time()
            for _ in range(calls):
                step()
            print(time.process_time() - start, flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        (data := Path(folder, "data")).mkdir()
        for number in range(FILES):
            (data / str(number)).write_bytes(os.urandom(FILE_SIZE))
        command, pipes = [sys.executable, __file__, str(data)], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        children, scratches = {"plain": stack.enter_context(subprocess.Popen(command, bufsize=0, **pipes))}, {}
        methods = ["overlay", "backstop", "guard"]
        for method in methods:
            scratch = stack.enter_context(scratch_folder())
            if methods.index(method) >= methods.index(scratch.method):  # Else this machine does not allow it.
                scratches[method] = replace(scratch, method=method)
                children[method] = stack.enter_context(scratches[method].start(command, bufsize=0, **pipes))
        for number, name in enumerate(WORK):
            best = dict.fromkeys(children, float("inf"))
            for _ in range(ROUNDS):
                for method, child in children.items():
                    child.stdin.write(b"%d\n" % number)
                    best[method] = min(best[method], float(child.stdout.readline()))
            print(f"{name:28}", *(f"{method} {best[method] / best['plain']:.2f}x" for method in scratches), sep="  ")
        for method, scratch in scratches.items():
            files = (os.path.join(root, name) for root, _, names in os.walk(scratch.folder) for name in names)
            print(
                f"{method}: read {FILES * FILE_SIZE:,} bytes, stored {sum(os.lstat(file).st_size for file in files):,}"
            )


if __name__ == "__main__":
    serve(Path(sys.argv[1])) if sys.argv[1:] else main()
