"""`devtypes audit --fix` keeps only the fixes that running proves."""

import subprocess
import sys
from dataclasses import replace

import pytest

from devtypes._audit.fixing.candidates import Attempt
from devtypes._audit.fixing.numbers import allowing_numbers
from devtypes._audit.fixing.trials import Piece, Trial
from devtypes._audit.fixing.verdicts import Standard
from devtypes._audit.staging import Stage
from devtypes._containment.scratch import scratch_folder
from devtypes._diagnostics.finding import Finding, Fix, Related
from devtypes._diagnostics.identity import cause_of
from devtypes._source.edits import Edit
from devtypes._source.parsed import ParsedFile


def finding_at(line, use, code="device-mismatch"):
    return Finding("net.py", line, 1, line, 2, code, "bad", (Related("net.py", use, "here"),), confidence="seen")


def trial(*findings, on_gpu=(12, 22), outcome="passed", functions=(10, 20), failed_at=None):
    places = [{("net.py", line) for line in lines} for lines in (on_gpu, functions)]
    return Trial({"test_net": Piece("test_net", list(findings), *places, outcome, failed_at=failed_at)}, {"test_net"})


FIRST, SECOND = finding_at(11, 12), finding_at(21, 22)


@pytest.mark.parametrize(
    ("with_fixes", "expected"),
    [
        (trial(), []),
        (trial(SECOND), [("its fix is not enough", [21])]),
        (trial(outcome="failed"), [("with its fix, test_net has failed", [11, 21])]),
        (
            trial(outcome="failed", failed_at=("net.py", 11), on_gpu=[12]),
            [
                ("with its fix, test_net has failed", [11]),
                ("with its fix, the code no longer runs on the GPU as far as before", [21, 11]),
            ],
        ),
        (trial(on_gpu=[22]), [("with its fix, the code no longer runs on the GPU as far as before", [11])]),
        (
            trial(finding_at(35, 21, "device-host-only")),
            [("its fix would bring a new device-host-only at net.py:35", [21])],
        ),
    ],
)
def test_what_speaks_against_a_fix(with_fixes, expected):
    attempts = [Attempt(finding, [{("net.py", finding.line): "fixed"}], "test_net") for finding in (FIRST, SECOND)]
    known = {cause_of(FIRST), cause_of(SECOND)}
    standard = Standard(trial(FIRST, SECOND), known, lambda place: (place[0], place[1] // 10 * 10))
    objections = standard.objections(with_fixes, attempts, ())
    assert [(found.reason, [suspect.finding.line for suspect in found.suspects]) for found in objections] == expected


@pytest.mark.parametrize("still_stops", [False, True])
def test_what_showed_a_finding_must_pass_on_the_gpu_even_if_it_did_not_before(still_stops):
    control, with_fix = trial(FIRST), trial()
    control.pieces["test_net"].is_cut_short, with_fix.pieces["test_net"].is_cut_short = True, still_stops
    standard = Standard(control, {cause_of(FIRST)}, lambda place: (place[0], place[1] // 10 * 10))
    objections = standard.objections(with_fix, [Attempt(FIRST, [{("net.py", 11): "fixed"}], "test_net")], ())
    assert [found.reason for found in objections] == [
        "with its fix, test_net still does not pass on the GPU"
    ] * still_stops


@pytest.mark.parametrize("method", ["strongest", "backstop", "guard"])
def test_an_edit_on_trial_is_imported_in_the_scratch_folder_only(workspace, tmp_path_factory, method):
    path, work = workspace.write("net.py", "print('old')"), tmp_path_factory.mktemp("work")
    command = [sys.executable, "-c", "import net"]
    assert workspace.run(sys.executable, "-m", "py_compile", "net.py").returncode == 0
    with scratch_folder([work]) as scratch:
        if method == "backstop" and replace(scratch, method=method).start([], stderr=subprocess.DEVNULL).wait():
            pytest.skip("this system has no Landlock and no sandbox")
        scratch = scratch if method == "strongest" else replace(scratch, method=method)
        stage = Stage(scratch, {path: b"print('new')"}, work)
        assert stage.start(command, cwd=workspace.root, stdout=subprocess.PIPE).communicate()[0].strip() == b"new"
        assert path.read_text() == "print('old')"


MODULES = """
import torch
from torch import nn


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.ones(4)

    def forward(self, x):
        return x * self.scale


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(4, 4)]

    def forward(self, x):
        return self.layers[0](x)


def shift(x: torch.Tensor):
    return x + torch.ones(x.shape)
"""
TESTS = """
import torch

from shop.layers import Scaled


def test_scale_is_a_plain_attribute():
    layer = Scaled()
    assert "scale" in vars(layer)
    assert layer(torch.ones(2, 4)).sum() == 8
"""


@pytest.mark.slow
def test_a_fix_that_breaks_a_test_gives_way_to_the_next(library, devtypes):
    path = library.write("shop/layers.py", MODULES)
    library.write("tests/test_layers.py", TESTS)
    expected = path.read_text().replace("* self.scale", "* self.scale.to(x.device)")
    done = devtypes("audit", "--fix", "--scenarios", "moved")
    assert path.read_text() == expected.replace("ones(x.shape)", "ones(x.shape, device=x.device)"), done.stderr
    assert "Fixed 2 findings in 1 file, proved by running again" in done.stderr
    assert "shop/layers.py:17: note: not fixed: its fix changes what a checkpoint holds" in done.stderr
    assert (done.returncode, [row["line"] for row in done.rows]) == (1, [17])


@pytest.mark.slow
def test_a_search_that_is_killed_changes_no_file(library):
    path = library.root / "shop/layers.py"
    before = path.read_bytes(), path.stat().st_mtime_ns
    command, pipes = ["devtypes", "audit", "--fix", "--no-tests"], {"stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=library.root, env=library.environment, **pipes) as process:
        assert any("trying" in line for line in process.stderr)
        process.terminate()
        assert "the search was interrupted" in process.stderr.read()
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before


@pytest.mark.parametrize(
    ("signature", "use", "device"),
    [
        ("scale", "scale", 'getattr(scale, "device", None)'),
        ("scale: torch.Tensor", "scale", "scale.device"),
        ("scale", "scale.abs()", "scale.device"),
    ],
)
def test_a_fix_allows_for_an_argument_that_may_be_a_number(tmp_path, signature, use, device):
    file = ParsedFile(tmp_path / "net.py", f"def scaled({signature}):\n    return torch.arange(4) * {use}\n")
    fix = allowing_numbers(Fix((Edit(2, 25, 2, 25, ", device=scale.device"),), safe=False), file)
    assert fix.edits[0].text == f", device={device}"


SCRIPT = """
import types

import torch


def scaled(scale):
    ramp = torch.arange(4)
    return ramp * scale.real


print(scaled(torch.ones(4).cuda() if torch.cuda.is_available() else types.SimpleNamespace(real=1.0)))
"""


@pytest.mark.slow
def test_a_fix_may_not_break_a_script_on_the_cpu(workspace, devtypes):
    workspace.write("pyproject.toml", "")
    path = workspace.write("train.py", SCRIPT)
    done = devtypes("audit", "--fix", "--script", "train.py")
    assert path.read_text() == SCRIPT.lstrip()
    assert 'not fixed: with its fix, the script "train.py", with no GPU, has failed' in done.stderr
