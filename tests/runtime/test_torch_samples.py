import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "simulated_samples.py"


@pytest.mark.parametrize("every", ["12", pytest.param("1", marks=pytest.mark.slow)])
def test_torchs_own_samples_run_on_a_simulated_gpu(every, workspace):
    done = workspace.run(sys.executable, SCRIPT, "--every", every, "--samples", "3", timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
