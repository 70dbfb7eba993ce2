"""The simulator against the tables of CUDA's and MPS's behaviour, and against real bugs with their fixes."""

import builtins
import json
import re
import runpy
import traceback
from pathlib import Path

import numpy as np
import pytest
import torch

import devtypes

DATA = Path(__file__).parent.parent / "data"
DEVICES = ("cpu", "cuda:0", "cuda:1")
BUGS = sorted(path.parent for path in DATA.glob("bugs/*/case.json"))
pytestmark = pytest.mark.filterwarnings("ignore")


def rows(name):
    return [pytest.param(row, id=row["id"]) for row in json.loads((DATA / "cuda" / name).read_text())]


def namespace():
    return {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "np": np}


@pytest.fixture
def global_settings():
    """Some rows change what no simulation restores."""
    yield
    torch.use_deterministic_algorithms(False)
    torch.backends.cudnn.enabled = True


@pytest.mark.parametrize(
    "row", [row for name in ("mixed-devices", "edge-cases", "limits", "mps", "further") for row in rows(f"{name}.json")]
)
def test_a_device_does_what_its_table_says(row, global_settings, request):
    if row["id"].startswith("mps-") and row["group"] in ("operators", "dtype"):
        request.getfixturevalue("tables_torch")
    names, [(kind, wanted)] = namespace(), row["expect"].items()
    with devtypes.simulate(accelerator="mps" if row["id"].startswith("mps-") else "cuda"):
        if kind != "raises":
            exec(row["code"], names)
            assert (str(names["r"].device) if kind == "device" else names["r"]) == wanted
            return
        with pytest.raises(getattr(builtins, wanted, None) or getattr(torch, wanted)) as caught:
            exec(row["code"], names)
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
    assert not isinstance(caught.value, devtypes.DevtypesError)
    assert not re.search("not (compiled|linked) with|no NVIDIA driver|from the .MPS. backend", str(caught.value))


@pytest.mark.parametrize("row", rows("syncs.json"))
def test_sync_debug_mode(row, gpus):
    names = namespace()
    exec(row["setup"], names)
    torch.cuda.set_sync_debug_mode("error")
    if row["syncs"]:
        with pytest.raises(RuntimeError, match="called a synchronizing CUDA operation"):
            exec(row["code"], names)
    else:
        exec(row["code"], names)


@pytest.mark.parametrize("row", rows("syncs.json"))
def test_strict_sees_everything_that_blocks_the_host(row, gpus):
    names = namespace()
    exec(row["setup"], names)
    with devtypes.strict(transfers="allow", syncs="raise"):
        if row["syncs"] or row.get("blocks_host"):
            with pytest.raises(devtypes.StrictError, match=r"\[syncs\]"):
                exec(row["code"], names)
        else:
            exec(row["code"], names)


def outcome(path, device):
    with devtypes.simulate(gpus=2):
        try:
            runpy.run_path(str(path))["run"](device)
        except Exception as error:
            return error
    return None


@pytest.mark.parametrize("folder", BUGS, ids=lambda folder: folder.name)
def test_a_bug_fails_where_a_gpu_would_and_its_fix_does_not(folder):
    case = json.loads((folder / "case.json").read_text())
    for device in DEVICES:
        assert outcome(folder / "fixed.py", device) is None
        error = outcome(folder / "bug.py", device)
        assert (error is not None) == (device in case["fails_on"])
        if error is not None:
            own = [
                each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename.endswith("bug.py")
            ]
            assert own[-1] in case["crash_lines"]


def test_errors_name_the_cause_of_nearly_every_bug(lines):
    missed = []
    for folder in BUGS:
        case = json.loads((folder / "case.json").read_text())
        named = lines.named(outcome(folder / "bug.py", case["fails_on"][-1]), "bug.py")
        assert 0 < len(named) <= 5
        if not named & set(case["cause_lines"]):
            missed.append(folder.name)
    # There the cause is a line that keeps or collects a tensor, and decides no device.
    assert missed == ["kiln-dashboard", "length-scale-belief"]
