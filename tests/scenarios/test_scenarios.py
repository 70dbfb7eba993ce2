"""Each scenario, through one real pytest run on a project whose comments mark each line to be reported, and how."""

import json
import re
import shlex
import sys
import textwrap

import pytest

LIBRARY = """
    import argparse, functools, pickle
    import numpy as np
    import torch
    from torch import nn

    DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

    class Stored(nn.Module):
        def __init__(self, device=None):
            super().__init__()
            self.device, self.weight = device, nn.Parameter(torch.ones(2, device=device))

        def forward(self, x):
            return x * self.weight * torch.ones(2, device=self.device)  # device-mismatch moved

    class Cost(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = torch.from_numpy(x.detach().cpu().numpy())  # device-mismatch moved
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.slope

    def cost(x):
        return Cost.apply(x).sum()

    @torch.jit.script
    def scripted(x):
        return torch.cat([torch.ones(1), x])  # device-mismatch moved

    def late_branch(x, step):
        return x + torch.ones(2) if step == 20 else x + 1  # device-mismatch moved

    def forgive(error):
        raise error

    def raised_again(x):
        try:
            return x + torch.ones(2)  # device-mismatch moved
        except RuntimeError as error:
            forgive(error)

    def filled(size, like=None):
        return torch.ones(size) if like is None else like.new_ones(size)

    def first_caller(x):
        return x + filled(2)  # device-mismatch moved

    def second_caller(x):
        return x * filled(2)  # device-mismatch moved

    def noise(x):
        return torch.randn(x.shape)  # device-result moved

    def feed(model, x):
        model(torch.zeros(2))  # device-result moved
        return x + 1

    class Whiten(nn.Module):
        def __init__(self, data):
            super().__init__()
            self.register_buffer("spread", data + torch.ones(2))  # device-mismatch built-on-gpu

    class Centre:
        def fit(self, rows, device="cpu"):
            return rows.to(device) * torch.ones(2)  # device-mismatch built-on-gpu

    class Fade(nn.Module):
        ramp = None

        def forward(self, x):
            if self.ramp is None:
                self.ramp = torch.ones(2, device=x.device)  # device-unregistered moved-after-use
            return x * self.ramp

    class Pair:
        def __init__(self, a, b):
            self.a = a
            self.b = b  # device-unregistered moved-after-use

        def to(self, device):
            self.a = self.a.to(device)
            return self

        def total(self):
            return self.a + self.b

    def at_import():
        return torch.ones(2).to(DEVICE) + torch.zeros(2)  # device-mismatch own-choice

    def main(argv):
        parser = argparse.ArgumentParser()
        parser.add_argument("--device")
        return torch.ones(2, device=parser.parse_args(argv).device).numpy()  # device-host-only own-choice

    def save(x, path):
        torch.save(x, path)

    def load(path):
        return torch.load(path)  # device-checkpoint load-on-cpu

    def table():
        '''It works after torch.set_default_device, too.'''
        return torch.ones(2) * torch.from_numpy(np.ones(2))  # device-mismatch default-device

    # Nothing below is at fault.
    def load_anywhere(path, map_location=None):
        return torch.load(path, map_location=map_location)

    def to_best_gpu(x):
        return x.cuda() if torch.cuda.is_available() else x

    def one_process_for_each_gpu():
        if torch.cuda.device_count() > 1:
            return torch.ones(2).cuda() + torch.ones(2)

    def on_cpu(x):
        return x.cpu(), torch.arange(2), torch.tensor(x.tolist())

    def masked(x, lengths):
        return x * (torch.arange(2) < lengths).to(x.device)

    def moves_its_input(rows, device):
        return torch.from_numpy(rows.numpy()).to(device)

    def wants_plain_name(x, device):
        extra = torch.ones(2).cuda() if device == "cuda" else torch.ones(2)
        return x.to(device) + extra

    class Told(nn.Module):
        def __init__(self, device):
            super().__init__()
            self.layer, self.device = nn.Linear(2, 2), device

        def forward(self, x):
            return self.layer(x) + torch.ones(2, device=self.device)

    class KeyedCache(nn.Module):
        def __init__(self):
            super().__init__()
            self.cache = {}

        def forward(self, x):
            return x * self.cache.setdefault(x.device, torch.ones(2, device=x.device))

    class Sampler(nn.Linear):
        def sample(self):
            self.last = self.weight + torch.randn_like(self.weight)

        def distance(self):
            return self.last - self.weight

    class Backend:
        def __init__(self):
            self.example = torch.ones(1)

        def zeros(self, x, like=None):
            return torch.zeros(x.shape) if like is None else like.new_zeros(x.shape)

        def ones(self):
            return torch.ones(2)

    class Lookup:
        def __init__(self, rows, device=None):
            self.rows, self._where = rows, device or torch.get_default_device()

        def values(self):
            return torch.ones(2).to(self._where)[self.rows]

    def recur(layer, packed):
        return layer(packed)[1]

    def add(x, y):
        return x + y
    """

CALLS = {
    "stored": "app.Stored()(x)",
    "backward": "app.cost(x.requires_grad_()).backward()",
    "scripted": "app.scripted(x)",
    "late_branch": "[app.late_branch(x, step) for step in range(30)]",
    "raised_again": "app.raised_again(x)",
    "callers": "app.first_caller(x), app.second_caller(x)",
    "results": "app.noise(x), app.feed(lambda y: y + 1, x)",
    "constructor": "app.Whiten(x)",
    "default": "app.Centre().fit(x)",
    "cache": "app.Fade()(x)",
    "own_to": "app.Pair(x, x + 1).total()",
    "choice": "app.at_import(), app.main(['--device', 'cpu']), app.one_process_for_each_gpu()",
    "files": "app.save(x, tmp_path / 'x'), app.load(tmp_path / 'x'), app.load_anywhere(tmp_path / 'x')",
    "default_device": "app.table()",
    "blameless": "app.to_best_gpu(x), app.on_cpu(x), app.masked(x, torch.tensor([1, 2])), app.add(x, x + 1)",
    "told": "app.moves_its_input(x, 'cpu'), app.wants_plain_name(x + 1, 'cpu'), app.Told('cpu')(x + 2)",
    "mid_step": "sampler = app.Sampler(2, 2); sampler.sample(), sampler.distance()",
    "backend": "app.Backend().zeros(x), app.Backend().ones()",
    "stored_name": "app.Lookup(torch.tensor([0, 1])).values()",
    "packed": "app.recur(torch.nn.GRU(1, 1), torch.nn.utils.rnn.pack_sequence([x[:, None]]))",
    "keyed_cache": "app.KeyedCache()(x)",
}


@pytest.fixture
def run(workspace):
    workspace.write("app.py", LIBRARY)
    tests = (f"def test_{name}(tmp_path):\n    x = torch.ones(2)\n    {call}\n" for name, call in CALLS.items())
    workspace.write("test_app.py", "import app, torch\n" + "".join(tests))

    def run(*arguments):
        done = workspace.run(sys.executable, *arguments, "--devtypes-format=json", "--devtypes-output=found.json")
        return done, [json.loads(line) for line in (workspace.root / "found.json").read_text().splitlines()]

    return run


def test_the_default_scenarios_report_the_marked_lines(run):
    done, rows = run("-m", "pytest", "--devtypes-on=cuda")
    lines = enumerate(textwrap.dedent(LIBRARY).lstrip("\n").split("\n"), 1)
    marked = [(number, *mark.groups()) for number, line in lines if (mark := re.search(r"# (device-\S+) (\S+)", line))]
    assert [(row["line"], row["code"], row["scenario"]) for row in rows] == marked, done.stdout
    assert f"{len(CALLS)} passed" in done.stdout

    [cache] = [row for row in rows if '"ramp"' in row["message"]]
    assert [row["fix"]["edits"][0]["text"] for row in rows if row["code"] == "device-result"] == [
        ", device=x.device"
    ] * 2
    again, found = run(*shlex.split(cache["reproduce"])[1:])
    assert (again.returncode, [row["line"] for row in found]) == (1, [cache["line"]])


def test_mixed_inputs_runs_only_on_request(run):
    _, rows = run("-m", "pytest", "--devtypes-on=mps", "--devtypes-scenarios=mixed-inputs", "-k", "blameless or stored")
    source = textwrap.dedent(LIBRARY).lstrip("\n").split("\n")
    assert "return x + y" in [source[row["line"] - 1].strip() for row in rows]
    assert {row["scenario"] for row in rows} == {"mixed-inputs"}


def test_a_long_test_ends_in_a_further_scenario_once_it_has_taken_its_new_branches(workspace):
    library = """
        import torch

        def shift(x, late, device="cpu"):
            if late:
                return x.to(device) + torch.ones(2)
            return x.to(device) + 1
        """
    test = """
        import app, pytest, torch

        @pytest.fixture
        def steps():
            yield (steps := [])
            app.shift(torch.ones(2), False)
            print(len(steps), file=open("steps", "a"))

        def test_shift(steps):
            for step in range(3000):
                steps.append(app.shift(torch.ones([2] * (1 + step % 4)), step == 100))
        """
    workspace.write("app.py", library)
    workspace.write("test_app.py", test)
    flags = ["--devtypes-on=cuda", "--devtypes-allow-writes", "--devtypes-scenarios=built-on-gpu"]
    done = workspace.run(sys.executable, "-m", "pytest", *flags)
    assert "app.py:5: error" in done.stdout and "could not run" not in done.stdout, done.stdout
    plain, moved, *further = map(int, (workspace.root / "steps").read_text().split())
    assert plain == moved == 3000 and further and all(100 < steps < 3000 for steps in further)


def test_a_project_that_sets_a_default_gpu_is_taken_to_be_used_so(workspace):
    library = """
        import numpy as np
        import torch

        def use_gpu():
            torch.set_default_device("cuda")

        def shift(x):
            return x + torch.ones(2)

        def scale(x):
            return x * torch.from_numpy(np.ones(2))
        """
    workspace.write("app.py", library)
    workspace.write(
        "test_app.py", "import app, torch\ndef test_both():\n    assert app.scale(app.shift(torch.ones(2)))[0]\n"
    )
    flags = [
        "--devtypes-on=cuda",
        "--devtypes-format=json",
        "--devtypes-output=found",
        "--devtypes-min-confidence=possible",
    ]
    workspace.run(sys.executable, "-m", "pytest", *flags)
    rows = map(json.loads, (workspace.root / "found").read_text().splitlines())
    assert [(row["line"], row["guesses"]) for row in rows] == [(8, ["project-sets-default"]), (11, [])]
