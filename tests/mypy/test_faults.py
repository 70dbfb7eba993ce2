"""A fault in devtypes is said to be ours by both front ends, and costs only the part that it was in."""

import pytest

BREAK_DEVTYPES = """
    from devtypes._ops import RuleBook
    from devtypes._static.analyzer import Analyzer

    lookup, check = RuleBook.lookup, Analyzer.check
    RuleBook.lookup = lambda self, name: 1 / 0 if name == "torch.tril" else lookup(self, name)
    Analyzer.check = lambda self, path, text: int("x") if path.name == "other.py" else check(self, path, text)
"""


@pytest.fixture
def broken(workspace, mypy):
    workspace.write(".site/sitecustomize.py", BREAK_DEVTYPES)
    workspace.environment["PYTHONPATH"] = ".site"
    sound = workspace.write_faulty().read_text()
    workspace.write("net.py", sound + "\ndef mask(x):\n    return torch.tril(x)  # type: ignore\n")
    workspace.write("other.py", "number: int = 'one'\n")


def test_under_mypy(workspace, mypy, broken):
    for _ in ("cold", "warm"):
        done = mypy.run(".")
        assert mypy.errors_in(done) == [("net.py", 5, "device-mismatch"), ("other.py", 1, "assignment")]
        notes = [line for line in done.stdout.splitlines() if "a fault in devtypes" in line]
        assert sorted(line.split()[:2] for line in notes) == [["net.py:7:", "note:"], ["other.py:1:", "note:"]]


def test_on_the_command_line(workspace, broken):
    for _ in ("cold", "warm"):
        done = workspace.check("net.py")
        assert done.returncode == 1 and "1 function not fully checked" in done.stdout
        assert done.stderr.startswith("net.py:7: warning: ") and "a fault in devtypes" in done.stderr
    done = workspace.check("other.py")
    assert done.returncode == 2 and "a fault in devtypes, not in this file: ValueError" in done.stderr
