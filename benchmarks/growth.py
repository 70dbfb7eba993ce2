"""How the cost of one file grows with its findings, for several kinds of code.

Usage: python benchmarks/growth.py [--size N] [KIND...]

Each kind is checked with N findings and with ten times as many, with every repair worked out (--diff).
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

MODULE = "class Net(torch.nn.Module):\n    def __init__(self):\n        super().__init__()\n"


def times(count: int, template: str) -> str:
    return "".join(template.replace("#", str(number)) for number in range(count))


def notebook(count: int) -> str:
    outputs = [{"data": {"application/json": {"x": [0.5] * 2000}}}]
    sources = ["import torch\nx = torch.ones(3).cuda()", *(f"y{n} = x + torch.ones(3)" for n in range(count))]
    return json.dumps({"cells": [{"cell_type": "code", "source": text, "outputs": outputs} for text in sources]})


KINDS: dict[str, Callable[[int], str]] = {
    "statements": lambda n: "def f(x: torch.Tensor):\n" + times(n, "    y# = x + torch.ones(3)\n"),
    "functions": lambda n: times(n, "def f#(x: torch.Tensor):\n    return x + torch.ones(3)\n"),
    "script": lambda n: "x = torch.ones(3).cuda()\n" + times(n, "y# = x + torch.ones(3)\n"),
    "moves": lambda n: "def f(x: torch.Tensor):\n" + times(n, "    y# = torch.ones(3).cuda()\n    x + y#\n"),
    "dropped": lambda n: "def f(device):\n" + times(n, "    y# = torch.ones(3)\n    y#.to(device)\n    g(y#)\n"),
    "attributes": lambda n: (
        MODULE
        + times(n, "        self.a# = torch.ones(3)\n")
        + "    def forward(self, x):\n"
        + times(n, "        x = x + self.a#\n")
    ),
    "notebook": notebook,
}


def cost(kind: str, count: int) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        name, head = ("m.ipynb", "") if kind == "notebook" else ("m.py", "import torch\n")
        Path(folder, name).write_text(head + KINDS[kind](count))
        command = [sys.executable, "-m", "devtypes", "check", "--no-cache", "--diff", "--unsafe-fixes"]
        run = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(run.pid, 0)
        if os.waitstatus_to_exitcode(status) != 1:
            sys.exit(f"{kind}: the check found nothing, or failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"of {', '.join(KINDS)} (default: all)")
    parser.add_argument("--size", type=int, default=500)
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for kind in options.kinds or KINDS:
        small, large = (min(cost(kind, count) for _ in range(2)) for count in (options.size, 10 * options.size))
        time, memory = large[0] / small[0], large[1] / small[1]
        print(f"{kind:12} {small[0]:6.2f} s -> {large[0]:6.2f} s: {time:5.1f}x the time, {memory:5.1f}x the memory")


if __name__ == "__main__":
    main()
