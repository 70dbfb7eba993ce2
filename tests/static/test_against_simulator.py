"""The analysis raises no alarm about a program that runs on every device, and finds most of those that do not."""

import contextlib
import itertools
import random
from pathlib import Path

import pytest
import torch

import devtypes
from devtypes._core.sources import decode_python
from devtypes._ops import RuleBook
from devtypes._project.fixes import repair
from devtypes._static.analyzer import Analyzer
from tests.static.programs import program


def fails(text):
    names = {}
    exec(text, names)
    for device in ("cpu", "cuda:0", "cuda:1"):
        for flag in (False, True):
            try:
                names["run"](device, flag)
            except RuntimeError as error:
                assert "device" in str(error) or "cpu" in str(error).lower(), text
                return True
    return False


@pytest.mark.parametrize("count", [600, pytest.param(20_000, marks=pytest.mark.slow)])
def test_generated_programs(tmp_path, count):
    chance, analyzer = random.Random(0), Analyzer([], Path.read_text, RuleBook())
    failing = found = 0
    with devtypes.simulate(gpus=2):
        for _ in range(count):
            text = program(chance)
            report = analyzer.check(tmp_path / "main.py", text)
            assert not report.faults, text
            if fails(text):
                failing += 1
                found += bool(report.findings)
            else:
                assert not report.findings, text
    print(f"{count} programs, {failing} fail on some device, {found} of those found ({found / failing:.1%})")
    assert count / 5 < failing < count * 4 / 5
    assert found > 0.85 * failing


def results(text):
    """For each run that works, the value and the device of every tensor at its end."""
    names, found = {}, {}
    exec(f"{text}    return locals()\n", names)
    for case in itertools.product(("cpu", "cuda:0", "cuda:1"), (False, True)):
        torch.manual_seed(0)
        with contextlib.suppress(RuntimeError):
            left = names["run"](*case).items()
            found[case] = {name: (str(each.device), str(each.tolist())) for name, each in left if torch.is_tensor(each)}
    return found


@pytest.mark.parametrize("count", [600, pytest.param(6000, marks=pytest.mark.slow)])
def test_a_safe_fix_changes_no_run_that_works(tmp_path, count):
    chance, analyzer = random.Random(1), Analyzer([], Path.read_text, RuleBook())
    edited = cured = 0
    with devtypes.simulate(gpus=2):
        for _ in range(count):
            text = program(chance)
            safe = [each for each in analyzer.check(tmp_path / "main.py", text).findings if each.fix and each.fix.safe]
            if safe:
                fixed = repair(text.encode(), decode_python(text.encode()), safe)[0].decode()
                before, after = results(text), results(fixed)
                assert before.items() <= after.items(), fixed
                edited, cured = edited + 1, cured + (len(after) > len(before))
    print(f"{count} programs, {edited} with a safe fix, {cured} of those now run on more devices")
    assert cured > count / 50
