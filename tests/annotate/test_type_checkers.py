"""`devtypes annotate` gives an untyped function only such types as bring no new error from mypy or pyright."""

import pytest

from devtypes._cli.main import main
from devtypes._core.locations import PACKAGE

MODEL = """\
import torch


def plain(x):
    return torch.relu(x)


def reuses_a_name(x):
    x = [torch.relu(x)]
    return torch.cat(x)


def hides_an_error(x):
    count = 1
    count = "one"
    return torch.relu(x), count


def passes_text():
    return takes_text("text")


def takes_text(x):
    return torch.tanh(x)
"""
# The real torch would take each checker half a minute.
TORCH = """\
class Tensor: ...
def relu(x: Tensor) -> Tensor: ...
def tanh(x: Tensor) -> Tensor: ...
def cat(x: list[Tensor]) -> Tensor: ...
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, name, text in [(".", "model.py", MODEL), ("typings/torch", "__init__.pyi", TORCH)]:
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / name).write_text(text)
    (tmp_path / "typings/devtypes.pyi").write_bytes((PACKAGE / "_hints/for_checkers.py").read_bytes())
    (tmp_path / "pyproject.toml").write_text('[tool.mypy]\nmypy_path = "typings"\n')
    return tmp_path


def test_a_type_gives_way_to_any_and_then_to_none(project, capsys):
    before = sorted(project.rglob("*"))
    assert main(["annotate", "model.py"]) == 0
    text = (project / "model.py").read_text()
    assert "def plain(x: Tensor[Same]) -> Tensor[Same]:" in text
    assert "def reuses_a_name(x: Annotated[Any, Same]) -> Annotated[Any, Same]:" in text
    assert "def hides_an_error(x):" in text
    assert "def takes_text(x: Annotated[Any, Same]) -> Annotated[Any, Same]:" in text  # Only pyright reads its caller.
    assert '"hides_an_error" gets no new types: mypy would report: Incompatible types' in capsys.readouterr().out
    assert sorted(project.rglob("*")) == before


def test_an_error_that_takes_every_step_to_remove_costs_no_other_function_its_types(project):
    classes = "class A:\n    def f(self, x): return torch.relu(x)\n"
    classes += "class B(A):\n    def f(self, x, y): return torch.relu(x)\n"
    (project / "model.py").write_text(f"import torch\n{classes}def plain(x): return torch.relu(x)\n")
    assert main(["annotate", "model.py", "--checkers=mypy"]) == 0
    assert "def plain(x: Tensor[Same]) -> Tensor[Same]:" in (project / "model.py").read_text()


def test_a_checker_that_cannot_check_is_named(project, capsys):
    (project / "pyproject.toml").write_text('[tool.mypy]\nplugins = ["no_such_plugin"]\n')
    assert main(["annotate", "model.py", "--checkers", "mypy"]) == 0
    assert "Not checked: what mypy makes of the new types, since it exited with 2" in capsys.readouterr().out


def test_an_unknown_checker_is_refused(project, capsys):
    assert main(["annotate", "--checkers", "mypy,flake8"]) == 2
    assert 'not "flake8"' in capsys.readouterr().err
    assert (project / "model.py").read_text() == MODEL
