"""`devtypes annotate` declares the buffers that newly typed methods read, so that type checkers know their type."""

import pytest

from devtypes._cli.main import main

MODULE = """\
import torch


{top}
    def __init__(self, given=None):
        super().__init__()
        self.register_buffer("scale", {value})
        self.register_buffer("unread", torch.ones(3))

    def forward(self, x):
        return torch.relu(x) * self.scale
"""
CLASS = "class Net(torch.nn.Module):"


def annotated(tmp_path, top, value="torch.ones(3)", ending="\n"):
    path = tmp_path / "net.py"
    path.write_bytes(MODULE.format(top=top, value=value).replace("\n", ending).encode())
    assert main(["annotate", str(path), "--checkers=none"]) == 0
    assert main(["annotate", str(path), "--checkers=none", "--diff"]) == 0
    return path.read_bytes().decode()


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ("", "\n    scale: torch.Tensor\n\n    def __init__"),
        ("\n    # Of __init__.", "\n    scale: torch.Tensor\n\n    # Of __init__."),
        ('\n    """A net."""\n', '\n    """A net."""\n\n    scale: torch.Tensor\n\n    def __init__'),
    ],
)
def test_a_buffer_is_declared_at_the_top_of_its_class(tmp_path, top, expected, ending):
    text = annotated(tmp_path, CLASS + top, ending=ending)
    assert (CLASS + expected).replace("\n", ending) in text
    assert "forward(self, x: Tensor[Own])" in text and "unread:" not in text


@pytest.mark.parametrize(
    ("top", "value"),
    [
        (CLASS, "given"),
        (CLASS, "torch.ones(3) if given else None"),
        (f"@dataclass\n{CLASS}", "torch.ones(3)"),
        (f"{CLASS}\n    scale: object", "torch.ones(3)"),
    ],
)
def test_no_declaration_is_written_that_might_be_wrong(tmp_path, top, value):
    text = annotated(tmp_path, top, value)
    assert "forward(self, x: Tensor[" in text and "scale: torch.Tensor" not in text


def test_the_summary_names_the_new_dependency(tmp_path, capsys):
    annotated(tmp_path, CLASS)
    assert "The code now imports devtypes as it runs" in capsys.readouterr().out
