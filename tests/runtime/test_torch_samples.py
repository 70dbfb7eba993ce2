import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "benchmarks" / "simulated_samples.py"


@pytest.mark.parametrize("every", ["12", pytest.param("1", marks=pytest.mark.slow)])
def test_torchs_own_samples_run_on_a_simulated_gpu(every, workspace):
    done = workspace.run(sys.executable, SCRIPT, "--every", every, "--samples", "3", timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.usefixtures("tables_torch")
@pytest.mark.parametrize("samples", ["1", pytest.param("8", marks=pytest.mark.slow)])
def test_the_oracles_agree_but_for_the_explained_exceptions(samples, workspace):
    done = workspace.run(sys.executable, ROOT / "tools/ask_oracles.py", "--samples", samples, timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
    entries = [int(each) for each in re.findall(r"of (\d+) entries", done.stdout)]
    assert len(entries) == 8 and min(entries) > 200, done.stdout


@pytest.mark.usefixtures("tables_torch")
@pytest.mark.slow
def test_the_tables_of_kernels_are_what_torch_generates(workspace):
    done = workspace.run(sys.executable, ROOT / "tools/generate_kernel_tables.py", "--check", timeout=1800)
    assert done.returncode == 0, done.stderr
