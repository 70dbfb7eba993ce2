"""`pytest --devtypes-on`, through real pytest runs on a project whose comments mark each line to be reported."""

import json
import re
import sys
import textwrap

import pytest

LIBRARY = """
    import contextlib, dataclasses
    import numpy as np
    import torch, torch.utils.checkpoint
    from torch import nn

    USE_CUDA = torch.cuda.is_available()
    MEAN = torch.ones(2)  # device-mismatch

    def centred(x):
        return x - MEAN

    def documented(x):
        '''
        >>> documented(torch.ones(2)).tolist()
        [1.0, 2.0]
        '''
        return x + torch.arange(2)  # device-mismatch

    @dataclasses.dataclass
    class Batch:
        rows: dict

    def total(batch):
        return batch.rows["a"][0] + torch.zeros(2)  # device-mismatch

    def drawn(law):
        return law.sample() * torch.ones(2)  # device-mismatch

    def called_back(function, x):
        return function(x) + torch.zeros(2)  # device-mismatch

    def steps(x):
        for _ in range(2):
            yield x + torch.ones(2)  # device-mismatch

    def forced(x):
        return x + (torch.ones(2).cuda() if x.is_cuda else 1)  # device-hardcoded

    def score(x):
        return (2 * x).detach().numpy()  # device-host-only

    def silenced(x):
        return x + torch.ones(2)  # devtypes: ignore[device-mismatch]

    def weighted(x, weights):
        return x * torch.as_tensor(weights)  # device-mismatch

    def opted_out(x):
        return x + torch.ones(2)

    class Net(nn.Module):
        def __init__(self, prior, helpers):
            super().__init__()
            self.layer = nn.Linear(2, 2)
            self.prior = prior * torch.ones(2)  # device-mismatch
            self.helpers = helpers
            self.offset = torch.ones(2)  # device-unregistered
            self.spare = [nn.Linear(2, 2)]  # device-unregistered

        def forward(self, x):
            self.device = x.device
            return self.spare[0](self.helpers[0](self.layer(x))) + self.prior + self.offset

    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(2))

        def forward(self, x):
            return x * self.weight

    class Descent(torch.optim.Optimizer):
        def __init__(self, parameters):
            super().__init__(parameters, {})

        @torch.no_grad()
        def step(self):
            for weight in self.param_groups[0]["params"]:
                speed = self.state[weight].setdefault("speed", torch.zeros(weight.shape))  # device-mismatch
                weight -= speed.add_(weight.grad)

    # Nothing below is at fault.
    class Movable:
        def __init__(self):
            self.table = torch.ones(2)

        def to(self, device):
            self.table = self.table.to(device)

        def __call__(self, x):
            return x + self.table

    class Fitter(nn.Module):
        def __init__(self, parts):
            super().__init__()
            self.parts = parts

        def forward(self, x):
            return self.parts[0](x.cpu())

    class Settable:
        def __init__(self):
            self.table = torch.ones(2)

        def set_device(self, target):
            self.table = self.table.to(target)

        def __call__(self, x):
            return x + self.table

    class Owner:
        def __init__(self):
            self.net = nn.Linear(2, 2)

        def __call__(self, x):
            return self.net(x)

    def saved(x, file):
        torch.save(x, file)

    def recomputed(x):
        return torch.utils.checkpoint.checkpoint(torch.exp, x, use_reentrant=False)

    def wait(event):
        return bool(event.wait())

    class Agent:
        def __init__(self, device="cpu"):
            self.device = device
            self.table = torch.ones(2, device=device)

        def act(self, x):
            assert x.device == torch.device(self.device) == self.table.device
            return x + self.table

    class Rows(torch.utils.data.Dataset):
        def __init__(self, rows):
            self.rows = rows

        def __getitem__(self, index):
            return self.rows[index].detach().numpy() + 1

    def plot_curve(x):
        return x.detach().numpy().tolist()

    def packed(x, lengths):
        return nn.utils.rnn.pack_padded_sequence(x, lengths).data

    def on_request(x):
        extra = torch.ones(2)
        return x + (extra.cuda() if USE_CUDA else extra)

    def told(x, device):
        return x + torch.ones(2).to(device)

    def optional(x, device=None):
        return x + torch.ones(2, device=device)

    def careful(x):
        try:
            return x.numpy()
        except TypeError:
            return x.cpu().numpy()

    def where(x):
        return torch.device(x.device)

    def kind(x):
        return str(x.device.type)

    @contextlib.contextmanager
    def holding(x):
        yield x.device

    def untested(x):
        return x.cpu()
    """

TESTS = """
    import threading, unittest
    import pytest, torch
    from app import core

    FAR = torch.ones(2)

    @pytest.fixture
    def x():
        return torch.ones(2)

    @pytest.fixture
    def busy_thread():
        done = threading.Event()
        threading.Thread(target=core.wait, args=[done]).start()
        yield
        done.set()

    def test_functions(x, busy_thread):
        assert not torch.cuda.is_available()
        assert torch.equal(core.centred(x), torch.zeros(2))
        assert core.total(core.Batch({"a": [x]})).numpy().tolist() == [1, 1]
        core.drawn(torch.distributions.Normal(x, 1))
        core.called_back(lambda y: y + FAR + torch.ones(2), x)
        assert [(each + x).device.type for each in core.steps(x)] == ["cpu", "cpu"]
        core.forced(x), core.score(x), core.silenced(x), core.weighted(x, [1, 2])

    class TestModules(unittest.TestCase):
        def test_net(self):
            net = core.Net(torch.ones(2), [core.Layer()])
            before = [id(each) for each in net.parameters()]
            for _ in range(2):
                net(torch.ones(2)).sum().backward()
                core.Descent(net.parameters()).step()
            self.assertEqual((before, net.device), ([id(each) for each in net.parameters()], torch.device("cpu")))

        def test_parts(self):
            for wanted in ("cpu", "cpu"):
                with self.subTest():
                    self.assertEqual(core.kind(torch.ones(1)), wanted)

    class TestSteps:
        @pytest.fixture(scope="class")
        @classmethod
        def shared(cls):
            return {}

        def test_first(self, shared):
            shared["kind"] = "cpu"

        def test_last(self, shared, x):
            assert core.kind(x) == shared["kind"]

    def test_blameless(x, tmp_path):
        core.Settable()(x), core.Owner()(x), core.saved(x, tmp_path / "x.pt"), torch.load(tmp_path / "x.pt")
        core.recomputed(x.clone().requires_grad_()).sum().backward()
        core.Movable()(x), core.Agent().act(x), core.Agent("cpu").act(x), core.Rows(x)[0], core.plot_curve(x)
        core.packed(torch.ones(2, 2), torch.tensor([2, 1])), core.on_request(x), core.told(x, "cpu"), core.optional(x)
        core.careful(x), core.Fitter([core.Layer()])(x)
        assert core.where(x) == x.device
        with core.holding(x) as device:
            assert torch.ones(1, device=device).device == x.device

    @pytest.mark.devtypes(lift=False)
    def test_opted_out(x):
        core.opted_out(x)

    @pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
    def test_gpu(): ...

    @pytest.mark.xfail(strict=True)
    def test_known(x):
        assert core.kind(x) == "tpu"

    def test_wrong(x):
        assert core.kind(x) == "cuda:1"
    """


def outcomes(done):
    return sorted(re.findall(r"^(PASSED|FAILED|ERROR|SKIPPED|XFAIL|SUBFAILED)\S* (\S+)", done.stdout, re.M))


@pytest.fixture
def run_pytest(workspace):
    workspace.write("src/app/__init__.py", "")
    workspace.write("src/app/core.py", LIBRARY)
    workspace.write("tests/test_app.py", TESTS)
    workspace.write(
        "pyproject.toml", "[tool.pytest.ini_options]\npythonpath = ['src']\naddopts = '--doctest-modules'\n"
    )
    return lambda *arguments: workspace.run(sys.executable, "-m", "pytest", "-rA", "--strict-markers", *arguments)


@pytest.mark.parametrize("workers", [[], pytest.param(["-n", "2"], marks=pytest.mark.slow)])
def test_it_reports_the_marked_lines_and_changes_no_outcome(workers, workspace, run_pytest):
    done = run_pytest("--devtypes-on", "cuda", "--devtypes-format", "json", "--devtypes-output", "found.json", *workers)
    rows = [json.loads(line) for line in (workspace.root / "found.json").read_text().splitlines()]
    lines = enumerate(textwrap.dedent(LIBRARY).lstrip("\n").split("\n"), 1)
    marked = [("src/app/core.py", n, mark[1]) for n, line in lines if (mark := re.search(r"# (device-.*)", line))]
    assert [(row["file"], row["line"], row["code"]) for row in rows] == marked, done.stdout
    assert all(row["related"][-1]["message"].endswith(("(scenario moved)", "(scenario built-on-gpu)")) for row in rows)
    assert outcomes(done) == outcomes(run_pytest())
    assert [name for outcome, name in outcomes(done) if "FAILED" in outcome] == ["tests/test_app.py::test_wrong"]
    assert re.search(r"test_parts.*AssertionError(.|\n)*test_last.*AssertionError", done.stdout)
    assert re.search(r"never ran on a GPU\n(  .*\n)*  src/app/core.py:\d+: untested\n", done.stdout)


def test_findings_fail_a_green_session_and_a_setting_names_the_project(workspace, run_pytest):
    assert run_pytest("--devtypes-on", "cuda:0", "-k", "functions").returncode == 1
    with (workspace.root / "pyproject.toml").open("a") as file:
        file.write("[tool.devtypes]\npackages = ['other']\n")
    done = run_pytest("--devtypes-on", "cuda", "-k", "functions")
    assert (done.returncode, "error: none of your code ran on a GPU" in done.stdout) == (2, True)


def test_apples_gpu_and_a_call_that_repeats(workspace):
    workspace.write(
        "app.py",
        """
        import torch
        devices = []
        def total(x):
            return x.double().sum()
        def step(x, mode):
            devices.append(x.device.type)
        """,
    )
    workspace.write(
        "test_app.py",
        """
        import app, torch
        def test_total():
            app.total(torch.ones(2))
        def test_steps():
            for mode in ["old"] * 50 + ["new"]:
                app.step(torch.ones(2), mode)
            app.step(torch.ones(2).double(), "new")
            with open("devices.txt", "a") as file:
                print(app.devices.count("mps"), *app.devices[-2:], file=file)
        """,
    )
    workspace.write("pyproject.toml", "[tool.devtypes]\nallow-writes = true\n")
    done = workspace.run(sys.executable, "-m", "pytest", "--devtypes-on=mps")
    assert re.findall(r"(app.py:\d+): error: .*\[(.*)\]", done.stdout) == [("app.py:4", "device-unsupported")]
    assert (workspace.root / "devices.txt").read_text() == "0 cpu cpu\n6 mps cpu\n"


def test_an_installed_copy_of_the_project_is_found_and_its_source_is_fixed(workspace):
    for folder in ("src", "env/site-packages"):
        workspace.write(f"{folder}/app/__init__.py", "import torch\ndef shift(x):\n    return x + torch.ones(2)\n")
    workspace.write("test_app.py", "import app, torch\ndef test_shift():\n    app.shift(torch.ones(2))\n")
    workspace.environment["PYTHONPATH"] = str(workspace.root / "env/site-packages")
    done = workspace.run(
        sys.executable, "-m", "pytest", "--devtypes-on=cuda", "--devtypes-fix", "--devtypes-unsafe-fixes", "test_app.py"
    )
    assert (done.returncode, "\nsrc/app/__init__.py:3: error" in done.stdout) == (1, True)
    assert "device=x.device" in (workspace.root / "src/app/__init__.py").read_text()
    assert "device=x.device" not in (workspace.root / "env/site-packages/app/__init__.py").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--devtypes-on", "tpu"], "not 'tpu'"), (["--devtypes-on", "cuda", "--devtypes-strict"], "run them apart")],
)
def test_bad_flags(arguments, message, workspace):
    done = workspace.run(sys.executable, "-m", "pytest", *arguments)
    assert (done.returncode, message in done.stderr) == (pytest.ExitCode.USAGE_ERROR, True)


def test_a_module_that_is_only_named_like_a_test_is_lifted(workspace):
    workspace.write("pkg/test_time_aug.py", "import torch\ndef test_time_flip(x):\n    return x + torch.ones(2)\n")
    test = "import torch\nfrom pkg import test_time_aug as a\ndef test_it():\n    a.test_time_flip(torch.ones(2))\n"
    workspace.write("tests/test_aug.py", test)
    done = workspace.run(sys.executable, "-m", "pytest", "--devtypes-on=cuda", "tests")
    assert (done.returncode, "pkg/test_time_aug.py:3: error" in done.stdout) == (1, True), done.stdout
