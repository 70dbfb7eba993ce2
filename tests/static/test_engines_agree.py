"""The analysis and the simulator say the same of an operator: its wait, its device, and its effect in place."""

import json
import re
import warnings
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import devtypes
from devtypes._ops import RuleBook
from devtypes._runtime.handlers import moves
from devtypes._static.analyzer import Analyzer

RULES = RuleBook()
SETUP = (
    "x = torch.ones(2, 2, device='cuda:1'); y = torch.eye(2, device='cuda:1'); c = torch.ones(2, 2); "
    "i = torch.arange(2, device='cuda:1'); s = torch.ones((), device='cuda:1'); m = x > 0"
)
CHOSEN = [
    *("x.masked_fill(m, s)", "x.masked_fill(m, 1)", "x.index_fill(0, i, s)", "x.index_fill_(0, i, 1)", "x.fill_(s)"),
    *("x.fill_(s.to('cuda:0'))", "x.narrow(0, i[0], 1)", "x.narrow(0, 0, 1)", "x.histc(3, 0, 1)", "x.histc(3, 1, 1)"),
    *("torch.normal(x, y)", "torch.normal(x, 1.0)", "torch.where(m, x, y)", "F.one_hot(i, -1)", "x[[0, 1]]", "str(x)"),
    *("x.type_as(c)", "c.type_as(x)", "x.to(c)", "x.type('torch.FloatTensor')", "c.cuda(1)", "x.to(torch.half)"),
    "x.to('cpu', non_blocking=False)",
]
# Only a run tells these: the analysis does not follow streams.
ONLY_A_RUN = {"torch.cuda.current_stream().synchronize()"}


def simulated(setup, code):
    """The result of `code`, and whether it waited. None if it does not run."""
    names = {"torch": torch, "F": F}
    exec(setup, names)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            exec(code, names)
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError):
            return None
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return names, any("synchronizing" in str(each.message) for each in caught)


def analysed(analyzer, setup, code):
    """What is revealed of `result`, and whether `code` is said to wait."""
    text = f"import devtypes, torch, torch.nn.functional as F\ndef forward():\n    {setup or 'pass'}\n    {code}\n"
    report = analyzer.check(Path("absent.py"), f"{text}    devtypes.reveal_device(result)\n")
    assert not report.faults, code
    device = re.match(r"Revealed device is ([\w:]+)", report.revealed[0].message)[1]
    return device, any(finding.code == "device-sync" and finding.line == 4 for finding in report.findings)


@pytest.fixture
def analyzer():
    with devtypes.simulate(gpus=2):
        yield Analyzer([], Path.read_text, RULES)


def test_the_recorded_waits(analyzer):
    rows = json.loads((Path(__file__).parents[1] / "data/cuda/syncs.json").read_text())
    cases = [(row["setup"], row["code"]) for row in rows]
    differing = {code for setup, code in cases if simulated(setup, code)[1] != analysed(analyzer, setup, code)[1]}
    assert differing == ONLY_A_RUN


def test_every_method_that_takes_one_or_two_tensors(analyzer):
    methods = [name for name in dir(torch.Tensor) if name[0] != "_" and RULES.lookup(f"torch.Tensor.{name}")]
    calls = [f"x.{name}({other})" for name in methods for other in ("", "y")]
    calls.remove("x.module_load(y)")  # Its stub leaves the device open, since that depends on `assign`.
    compared, differing = 0, []
    for call in calls + CHOSEN:
        if (outcome := simulated(SETUP, f"result = {call}")) is None:
            assert call not in CHOSEN
            continue
        compared += 1
        (names, waited), (device, waits) = outcome, analysed(analyzer, SETUP, f"result = {call}")
        result = names["result"]
        if waits != waited:
            differing.append(f"{call}: the simulator says {waited} of its wait")
        if isinstance(result, torch.Tensor) and device not in (str(result.device), str(result.device)[:-2]):
            differing.append(f"{call}: on {result.device} or {device}")
        if call in calls:
            rule = RULES.lookup(f"torch.Tensor.{call[2:].partition('(')[0]}")[0]
            if rule.is_in_place and result is not names["x"]:
                differing.append(f"{call}: not in place")
            if isinstance(result, torch.Tensor) and result.device != names["x"].device and "moves" not in rule.traits:
                differing.append(f"{call}: a move with no mark")
    assert not differing
    assert compared > 350


def test_the_simulator_has_a_handler_for_each_marked_move():
    names = {f"torch.Tensor.{name}" for name in dir(torch.Tensor)}
    marked = {name for name in names if any("moves" in rule.traits for rule in RULES.lookup(name))}
    # copy_ takes data across, and leaves its tensor where it is.
    assert marked == names & moves.HANDLERS.keys() - {"torch.Tensor.copy_"}


def test_a_users_marks(analyze, tmp_path):
    stub = (
        "@syncs_if(on_gpu(k), unset(size))\n"
        "def top(x: Tensor[Same, ...], k: Tensor[Same, ...], size: int = None) -> Tensor[Same, ...]: ...\n"
    )
    program = "import lib, torch\ndef forward(x: torch.Tensor):\n    lib.top(x, x)\n    lib.top(x, x, 3)\n"
    report = analyze({"stubs/lib.pyi": stub, "main.py": program}, RuleBook([tmp_path / "stubs"]))["main.py"]
    assert [(finding.line, finding.code) for finding in report.findings] == [(3, "device-sync")]
    (tmp_path / "stubs/lib.pyi").write_text(stub.replace("unset(size)", "unset(shape)"))
    with pytest.raises(devtypes.AnnotationError, match=r"unset\(shape\) is not a condition"):
        RuleBook([tmp_path / "stubs"]).lookup("lib.top")
