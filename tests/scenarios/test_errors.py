"""`device-error`: an exception that only the GPU raises is a finding, unless the project is not its cause."""

import json
import re
import sys
import textwrap

import pytest

HEADER = """
import json, random, torch
from torch import nn
try:
    import fast_kernels
except ImportError:
    fast_kernels = None
SCALES = {"torch.FloatTensor": 2}
"""
AT_FAULT = {
    "Lookup": "return x * SCALES[x.type()]",
    "LegacyCheck": "assert isinstance(x, torch.FloatTensor); return x",
    "Typo": "return x.relu_fused() if x.is_cuda else x",
    "Unbound": "return sclae * x if x.is_cuda else x",
    "WrongShape": "return x.view(7, 13, -1) if x.is_cuda else x",
    "InLayer": "return nn.functional.pad(x, (1,)) if x.is_cuda else x",
    "InLibrary": "return x + json.loads(x.device.type.replace('cpu', '0'))",
    "Arithmetic": "return x + 1 // (1 - x.is_cuda)",
}
BLAMELESS = {
    "Refuses": "assert not x.is_cuda; return x",
    "RefusesInBranch": "if x.device.type != 'cpu':\n            raise ValueError('unsupported')\n        return x",
    "RefusesLate": "if x.is_cpu:\n            return x\n        raise NotImplementedError",
    "NeedsExtension": "return fast_kernels.run(x) if x.is_cuda else x",
    "ImportsExtension": "return __import__('fast_kernels').run(x) if x.is_cuda else x",
    "NeedsGpuBuild": "return x * torch.cuda.cudart().cudaGetDeviceCount() if x.is_cuda else x",
    "NeedsGpuKernel": "return torch.cudnn_convolution(x, x, [1], [1], [1], 1, True, True, True) if x.is_cuda else x",
    "NeedsFile": "return open('/no/such/driver') if x.is_cuda else x",
    "Exits": "return __import__('sys').exit('no') if x.is_cuda else x",
}


@pytest.fixture
def marked_lines(workspace):
    source, tests = textwrap.dedent(HEADER).lstrip(), "import app, torch\n"
    for name, body in (AT_FAULT | BLAMELESS).items():
        mark = "  # at fault" if name in AT_FAULT else ""
        source += f"class {name}(nn.Module):\n    def forward(self, x):\n        x = x + 1\n        {body}{mark}\n"
        tests += f"def test_{name}():\n    app.{name}()(torch.ones(2))\n"
    workspace.write("app.py", source)
    workspace.write("test_app.py", tests)
    return [number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# at fault")]


def found(workspace, name="found.json"):
    return [json.loads(line) for line in (workspace.root / name).read_text().splitlines()]


@pytest.mark.parametrize(
    "command",
    [
        "-m pytest -v --devtypes-on cuda --devtypes-format json --devtypes-output found.json",
        "-m devtypes probe app.py --verbose --format json --output found.json",
    ],
)
def test_only_the_projects_errors_are_findings_and_the_rest_are_listed(workspace, marked_lines, command):
    done = workspace.run(sys.executable, *command.split())
    assert [(row["line"], row["code"]) for row in found(workspace)] == [(n, "device-error") for n in marked_lines]
    assert done.returncode == 1
    listed = re.findall(r"(?:test_|: )([A-Z]\w+): .*not reported, as", done.stdout + done.stderr)
    assert sorted(listed) == sorted(BLAMELESS)


def test_what_the_replay_itself_causes_is_no_finding(workspace):
    workspace.write(
        "app.py",
        """
        import torch
        calls = []
        class Prefetcher(torch.nn.Module):
            def __init__(self):
                super().__init__()
                if torch.cuda.is_available():
                    self.stream = torch.cuda.Stream()
            def forward(self, x):
                return self.stream if x.is_cuda else x + 1
        def apply(function, x):
            return function(x + 1)
        def kind(x):
            return str(x.device.type)
        def warm_up(x):
            calls.append(x.is_cuda)
            return 1 // (calls != [True])
        """,
    )
    workspace.write(
        "test_app.py",
        """
        import os, app, torch
        def test_set_up():
            app.Prefetcher()(torch.ones(2))
        def test_callback():
            app.apply(lambda x: {"cpu": 1}[x.device.type], torch.ones(2))
        def test_assertion():
            assert app.kind(torch.ones(2)) == "cpu"
        def test_once():
            app.warm_up(torch.ones(2))
        def test_not_repeatable():
            os.mkdir("results")
        """,
    )
    flags = ["--devtypes-on=cuda", "--devtypes-format=json", "--devtypes-min-confidence=possible"]
    done = workspace.run(sys.executable, "-m", "pytest", "-v", *flags, "--devtypes-output=found.json")
    assert [(row["line"], row["guesses"]) for row in found(workspace)] == [(9, ["set-up-without-gpu"])]
    assert done.returncode == 0
    for name, reason in {
        "callback": "code that was passed",
        "assertion": "the test itself",
        "once": "only once",
        "not_repeatable": "FileExistsError",
    }.items():
        assert re.search(f"test_{name}: .*{reason}", done.stdout), done.stdout
