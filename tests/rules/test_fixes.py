"""A fix never loses a write and never names a variable that may be something else, whichever engine offers it.

Each section of fixes.txt is a program with «before|after» at its fix, under the safety that the fix may claim at most.
"""

import re
import runpy
from pathlib import Path

import pytest
import torch

import devtypes
from devtypes._ops import RuleBook
from devtypes._rules.diagnoses import RaisedOnGpu
from devtypes._rules.findings import finding_for
from devtypes._source.instructions import site_at
from devtypes._static.analyzer import Analyzer

PRELUDE = "import numpy as np\nimport torch\nfrom torch import nn\n"
PARTS = re.split(r"^=== (.*)\n", (Path(__file__).parent / "fixes.txt").read_text("utf-8"), flags=re.MULTILINE)[1:]
CASES = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
RULES = RuleBook()


def version(case, side):
    return PRELUDE + re.sub(r"«(.*?)\|(.*?)»", rf"\{side}", CASES[case])


def by_check(path):
    return Analyzer([], Path.read_text, RULES).check(path).findings


def by_run(path, device="cuda:1"):
    with devtypes.simulate(gpus=2, keep_going=True) as run:
        runpy.run_path(str(path))["f"](torch.ones(3), device)
    return run.findings


def fixed(text, findings):
    lines = text.split("\n")
    for edit in sorted({edit for finding in findings if finding.fix for edit in finding.fix.edits}, reverse=True):
        line = lines[edit.line - 1]
        lines[edit.line - 1] = line[: edit.offset] + edit.text + line[edit.end_offset :]
    return "\n".join(lines)


@pytest.fixture
def write(tmp_path):
    def write(text, name="net.py"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write


@pytest.mark.parametrize("engine", [by_check, by_run])
@pytest.mark.parametrize("case", CASES)
def test_the_fix_and_its_safety(write, engine, case):
    findings = engine(write(version(case, 1)))
    assert findings
    assert fixed(version(case, 1), findings) == version(case, 2)
    assert {finding.fix.safe for finding in findings if finding.fix} <= {case.startswith("safe")}


@pytest.mark.parametrize("case", [case for case in CASES if case.startswith("safe")])
def test_after_a_safe_fix_a_gpu_computes_what_the_cpu_did(write, case):
    before, after = write(version(case, 1)), write(version(case, 2), "fixed.py")
    expected = torch.as_tensor(runpy.run_path(str(before))["f"](torch.ones(3), "cpu")).tolist()
    with devtypes.simulate():
        assert torch.as_tensor(runpy.run_path(str(after))["f"](torch.ones(3), "cuda")).tolist() == expected


def test_a_run_does_not_take_one_tensor_as_proof_that_every_caller_passes_one(write):
    text = "def to_array(value):\n    return float(value.numpy().sum()) if hasattr(value, 'numpy') else value\n"
    [finding] = by_run(write(f"{text}def f(x, device):\n    return to_array(x.to(device))\n"))
    assert not finding.fix.safe


def test_no_fix_moves_a_product_that_may_itself_fail(write):
    text = """
class Affine(nn.Module):
    def __init__(self, learns, squash):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1)) if learns else torch.ones(1)
        self.bias = nn.Parameter(torch.ones(1))
        self.squash = getattr(torch, squash)
    def forward(self, x):
        y = self.squash(x)
        return self.gain * y + self.bias
"""
    assert [(finding.code, finding.fix) for finding in by_check(write(PRELUDE + text))] == [
        ("device-unregistered", None)
    ]


@pytest.mark.parametrize(
    ("argument", "after"),
    [
        ("x", "torch.as_tensor(x, dtype=torch.float32, device=x.device)"),
        ("len(x)", "torch.empty(len(x), dtype=torch.float32, device=x.device)"),
        ("np.ones(3)", "torch.FloatTensor(np.ones(3)).to(x.device)"),
        ("anything", "torch.cuda.FloatTensor(anything)"),
    ],
)
def test_a_legacy_constructor_is_replaced_only_if_its_argument_is_known(write, argument, after):
    text = PRELUDE + "def f(x: torch.Tensor, anything):\n    return x + {}\n"
    before = text.format(f"torch.cuda.FloatTensor({argument})")
    [finding] = by_check(write(before))
    assert fixed(before, [finding]) == text.format(after)


@pytest.mark.parametrize("engine", [by_check, by_run])
def test_a_base_class_in_another_file_may_have_set_the_attribute(write, tmp_path, monkeypatch, engine):
    write(
        PRELUDE
        + "class Base(nn.Module):\n    def __init__(self):\n        super().__init__()\n        self.steps = 3\n",
        "counted_base.py",
    )
    text = """from counted_base import Base
class Net(Base):
    def __init__(self):
        super().__init__()
        self.steps = torch.arange(3)
    def forward(self, x):
        return x + self.steps
def f(x, device):
    return Net().to(device)(x.to(device).relu())
"""
    monkeypatch.syspath_prepend(tmp_path)
    findings = engine(write(PRELUDE + text))
    assert fixed(PRELUDE + text, findings) == PRELUDE + text.replace("+ self.steps", "+ self.steps.to(x.device)")


def test_an_error_on_the_gpu_is_quoted_at_its_line_and_has_no_fix():
    with pytest.raises(KeyError) as caught:
        {}["torch.cuda.FloatTensor"]
    site = site_at((caught.tb.tb_frame.f_code, caught.tb.tb_lasti))
    diagnosis = RaisedOnGpu(site=site, error_type="KeyError", error_message=f"{caught.value}\nmore", device="cuda:0")
    finding = finding_for(diagnosis, "seen")
    assert (finding.code, finding.line, finding.fix) == ("device-error", caught.tb.tb_lineno, None)
    assert finding.message == "this works on the CPU, but raises KeyError on cuda:0: 'torch.cuda.FloatTensor'"


def test_a_fix_may_use_what_an_earlier_cell_defined(write):
    cell = write("def f(x, _):\n    return torch.ones(3) + torch.ones(3).to(device)\n")
    with devtypes.simulate(keep_going=True) as run:
        runpy.run_path(str(cell), {"torch": torch, "device": "cuda"})["f"](None, None)
    assert "torch.ones(3, device=device) + " in fixed(cell.read_text(), run.findings)
