"""Each section of repairs.txt is a program, with «before|after» at each edit, under the kind of fix that it gets."""

import re
from pathlib import Path

import pytest
import torch

from devtypes import simulate
from devtypes._core.settings import Settings
from devtypes._project.checking import StaticCheck
from devtypes._report.repairs import StaticRepairs

PRELUDE = "import numpy as np\nimport torch\nfrom torch import nn\n"
PARTS = re.split(r"^=== (.*)\n", (Path(__file__).parent / "repairs.txt").read_text("utf-8"), flags=re.MULTILINE)[1:]
CASES = dict(zip(PARTS[::2], PARTS[1::2], strict=True))


def version(case, side):
    return PRELUDE + re.sub(r"«(.*?)\|(.*?)»", rf"\{side}", CASES[case])


def repaired(root, files, unsafe):
    paths = [root / name for name in files]
    for path in paths:
        path.write_text(files[path.name], "utf-8")
    settings = Settings(root, cache=False)
    check = StaticCheck(settings, paths, None, {})

    def recheck(contents):
        return [outcome.sifted(None, "likely") for outcome in check.examine(contents)]

    outcomes = recheck({})
    assert any(outcome.findings for outcome in outcomes) and not any(outcome.gaps for outcome in outcomes)
    repairs = StaticRepairs(outcomes, recheck, lambda outcome: outcome.path.read_bytes(), unsafe)
    repairs.make()
    return files | {path.name: content.decode() for path, content in repairs.contents.items()}, repairs


def result(program, device):
    with simulate(gpus=2):
        torch.manual_seed(0)
        names = {}
        exec(program, names)
        return torch.as_tensor(names["run"](device)).tolist()


@pytest.mark.parametrize("case", CASES)
def test_the_edits(tmp_path, case):
    before, after, kind = version(case, 1), version(case, 2), case.partition(":")[0]
    assert repaired(tmp_path, {"net.py": before}, unsafe=False)[0]["net.py"] == (after if kind == "safe" else before)
    files, repairs = repaired(tmp_path, {"net.py": before}, unsafe=True)
    assert files["net.py"] == after
    assert bool(repairs.undone) == (kind == "undone")
    assert bool(repairs.outcomes[0].findings) == (before == after)


@pytest.mark.filterwarnings("ignore:The torch.cuda.*DtypeTensor")
@pytest.mark.parametrize("case", [case for case in CASES if "def run" in CASES[case]])
def test_a_repaired_program_runs_everywhere_and_computes_the_same(case):
    before, after = version(case, 1), version(case, 2)
    failures = 0
    for device in ("cpu", "cuda:0", "cuda:1"):
        now = result(after, device)
        try:
            earlier = result(before, device)
        except (RuntimeError, TypeError, StopIteration):
            failures += 1
        else:
            assert now == earlier
    assert failures


def test_one_bad_fix_does_not_hold_up_the_others(tmp_path):
    good, bad = "unsafe: cuda() and Variable", "undone: the fix would bring a fault that has none"
    mixed = [version(bad, 1) + version(good, side) for side in (1, 2)]
    files, repairs = repaired(tmp_path, {"a.py": version(good, 1), "b.py": mixed[0]}, unsafe=True)
    assert files == {"a.py": version(good, 2), "b.py": mixed[1]}
    assert [(Path(cause.file).name, why) for cause, why in repairs.undone.items()] == [
        ("b.py", "its fix would bring a new device-hardcoded")
    ]


def test_a_fix_that_breaks_another_file_is_undone(tmp_path):
    files = {
        "masks.py": PRELUDE + "def mask(device):\n    m = torch.ones(3)\n    m.to(device)\n    return m\n",
        "main.py": PRELUDE + "from masks import mask\nnp.add(np.ones(3), mask('cuda').relu(), out=None)\n",
    }
    after, repairs = repaired(tmp_path, files, unsafe=True)
    assert after == files and repairs.undone
