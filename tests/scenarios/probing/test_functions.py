"""The probe's calls of functions and methods: what they find, where their arguments come from, and what is left."""

import json
import re
import shlex
from pathlib import Path

import pytest

CASES = Path(__file__).parents[2] / "data" / "probe"
MARK = re.compile(r"# ([EP]): ([\w-]+)$")

LEXICON = """
    import torch


    class Lexicon:
        def __init__(self, code, vectors):
            self.width = int(code.split("/")[1])
            self.vectors = vectors.view(-1, self.width)

        def rows(self, start):
            return self.vectors[start:]

        def padded(self):
            return torch.cat([self.vectors, torch.zeros(1, self.width)])


    def summed(x, style="plain"):
        if style == "shifted":
            x = x + torch.ones(1)
        return torch.zeros_like(x) + x
"""

WITH_REQUEST = """
    import json, sys
    from pathlib import Path
    from devtypes._diagnostics.journal import Journal
    from devtypes._scenarios.probing import scheduler
    from devtypes._scenarios.probing.requests import Limits, Request

    file = Path("lexicon.py").absolute()
    def probe(**fields):
        request = Request([file], Limits(60, 1 << 32), 0, [file.parent], **fields)
        results = [result for result in scheduler.run(request, lambda count: None) if result.kind == "function"]
        found = sorted(row["line"] for result in results for kind, row in result.rows if kind == "finding")
        print(json.dumps([{result.name: result.call or result.failure for result in results}, found]))
"""


def findings(done):
    assert "Traceback" not in done.stderr, done.stderr
    return list(map(json.loads, done.stdout.splitlines()))


def test_each_marked_line_is_found_and_its_reproducer_shows_it(workspace):
    text = (CASES / "functions.py").read_text()
    workspace.write("pyproject.toml", "")
    workspace.write("functions.py", text)
    done = workspace.run("devtypes", "probe", ".", "--format", "json", "--min-confidence", "possible")
    rows = {row["line"]: row for row in findings(done)}
    marks = {number: match.groups() for number, line in enumerate(text.splitlines(), 1) if (match := MARK.search(line))}
    found = {
        line: ("E", row["code"]) if row["confidence"] == "seen" else ("P", row["guesses"][0])
        for line, row in rows.items()
    }
    assert found == marks, done.stderr
    assert "Not reached" not in done.stderr
    scenarios = {row["scenario"] for row in rows.values()}
    assert scenarios == {"moved", "built-on-gpu", "moved-after-use", "load-on-cpu"}
    commands = [row["reproduce"] for row in rows.values() if row["confidence"] == "seen"]
    assert sum(not command.startswith("devtypes run") for command in commands) <= 2  # A load, and gradients.

    [fitted] = [row for row in rows.values() if "subject.predict(" in (row["reproduce"] or "")]
    assert "subject = Scaler()\nsubject.fit(torch.rand(4, 4, 4, 4).to(device))\n" in fitted["reproduce"]
    again = workspace.run(*shlex.split(fitted["reproduce"]))
    assert again.returncode == 1
    assert f"functions.py:{fitted['line']}: error" in again.stdout + again.stderr


@pytest.mark.slow
def test_the_result_is_the_same_with_any_number_of_jobs(workspace):
    workspace.write("functions.py", (CASES / "functions.py").read_text())
    runs = [workspace.run("devtypes", "probe", ".", "-v", "--format", "json", "--jobs", jobs) for jobs in "130"]
    assert findings(runs[0])
    assert len({(done.stdout, done.stderr) for done in runs}) == 1


def test_what_the_tests_built_is_offered_and_lines_can_be_aimed_at(workspace):
    workspace.environment["DEVTYPES_EXAMPLES"] = "1"
    workspace.write("lexicon.py", LEXICON)
    workspace.write(
        "test_lexicon.py",
        """
        import pytest, torch
        import lexicon

        def test_rows():
            with pytest.raises(IndexError):
                getattr(lexicon, "Lex" + "icon")("", torch.ones(1))
            assert len(getattr(lexicon, "Lex" + "icon")("words/7", torch.rand(21)).rows(1)) == 2
        """,
    )
    workspace.write(
        "conftest.py",
        """
        import json
        from devtypes._diagnostics.journal import Journal
        def read(journal, original=Journal.read):
            seen = original(journal)
            if seen.examples:
                open("examples.json", "w").write(json.dumps(seen.examples))
            return seen
        Journal.read = read
        """,
    )
    assert workspace.run("python", "-m", "pytest", "--devtypes-on", "cuda").returncode == 0
    calls = """
    probe()
    probe(examples=json.loads(Path("examples.json").read_text()), covered={file: range(16, 20)})
    probe(covered={file: range(30)}, targets={file: [18]})
    """
    workspace.write("drive.py", WITH_REQUEST + calls)
    alone, with_tests, aimed = findings(workspace.run("python", "drive.py"))
    assert alone[0]["Lexicon.padded"].startswith("cannot build Lexicon: ")
    assert with_tests == [{"Lexicon.padded": "Lexicon(code='words/7', vectors=float32[21]).padded()"}, [13]]
    assert (list(aimed[0]), aimed[1]) == (["summed"], [18])


def test_a_function_in_the_settings_supplies_arguments(workspace):
    workspace.write("lexicon.py", LEXICON)
    workspace.write("pyproject.toml", '[build-system]\n[tool.devtypes]\nprobe-arguments = "given.py:arguments"\n')
    workspace.write(
        "given.py",
        """
        def arguments(name):
            if name == "summed":
                return ["x"]
            return {"code": "words/2"} if name == "Lexicon" else None
        """,
    )
    done = workspace.run("devtypes", "probe", "lexicon.py", "--accelerator", "mps")
    assert "lexicon.py:13: error" in done.stdout
    assert 'given.py:arguments("summed") must return a dict of arguments by name, or None' in done.stdout
    assert done.returncode == 2


@pytest.mark.parametrize(
    ("value", "cause"), [("given.py", "must be a file and a function"), ("absent.py:f", "which is not a file")]
)
def test_a_wrong_function_for_arguments_gives_one_line(workspace, value, cause):
    workspace.write("lexicon.py", LEXICON)
    done = workspace.run("devtypes", "probe", ".", "--probe-arguments", value)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert cause in done.stderr


def test_scripts_do_no_work_and_what_is_not_reached_is_said(workspace):
    workspace.write("pyproject.toml", "")
    workspace.write("src/__init__.py", "")
    workspace.write("src/parts/__init__.py", "from parts import once\n")
    workspace.write(
        "src/parts/once.py", "import torch\nassert __name__ == 'parts.once'\ndef f():\n return torch.eye(2)"
    )
    workspace.write("needs.py", "from torch import absent\ndef g(x):\n    return x.cuda()\n")
    workspace.write("loads.py", "import torch\nopen('absent')\ndef h(x):\n    return x.cuda() + torch.ones(4)\n")
    workspace.write(
        "train.py",
        """
        import torch
        def step(x, device):
            if x.sum() == 12345:
                return torch.ones(1)
            return x.to(device) + torch.ones(4)
        while True:
            step(torch.ones(4), "cpu")
        """,
    )
    done = workspace.run("devtypes", "probe", ".", "--scenarios", "moved")
    for expected in (
        "train.py:5: error",
        "loads.py:4: error",
        "needs.py:2: g: cannot import its file: ImportError",
        "once.py:3: f: it takes no tensor and no device",
        "train.py:2: step: no arguments that were tried lead to line 4",
    ):
        assert expected in done.stdout, done.stdout
    assert done.returncode == 1


def test_what_takes_more_than_plain_arguments_is_reached(workspace):
    text = (CASES / "hard_to_reach.py").read_text()
    workspace.write("pyproject.toml", "[build-system]\n")
    workspace.write("hard_to_reach.py", text)
    workspace.write(
        "test_grid.py",
        """
        import pytest
        from hard_to_reach import Grid

        @pytest.mark.parametrize("axes", [{"x": [0, 1]}, {"x": [0, 1], "y": 2}])
        def test_grid(axes):
            Grid(axes)
        """,
    )
    done = workspace.run("devtypes", "probe", ".", "--format", "json", "--min-confidence", "possible")
    found = {
        row["line"]: ("E", row["code"]) if row["confidence"] == "seen" else ("P", row["guesses"][-1])
        for row in findings(done)
    }
    marks = {number: match.groups() for number, line in enumerate(text.splitlines(), 1) if (match := MARK.search(line))}
    assert found == marks, done.stderr
    for expected in (
        "No module named 'no_such_package' (at hard_to_reach.py:3); only code that does not need it was probed",
        "tokenized: cannot call it: ModuleNotFoundError: No module named 'no_such_package'",
        "Foreign: cannot build it: ModuleNotFoundError",
        "Fitted.predict: nothing that sets its object up could be called",
    ):
        assert expected in done.stderr
    assert done.returncode == 2


HELPER_OBJECTS = """
    import torch


    class Curve:
        def __init__(self, device=None):
            self.device = torch.device(device or "cpu")

        def at(self, count):
            return torch.ones(count, device=self.device)


    def weighted(x: torch.Tensor):
        curve = Curve()
        return x * curve.at(x.shape[-1])


    def configured(x: torch.Tensor, setup=id):
        curve = Curve()
        setup(curve)
        return x * curve.at(x.shape[-1])


    def padded(x: torch.Tensor, length):
        return torch.cat([x, torch.zeros(length - 3 * len(x), *x.shape[1:])])
"""


def test_a_helper_object_built_with_no_device_is_blamed_and_a_size_grows_to_fit(workspace):
    workspace.write("pyproject.toml", "")
    workspace.write("curves.py", HELPER_OBJECTS)
    rows = findings(workspace.run("devtypes", "probe", ".", "--format", "json"))
    assert [(row["line"], row["message"].partition(",")[0]) for row in rows] == [
        (13, '"Curve()" is given no "device"'),
        (24, '"torch.zeros(length - 3 * len(x)'),
    ]
