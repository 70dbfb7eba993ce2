"""No name hides a bug from an engine that runs the code."""

import json
import sys

import pytest

# A folder, a class, a method that `forward` calls, and its argument. Some guess reacts to each row but the first.
NAMES = [
    ("core", "Shift", "apply_shift", "x"),
    ("plots", "Shift", "compute", "counts"),
    ("vis", "VisEncoder", "encode", "lengths"),
    ("models", "ShowAttendTell", "show", "sizes"),
    ("datasets", "Normalise", "scale", "offsets"),
    ("layers", "DatasetMixer", "mix", "shape"),
    ("data", "Collator", "collate_fn", "batch"),
    ("dataloaders", "Stage", "train_dataloader", "n"),
    ("transforms", "RandomShift", "plot_curve", "image_np"),
    ("augmentations", "Display", "imshow", "cpu_features"),
    ("examples", "Demo", "build_model", "labels"),
    ("tutorials", "Lesson", "init_weights", "mask"),
    ("preprocessing", "Loader", "load_pretrained", "root"),
    ("visualization", "Visualize", "from_latent", "checkpoint"),
    ("notebooks", "Mover", "move_to", "config"),
    ("docs", "ImageDataset", "set_device", "dev"),
    ("devices", "OnGpu", "to_numpy", "use_cuda"),
    ("cpu", "CpuOnly", "setup", "pretrained"),
    ("latest", "TestTimeShift", "test_step", "temperature"),
    ("viz", "_Private", "_helper", "dtype"),
]
MODULE = """
    import torch


    class {kind}(torch.nn.Module):
        def forward(self, {argument}):
            return self.{method}({argument})

        def {method}(self, {argument}):
            return {argument} + torch.ones(4)
"""
LINE = 9


@pytest.fixture
def project(workspace):
    """The bug under each set of names, with a test that calls its method and a script that uses it on a GPU."""
    workspace.write("pyproject.toml", "")
    workspace.write("app/__init__.py", "")
    tests, script = ["import torch"], ["import torch"]
    for number, (folder, kind, method, argument) in enumerate(NAMES):
        workspace.write(f"app/{folder}/__init__.py", "")
        workspace.write(f"app/{folder}/net.py", MODULE.format(kind=kind, method=method, argument=argument))
        imported = f"from app.{folder}.net import {kind} as Net{number}"
        tests += [imported, f"def test_{number}(): Net{number}().{method}(torch.ones(4))"]
        script += [imported, f"Net{number}().cuda()(torch.ones(4, device='cuda'))"]
    workspace.write("test_app.py", "\n".join(tests))
    workspace.write("train.py", "\n".join(script))
    return workspace


FLAGS = ["--min-confidence=possible", "--format=json", "--output=found.json"]
COMMANDS = {
    "probe": ["devtypes", "probe", *FLAGS, "app"],
    "tests": [sys.executable, "-m", "pytest", "--devtypes-on=cuda", *(f"--devtypes-{flag[2:]}" for flag in FLAGS)],
    "run": ["devtypes", "run", "--keep-going", *FLAGS, "train.py"],
}


@pytest.mark.parametrize("engine", COMMANDS)
def test_one_bug_under_20_sets_of_names_is_reported_each_time(project, engine):
    done = project.run(*COMMANDS[engine])
    rows = [json.loads(line) for line in (project.root / "found.json").read_text().splitlines()]
    expected = sorted((f"app/{folder}/net.py", LINE, "device-mismatch") for folder, *_ in NAMES)
    assert sorted((row["file"], row["line"], row["code"]) for row in rows) == expected, done.stdout + done.stderr
    assert len(expected) == 20
    # A finding is either seen, or says which guess lowered it.
    assert {(row["confidence"], bool(row["guesses"])) for row in rows} <= {("seen", False), ("possible", True)}
    assert next(row for row in rows if row["file"] == "app/core/net.py")["confidence"] == "seen"
