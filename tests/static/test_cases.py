"""Each section of cases/*.txt is a program, with `# E: code` on every line that must be reported.

A line that calls `reveal_device` states the inferred device with `# revealed: device`.
A section begins with `=== title`, and may hold several files, each under `--- name.py`.
"""

import re
from pathlib import Path

import pytest

PRELUDE = (
    "import numpy as np, torch, torch.nn.functional as F; from torch import nn; "
    "from torch.utils.data import DataLoader, Dataset, TensorDataset\n"
)
REVEAL = "from devtypes import reveal_device; "


def sections():
    for file in sorted((Path(__file__).parent / "cases").glob("*.txt")):
        parts = re.split(r"^=== (.*)\n", file.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]
        for title, body in zip(parts[::2], parts[1::2], strict=True):
            pieces = ["main.py", *re.split(r"^--- (.*)\n", body, flags=re.MULTILINE)]
            files = {
                name: REVEAL * ("# revealed:" in text) + PRELUDE + text
                for name, text in zip(pieces[::2], pieces[1::2], strict=True)
            }
            yield pytest.param(files, file.stem == "syncs", id=f"{file.stem}: {title}")


@pytest.mark.parametrize(("files", "with_syncs"), list(sections()))
def test_case(analyze, files, with_syncs):
    expected = [
        (name, number, code)
        for name, text in files.items()
        for number, line in enumerate(text.splitlines(), 1)
        for code in re.findall(r"# E: ([\w-]+)", line)
    ]
    reports = analyze(files)
    found = [
        (name, finding.line, finding.code.removeprefix("device-"))
        for name, report in reports.items()
        for finding in report.findings
        if not finding.repeats and (with_syncs or finding.code != "device-sync")
    ]
    assert sorted(found) == sorted(expected)
    for name, text in files.items():
        stated = {n: line.partition("# revealed: ")[2] for n, line in enumerate(text.splitlines(), 1)}
        revealed = {
            note.line: re.sub(r"^Revealed device is |, from \S+:\d+", "", note.message)
            for note in reports[name].revealed
        }
        assert revealed == {line: device for line, device in stated.items() if device}
