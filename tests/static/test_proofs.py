"""A contract is proved only if nothing is unknown or guessed, and then its function never fails."""

import itertools
import random
from pathlib import Path

import pytest
import torch

import devtypes
from devtypes._ops import RuleBook
from devtypes._static.analyzer import Analyzer
from tests.static.programs import program

HEAD = "import elsewhere, torch\nfrom devtypes import CPU, Same, Tensor\n"
CASES = [
    ("return x + torch.ones(3, device=x.device)", "proved", None),
    ("return tagged(x) * 2", "proved", None),
    ("return x + elsewhere.offset()", "unchecked", "is not known"),
    ("offset = elsewhere.OFFSET\n    return x + offset", "unchecked", '"offset" is not known'),
    ("elsewhere.log(x)\n    return x", "unchecked", "not followed"),
    ("return x + y", "guessed", '"y" is taken to be with "x"'),
    ("z = torch.ones(3)\n    if y:\n        z = z.to(x.device)\n    return x + z", "guessed", "two paths"),
    ("return x.cpu()", "broken", None),
]


@pytest.mark.parametrize(("body", "status", "reason"), CASES)
def test_each_status_and_its_reason(analyze, body, status, reason):
    callee = "def tagged(x: Tensor[Same]) -> Tensor[Same]: ...\n"
    (verdict,) = analyze(f"{HEAD}{callee}def f(x: Tensor[Same], y) -> Tensor[Same]:\n    {body}\n")["main.py"].contracts
    assert verdict.status == status
    assert reason in verdict.finding.message if reason else verdict.finding is None


PRELUDE = """
import functools, torch
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated
from devtypes import CPU, CUDA, Anywhere, Same, Tensor
S = Tensor[Same]
KEPT = {}
@dataclass
class Layer:
    k: S
def fetching(f):
    return functools.wraps(f)(lambda x: f(x).cpu())
@fetching
def fetched(x): return x * 2
@torch.no_grad()
def doubled(x): return x * 2
def f"""
PAIRS = [
    (
        "(ls: list[Layer]) -> Tensor[CPU]: return torch.stack([l.k for l in ls]).cpu()",
        "list[Layer]",
        "list[Annotated[Layer, Anywhere]]",
    ),
    ("(xs: dict[str, S]) -> Tensor[CPU]: return (xs['a'] @ xs['b']).cpu()", "S]", "Tensor[Anywhere]]"),
    ("(xs: tuple[S, S]) -> Tensor[CPU]: return (xs[0] @ xs[1]).cpu()", "S, S", "Tensor[Anywhere], Tensor[Anywhere]"),
    ("(*xs: S) -> Tensor[CPU]: return (xs[0] @ xs[1]).cpu()", ": S", ": Tensor[CUDA]"),
    ("(x: S) -> S: return x + torch.zeros(2, device=x.device)", "x.device", "x.device.type"),
    ("(x: S) -> S: return x + torch.zeros(2).to(torch.device(x.device))", "x.device", "x.device.type"),
    ("(x: S) -> S: return x + torch.zeros(2).type_as(x)", "type_as(x)", "type(x.type())"),
    ("(x: S) -> S: return doubled(x) @ x", "doubled", "fetched"),
    ("(x: S, out: list[S]) -> None: out.append(x * 2)", "x * 2", "x.cpu()"),
    ("(x: S, out: dict[str, S]) -> None: out['a'] = x * 2", "x * 2", "x.cpu()"),
    ("(x: S) -> S: return x * {}.setdefault(x.shape, x * 2)", "{}", "KEPT"),
    ("(x: S, g: Callable[[], S]) -> Callable[[], S]: return g", "return g", "return lambda: x.cpu()"),
    ("(x: S, g: torch.Generator) -> S: return torch.randn(2, device=x.device, generator=None)", "None", "g"),
]


@pytest.mark.parametrize(("sound", "old", "new"), PAIRS)
def test_a_change_that_can_fail_takes_the_proof_away(analyze, sound, old, new):
    statuses = [analyze(PRELUDE + text)["main.py"].contracts[-1].status for text in (sound, sound.replace(old, new))]
    assert [status == "proved" for status in statuses] == [True, False]


def annotated(chance):
    """Return a generated program whose function has a contract, and returns one of its tensors."""
    text = program(chance)
    names = [line.split()[0] for line in text.splitlines() if line[:5] in ("    m", "    v") and line.split()[1] == "="]
    result = chance.choice(["Same", "Same", "Same", "CPU"])
    signature = f"def run(device: Annotated[str, Same], flag, m0: Tensor[Same]) -> Tensor[{result}]:"
    text = text.replace("def run(device, flag):", f"@devchecked\n{signature}")
    text = text.replace("    m0 = torch.ones(3, 3, device=device)\n", "")
    head = "from typing import Annotated\nfrom devtypes import CPU, Same, Tensor, devchecked\n"
    return f"{head}{text}    return {chance.choice(names)}\n"


@pytest.mark.parametrize("count", [300, pytest.param(4000, marks=pytest.mark.slow)])
def test_no_generated_function_that_is_proved_fails(tmp_path, count):
    chance, analyzer = random.Random(2), Analyzer([], Path.read_text, RuleBook())
    proved = 0
    with devtypes.simulate(gpus=2):
        for _ in range(count):
            text = annotated(chance)
            report = analyzer.check(tmp_path / "main.py", text)
            assert not report.faults, text
            if report.contracts[0].status == "proved":
                proved, names = proved + 1, {}
                exec(text, names)
                for device, flag in itertools.product(("cpu", "cuda:0", "cuda:1"), (False, True)):
                    try:
                        names["run"](device, flag, torch.ones(3, 3, device=device))
                    except (RuntimeError, TypeError) as error:
                        pytest.fail(f"{error}\n{text}")
    print(f"{count} programs, {proved} proved")
    assert proved > count / 10
