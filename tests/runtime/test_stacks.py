"""Training libraries, used as their documentation shows, on simulated GPUs.

Each script in stacks/ ends by printing a device and a number, and has a bug at its "planted" line if given "bug".
"""

import importlib.util
import math
import re
import sys
from pathlib import Path

import pytest

STACKS = Path(__file__).parent / "stacks"
slow = pytest.mark.slow


@pytest.fixture
def launch(workspace, loopback):
    def launch(script, variant, gpus=None, launcher=()):
        assert importlib.util.find_spec(script.partition("_")[0]), "install requirements/slow.txt"
        runner = ["-m", "devtypes", "run", "--strict", "--gpus", str(gpus), *launcher] if gpus else []
        workspace.environment |= {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
        return workspace.run(sys.executable, *runner, STACKS / f"{script}.py", variant)

    return launch


def result(done):
    assert done.returncode == 0, done.stderr
    assert "StrictWarning" not in done.stderr
    [(device, number)] = re.findall(r"^result (\S+) (\S+)$", done.stdout, re.MULTILINE)
    return device, float(number)


def assert_names_the_planted_line(done, script):
    text = (STACKS / f"{script}.py").read_text().splitlines()
    [line] = [number for number, each in enumerate(text, start=1) if each.endswith("# planted")]
    assert done.returncode != 0
    assert re.search(rf"(decided at|called from) \S*{script}.py:{line}:", done.stderr), done.stderr


@pytest.mark.parametrize(
    ("script", "gpus"),
    [
        ("safetensors_files", 2),
        ("accelerate_loop", 1),
        pytest.param("transformers_trainer", 1, marks=slow),
        pytest.param("transformers_generate", 2, marks=slow),
        pytest.param("lightning_fit", 1, marks=slow),
        pytest.param("lightning_fit", 2, marks=slow),
        pytest.param("torchmetrics_collection", 2, marks=slow),
        pytest.param("kornia_pipeline", 2, marks=slow),
        pytest.param("diffusers_sampling", 2, marks=slow),
    ],
)
def test_same_result_as_on_the_cpu_and_a_planted_bug_is_named(script, gpus, launch):
    (cpu, expected), (gpu, got) = result(launch(script, "right")), result(launch(script, "right", gpus))
    assert (cpu, gpu[:4]) == ("cpu", "cuda")
    assert got == pytest.approx(expected, rel=1e-6)
    assert_names_the_planted_line(failed := launch(script, "bug", gpus), script)
    if (script, gpus) == ("lightning_fit", 2):
        assert "devtypes, on rank 1:" in failed.stderr


@slow
@pytest.mark.parametrize(
    ("script", "variant"),
    [
        ("transformers_trainer", "fp16"),
        ("transformers_trainer", "bf16"),
        ("accelerate_loop", "fp16"),
        ("lightning_fit", "fp16"),
    ],
)
def test_mixed_precision_is_close_but_not_equal(script, variant, launch):
    (_, full), (device, mixed) = result(launch(script, "right", 1)), result(launch(script, variant, 1))
    assert device == "cuda:0"
    assert mixed != full
    assert mixed == pytest.approx(full, rel=0.1)


@slow
def test_a_model_split_by_device_map(launch):
    expected = result(launch("transformers_generate", "right"))[1]
    assert result(launch("transformers_generate", "split", 2))[1] == pytest.approx(expected, rel=1e-6)


@slow
def test_the_trainer_uses_data_parallel_on_two_gpus(launch):
    assert math.isfinite(result(launch("transformers_trainer", "right", 2))[1])


@slow
def test_accelerate_on_two_ranks(launch, torchrun):
    expected = result(launch("accelerate_loop", "right"))[1]
    assert result(launch("accelerate_loop", "right", 2, torchrun))[1] == pytest.approx(expected, rel=1e-5)
