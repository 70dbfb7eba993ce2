"""The fixes that only a run can offer, as it sees what the variables hold."""

import runpy

import pytest
import torch

import devtypes

PRELUDE = "import torch\nfrom types import SimpleNamespace as Box\n"
CASES = {
    "a list in an object": (
        "def g(t):\n    return torch.ones(2«») * t.cores[1]\n",
        "g(Box(sizes=x + 1, cores=[x, x]))",
        ", device=t.cores[0].device",
    ),
    "a key that the function names": (
        'def g(batch):\n    mask = torch.ones(2«»)\n    return mask * batch["x"]\n',
        'g({"ids": x + 1, "x": x})',
        ', device=batch["x"].device',
    ),
    "an attribute that it does not name": (
        "def h(t, mask):\n    return mask * t.data\ndef g(t):\n    return h(t, torch.ones(2«»))\n",
        "g(Box(data=x))",
        ", device=t.data.device",
    ),
    "not in what may be None": (
        "def g(t):\n    mask = torch.ones(2«»)\n    return mask * (t.cores[0] if t.bases[0] is None else t.bases[0])\n",
        "g(Box(bases=[x], cores=[x]))",
        ", device=t.cores[0].device",
    ),
    "passed on by helpers": (
        "def make(kind, *size, device=None):\n    return kind(size, device=device)\n"
        "def ones(*size, **options):\n    return make(torch.ones, *size, **options)\n"
        "def g(t):\n    ones(2)\n    mask = ones(2«»)\n    return mask * t\n",
        "g(x)",
        ", device=t.device",
    ),
    "passed on under another name, to a move": (
        "def make(size, device):\n    return torch.ones(size).to(device)\n"
        "def ones(size, on_device=None):\n    return make(size, on_device)\n"
        "def g(t):\n    return ones(2«») * t\n",
        "g(x)",
        ", on_device=t.device",
    ),
    "not in an argument that may be left out": (
        "def g(t, extra=None):\n    mask = torch.ones(2«»)\n    return mask * extra[0] * t.data\n",
        "g(Box(data=x * 2), [x])",
        ", device=t.data.device",
    ),
}


def run(path, text, call):
    path.write_text(f"{PRELUDE}{text}def f(x):\n    return {call}\n")
    with devtypes.simulate(keep_going=True) as simulation:
        result = runpy.run_path(str(path))["f"](torch.ones(2).cuda())
        return simulation.findings, (result.device.type, result.tolist())


def fixed(path, finding):
    lines = path.read_text().split("\n")
    for edit in sorted(finding.fix.edits, reverse=True):
        lines[edit.line - 1] = lines[edit.line - 1][: edit.offset] + edit.text + lines[edit.line - 1][edit.end_offset :]
    return "\n".join(lines).removeprefix(PRELUDE).partition("def f(x)")[0]


@pytest.mark.parametrize("case", CASES)
def test_the_fix_names_the_right_device_on_the_line_at_fault(tmp_path, case):
    text, call, added = CASES[case]
    [finding], _ = run(tmp_path / "net.py", text.replace("«»", ""), call)
    assert (fixed(tmp_path / "net.py", finding), finding.fix.safe) == (text.replace("«»", added), False)


def test_a_call_that_the_gpu_refuses_is_run_on_the_cpu(tmp_path):
    text = 'def g(a, parts):\n    return torch.einsum("ij,jk->ik", (a, parts[0]))\n'
    call = "g(x.long().expand(2, 2), [x.long().expand(2, 2)])"
    [finding], _ = run(tmp_path / "net.py", text, call)
    after = fixed(tmp_path / "net.py", finding)
    assert after == text.replace("(a, parts[0]))", "(a.cpu(), parts[0].cpu())).to(a.device)")
    assert run(tmp_path / "after.py", after, call) == ([], ("cuda", [[2, 2], [2, 2]]))
