"""The analysis raises no alarm about a program that runs on every device, and finds most of those that do not."""

import random
from pathlib import Path

import pytest

import devtypes
from devtypes._ops import RuleBook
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
