"""The cache never changes a result: after any edits, an audit says what one without the cache says."""

import random
import sys

import pytest

from devtypes._audit.cache.outlines import Outline
from devtypes._audit.cache.store import Cache
from devtypes._audit.reach import Tracer
from devtypes._audit.scope import Scope
from devtypes._audit.units import SHARED, Unit, seen_by
from devtypes._core.settings import Settings

FUNCTIONS = 8


def body_of(number, chance):
    """Lines that call later functions, and that note themselves as the simulator would."""
    later = range(number + 1, FUNCTIONS)
    steps = ["ran()", "# nothing", *(f"f{callee}()" for callee in chance.sample(later, min(len(later), 1)))]
    return [*chance.choices(steps, k=chance.randint(0, 3)), "return 1"]


def program(bodies, top):
    functions = (f"def f{n}():\n" + "".join(f"    {line}\n" for line in body) for n, body in enumerate(bodies))
    return "\n".join([*functions, top])


def run_tests(path, left_out=()):
    """Call each function as a test. As in a replay, only the first test that comes to a line records it."""
    units, noted = {}, set()

    def ran():
        if (line := sys._getframe(1).f_lineno) not in noted:
            noted.add(line)
            unit.rows.append(("gpu", [str(path), line]))

    scope, tracer = {"ran": ran}, Tracer(str(path.parent))
    try:
        for name in (SHARED, *(f"f{number}" for number in range(FUNCTIONS) if f"f{number}" not in left_out)):
            unit = units[name] = Unit(name)
            scope[name]() if name else exec(compile(path.read_text(), str(path), "exec"), scope)
            unit.reach = tracer.take()
    finally:
        tracer.stop()
    return units


@pytest.fixture
def audit(workspace, monkeypatch):
    """Takes the audit's steps for the tests, and returns all their units, and how many had to run."""
    monkeypatch.chdir(workspace.root)
    monkeypatch.setattr(sys, "path", [])  # Looking at this environment's packages is most of the time.
    path = workspace.write("lib.py", "")

    def run():
        cache = Cache(Scope([], [], Settings(workspace.root)))
        known = cache.valid_tests()
        fresh = {} if cache.has_all_tests() else run_tests(path, known)
        tests = cache.with_known_tests(fresh) if fresh else known
        if tests is None:
            tests = fresh = run_tests(path)
        cache.store(tests, [], "")
        return tests, len(fresh.keys() - {SHARED})

    return run


@pytest.mark.parametrize("seed", range(3))
def test_random_edits_give_the_lines_of_a_fresh_run(workspace, audit, seed):
    chance, path, partial = random.Random(seed), workspace.root / "lib.py", 0
    bodies, top = [body_of(number, chance) for number in range(FUNCTIONS)], ""
    for _ in range(15):
        for number in chance.sample(range(FUNCTIONS), chance.randint(0, 2)):
            bodies[number] = body_of(number, chance)
        if chance.random() < 0.15:
            top = chance.choice(["", f"f{FUNCTIONS - 2}()"])
        path.write_text(program(bodies, top))
        tests, number_run = audit()
        assert seen_by(tests.values()).lines == seen_by(run_tests(path).values()).lines
        partial += 0 < number_run < FUNCTIONS
    assert partial


@pytest.mark.parametrize("change", ["data", "variable", "new file", "damage"])
def test_any_other_change_runs_everything(workspace, audit, monkeypatch, change):
    workspace.write("lib.py", program([["ran()"]] * FUNCTIONS, ""))
    assert [audit()[1], audit()[1]] == [FUNCTIONS, 0]
    if change == "variable":
        monkeypatch.setenv("MODEL_WIDTH", "8")
    elif change == "damage":
        (entry,) = workspace.root.glob(".devtypes_cache/audit-*")
        entry.write_bytes(entry.read_bytes().replace(b'"gpu"', b'"cpu"'))
    else:
        workspace.write("data/table.csv" if change == "data" else "more.py", "1")
    assert audit()[1] == FUNCTIONS


def test_a_body_that_only_the_compiler_refuses_is_no_edit_inside_a_function():
    right, also_right, wrong = (Outline.of(b"def f():\n    " + body).frame for body in (b"pass", b"return", b"break"))
    assert right == also_right != wrong


BODIES = (
    ["return x + torch.ones_like(x)"],
    ["return x + torch.ones(x.shape)"],
    ["y = x * 2", "z = y.detach().numpy()", "return x + float(z.sum())"],
    ["# It is made here.", "y = torch.zeros(x.shape, device=x.device)", "return x - y"],
    ["return helper(x) + 1"],
)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0])
def test_random_edits_give_the_report_of_a_fresh_audit(library, devtypes, seed):
    chance = random.Random(seed)
    bodies = {name: chance.choice(BODIES) for name in ("first", "second", "untested")} | {"helper": BODIES[3]}
    tests = "".join(f"\n\ndef test_{name}():\n    {name}(torch.ones(2, 4))\n" for name in ("first", "second"))
    library.write("tests/test_layers.py", f"import torch\n\nfrom shop.layers import first, second\n{tests}")
    for step in range(3):
        functions = (f"\n\ndef {name}(x: torch.Tensor):\n    " + "\n    ".join(body) for name, body in bodies.items())
        library.write("shop/layers.py", "import torch\n" + "\n".join(functions) + "\n")
        cached = devtypes("audit", "--scenarios", "moved")
        if step:
            fresh = devtypes("audit", "--scenarios", "moved", "--no-cache")
            summaries = [
                [line for line in done.stderr.splitlines() if "devtypes: " not in line] for done in (cached, fresh)
            ]
            assert (cached.places, summaries[0]) == (fresh.places, summaries[1])
        name = chance.choice(sorted(bodies))
        bodies[name] = chance.choice([body for body in BODIES[:4] if body != bodies[name]])


def test_tests_that_cannot_run_are_tried_again_and_the_others_stay_cached(library, devtypes):
    library.write("tests/test_optional.py", "import a_package_that_is_absent\n")
    library.write("tests/test_data.py", "def test_data(a_fixture_that_is_absent):\n    pass\n")
    first, second = (devtypes("audit", "--scenarios", "moved") for _ in range(2))
    assert "running the tests, except 1 that no edit affects" in second.stderr
    assert (second.returncode, second.places) == (first.returncode, first.places)
    for done in (first, second):
        assert done.stderr.count("pytest could not collect 1 file") == 1
        assert done.stderr.count("1 test crashed or could not be set up") == 1
        assert "Tests: 1 passed, 1 failed on the CPU" in done.stderr
