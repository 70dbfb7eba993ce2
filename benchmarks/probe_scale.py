"""Measures the probe's CPU time on generated projects of growing size. One function in five has a fault.

Usage: python probe_scale.py [NUMBER_OF_FUNCTIONS ...]
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

PER_FILE = 10
FUNCTION = """
def shift_{number}(x: torch.Tensor, wide=False):
    if wide:
        x = torch.cat([x, x.new_zeros(x.shape)])
    return x + torch.ones(x.shape{device})
"""


def seconds_for(count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pyproject.toml").touch()
        for first in range(0, count, PER_FILE):
            numbers = range(first, min(first + PER_FILE, count))
            functions = [FUNCTION.format(number=n, device=", device=x.device" if n % 5 else "") for n in numbers]
            Path(folder, f"part_{first}.py").write_text("import torch\n" + "".join(functions))
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, "-m", "devtypes", "probe", "--jobs", "0", "."]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        assert f"{count} of {count} function" in done.stdout.splitlines()[-1], done.stdout
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


for count in map(int, sys.argv[1:] or ["1", "100", "1000"]):
    print(f"{count} functions: {seconds_for(count):.1f} s")
