"""A guess lowers a failure that was seen to `possible` and names itself. Turned off, it leaves the finding `seen`."""

import json
import re
import sys
import textwrap

import pytest

from devtypes._rules import guesses

LIFTED = """
    import torch
    from matplotlib import pyplot as charts
    from torch import nn

    USE_CUDA = torch.cuda.is_available()

    def plot_curve(x):
        return x + torch.ones(2)  # plotting-name

    def collate(x):
        return x + torch.ones(2)  # data-loading-name

    def mix_dataset(x):
        return x + torch.ones(2)  # dataset-name

    def draw(x):
        charts.plot(x.detach().numpy())  # plotting-library

    def look_alike(x, plt):
        plt.append(x.detach().numpy())  # seen

    def packed(x, lengths):
        return nn.utils.rnn.pack_padded_sequence(x, lengths)  # cpu-argument

    def on_request(x):
        extra = torch.ones(2)  # gpu-branch
        return x + (extra.cuda() if USE_CUDA else extra)

    def staged(x, where):
        return x + torch.ones(2, device=where)  # device-from-caller

    class ShowAttendTell(nn.Module):
        def forward(self, x):
            return x + torch.ones(2)  # seen
"""
TESTS = """
    import app, torch

    def test_all():
        x = torch.ones(2)
        app.plot_curve(x), app.collate(x), app.mix_dataset(x), app.draw(x), app.look_alike(x, [])
        app.packed(torch.ones(2, 2), torch.tensor([2, 1])), app.on_request(x)
        app.staged(x, "cpu"), app.ShowAttendTell()(x)
"""
PROBED = """
    import torch
    from torch import nn

    class Smoothed(nn.Module):
        def forward(self, counts):
            return counts + torch.ones(4)  # lengths-name

    class Sized(nn.Module):
        def forward(self, n):
            return n + torch.ones(4)  # argument-name

    class Weighted(nn.Module):
        def __init__(self, weight):
            super().__init__()
            self.register_buffer("weight", weight.abs() + torch.ones(4))  # input-on-cpu

        def forward(self, x):
            return x * self.weight

    class Compares(nn.Module):
        def forward(self, x, device="cpu"):
            return x + (torch.ones(1).to(x.device) if device == "cuda" else torch.ones(1))  # device-given-otherwise
"""
FLAGS = ["--min-confidence=possible", "--format=json", "--output=found.json"]
COMMANDS = {
    "tests": [sys.executable, "-m", "pytest", "--devtypes-on=cuda", *(f"--devtypes-{flag[2:]}" for flag in FLAGS)],
    "probe": ["devtypes", "probe", *FLAGS, "app.py"],
}


@pytest.mark.parametrize("is_disabled", [False, True])
@pytest.mark.parametrize(("engine", "source"), [("tests", LIFTED), ("probe", PROBED)], ids=["tests", "probe"])
def test_each_marked_line_names_its_guess(workspace, engine, source, is_disabled):
    lines = enumerate(textwrap.dedent(source).lstrip("\n").splitlines(), start=1)
    marks = {number: mark[1] for number, line in lines if (mark := re.search(r"# ([\w-]+)$", line))}
    # A control run with the lengths on the CPU would lower that finding in the place of its own guess.
    disabled = sorted({*marks.values(), "input-on-cpu"} - {"seen"}) if is_disabled else []
    workspace.write("pyproject.toml", f"[tool.devtypes]\ndisable-guesses = {disabled}\npackages = ['app']\n")
    workspace.write("app.py", source)
    workspace.write("test_app.py", TESTS)
    workspace.write("matplotlib/pyplot.py", "def plot(values): ...")
    workspace.write("matplotlib/__init__.py", "")
    done = workspace.run(*COMMANDS[engine])
    rows = map(json.loads, (workspace.root / "found.json").read_text().splitlines())
    assert {row["line"]: (row["confidence"], row["guesses"]) for row in rows} == {
        line: ("seen", []) if is_disabled or mark == "seen" else ("possible", [mark]) for line, mark in marks.items()
    }, done.stdout
    assert done.returncode == (engine == "tests" or is_disabled)


@pytest.mark.parametrize(
    "command",
    [["devtypes", "check", "."], ["devtypes", "probe", "."], ["devtypes", "run", "net.py"], COMMANDS["tests"]],
    ids=["check", "probe", "run", "tests"],
)
def test_an_unknown_id_is_an_error(workspace, command):
    workspace.write_faulty()
    workspace.write("pyproject.toml", "[tool.devtypes]\ndisable-guesses = ['tensor-names']\n")
    done = workspace.run(*command)
    assert done.returncode in (2, pytest.ExitCode.USAGE_ERROR)
    assert re.search(r'no guess "tensor-names".*did you mean "tensor-name"', done.stderr)
    assert "Traceback" not in done.stderr


def test_every_guess_has_an_id_of_its_own_and_a_sentence():
    defined = [value for value in vars(guesses).values() if isinstance(value, guesses.Guess)]
    assert defined == list(guesses.TABLE.values())
    for guess in defined:
        assert re.fullmatch(r"[a-z]+(-[a-z]+)+", guess.id)
        assert re.fullmatch(r"[A-Z].{20,}\.", guess.description)


def test_a_constructor_that_declares_a_tensor_must_take_one_on_the_gpu(workspace):
    workspace.write(
        "app.py",
        """
        import torch

        class Weighted(torch.nn.Module):
            def __init__(self, weight: torch.Tensor):
                super().__init__()
                self.register_buffer("weight", weight + torch.ones(4))

            def forward(self, x):
                return x * self.weight
        """,
    )
    done = workspace.run(*COMMANDS["probe"])
    rows = map(json.loads, (workspace.root / "found.json").read_text().splitlines())
    assert [(row["line"], row["confidence"], row["guesses"]) for row in rows] == [(6, "seen", [])], done.stdout
    assert done.returncode == 1
