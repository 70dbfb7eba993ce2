"""Programs that are built to be hard end, and say what was left unchecked."""

import ast
import random
from pathlib import Path

import pytest

from devtypes._ops import RuleBook
from devtypes._static.analyzer import Analyzer
from devtypes._static.eval import expressions

BUG = "def g(x):\n    return x + torch.ones(3)\n"
HARD = {
    "calls that branch at every level": "".join(
        f"def f{n}(x):\n    return f{n + 1}(x) + f{n + 1}(x.cpu()) + f{n + 1}(torch.ones(1))\n" for n in range(40)
    ),
    "a long sum": "def f(x):\n    return " + " + ".join(["x"] * 900) + "\n",
    "a long chain of methods": "def f(x):\n    return x" + ".relu()" * 400 + "\n",
    "a long chain of elif": "def f(x):\n    if x == 0: y = 0\n"
    + "".join(f"    elif x == {n}: y = x\n" for n in range(300)),
    "many choices": "def f(x, c):\n"
    + "".join(f"    x = x.cpu() if c[{n}] else torch.ones(1) + x\n" for n in range(200)),
    "nested loops": "def f(x):\n"
    + "".join(f"{' ' * n} for a{n} in (1, 2, 3, 4):\n" for n in range(18))
    + " " * 19
    + "x = x + 1\n",
    "nested comprehensions": "def f(x):\n    return [x " + "for a in (1, 2, 3, 4) " * 18 + "]\n",
    "a list that doubles": "def f(x):\n    a = [x]\n"
    + "    a = [a, a]\n" * 60
    + "    return torch.cat(a), x[a], {a: 1}, np.array(a)\n",
    "a tuple that doubles": "def f(x):\n    a = (x,)\n" + "    a = (*a, *a)\n" * 60,
    "a string that doubles": "def f():\n    a = 'ab'\n" + "    a = f'{a}{a}'\n" * 60,
    "containers that hold themselves": "import copy\ndef f(x, c):\n    a, b = [], {}\n    a.append(a); b['b'] = b\n"
    "    z = a if c else [a]\n    torch.save(a, 'f'); return copy.deepcopy(b), torch.tensor(a), torch.cat(z)\n",
    "classes that extend each other": "class A(B): pass\nclass B(A):\n    def f(self): return self.g\n",
    "a module that contains itself": "class A(torch.nn.Module):\n    def __init__(self):\n        super().__init__()\n"
    "        self.me, self.a, self.b = self, A(), A()\n"
    "    def forward(self, x): return self.me(self.a(self.b(x.cpu())))\n",
    "aliases that name each other": "import devtypes\nA = list['B']\nB = dict[str, A]\ndef f(x: A) -> B: return x\n",
}


@pytest.mark.parametrize("text", HARD.values(), ids=list(HARD))
def test_a_hard_program_ends_and_the_rest_is_checked(analyze, text):
    report = analyze(f"import torch, numpy as np\n{BUG}{text}")["main.py"]
    assert (3, "device-mismatch") in [(finding.line, finding.code) for finding in report.findings]


def test_a_limit_is_said(analyze):
    report = analyze("def f0(x):\n" + "    x = x\n" * 10_001)["main.py"]
    assert report.unchecked[0].message.startswith('"f0" was checked in part')


def test_a_fault_of_ours_costs_one_function(tmp_path, monkeypatch):
    monkeypatch.setitem(expressions.EVALUATORS, ast.Await, lambda ev, node: 1 / 0)
    path = tmp_path / "main.py"
    path.write_text(f"import torch\nasync def f(x):\n    await x\n{BUG}")
    report = Analyzer([], Path.read_text, RuleBook()).check(path)
    assert [finding.line for finding in report.findings] == [5]
    assert [(note.line, "a fault in devtypes (ZeroDivisionError" in note.message) for note in report.faults] == [
        (2, True)
    ]


def mutated(text, chance):
    """The program with some expressions and statements swapped for others from the same file."""
    tree = ast.parse(text)
    loads = [n for n in ast.walk(tree) if isinstance(n, ast.expr) and not isinstance(getattr(n, "ctx", 0), ast.Store)]
    donors = [ast.unparse(n) for n in loads if not isinstance(n, ast.Starred | ast.Slice | ast.FormattedValue)]

    class Mutator(ast.NodeTransformer):
        def visit(self, node):
            if isinstance(node, ast.JoinedStr | ast.pattern):
                return node
            is_load = isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
            if is_load and chance.random() < 0.03:
                return ast.Name(f"({chance.choice(donors)})")
            if isinstance(node, ast.Call) and chance.random() < 0.04:
                node.args = chance.sample(node.args, chance.randint(0, len(node.args)))
            if isinstance(node, ast.FunctionDef) and chance.random() < 0.1:
                chance.shuffle(node.body)
            return self.generic_visit(node)

    return ast.unparse(Mutator().visit(tree))


def fuzz(texts, rounds, seed, path):
    """Check mutants of `texts`; give how many parsed, and each fault with its program."""
    chance, analyzer, faults, checked = random.Random(seed), Analyzer([], Path.read_text, RuleBook()), [], 0
    for _ in range(rounds):
        text = mutated(chance.choice(texts), chance)
        try:
            ast.parse(text)
        except SyntaxError:
            continue
        checked += 1
        faults += [(fault.message, text) for fault in analyzer.check(path, text).faults]
    return checked, faults


@pytest.mark.parametrize("rounds", [400, pytest.param(20_000, marks=pytest.mark.slow)])
def test_mutated_programs_cause_no_fault(tmp_path, rounds):
    root = Path(__file__).parents[2]
    texts = [
        path.read_text() for folder in ("tests/data/bugs", "models") for path in sorted((root / folder).rglob("*.py"))
    ]
    prelude = (
        "import numpy as np, torch, torch.nn.functional as F\nfrom torch import nn\nfrom torch.utils.data import *\n"
    )
    for cases in sorted((root / "tests/static/cases").iterdir()):
        texts += [
            prelude + case.partition("\n")[2].partition("\n--- ")[0] for case in cases.read_text().split("=== ")[1:]
        ]
    checked, faults = fuzz(texts, rounds, 0, tmp_path / "main.py")
    assert checked > rounds / 2
    assert faults[:1] == []
