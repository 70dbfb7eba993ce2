"""`devtypes annotate` writes what it proves, keeps all else in a file, and settles after one run."""

import subprocess
import sys
import textwrap

import pytest

from devtypes._annotate.rounds import Annotator
from devtypes._cli.main import main
from devtypes._core.settings import load_settings
from devtypes._diagnostics.observed_calls import ObservedCall, ObservedValue

TYPED = """
    '''A docstring.'''

    from typing import Any, Optional

    import torch
    from jaxtyping import Float
    from torch import nn

    Pair = tuple[torch.Tensor, torch.Tensor]


    def add(
        x: Float[torch.Tensor, "b c"],  # the input
        y: Optional[torch.Tensor] = None,
    ) -> torch.Tensor:
        return x if y is None else x + y


    def fetch(x: torch.Tensor, like: torch.Tensor) -> tuple[torch.Tensor, int, torch.Tensor]:
        return x.to(like.device), 1, x.cpu()


    def unknown(x: torch.Tensor, call: Any) -> torch.Tensor:
        return call(x)


    def wrong(x: torch.Tensor) -> torch.Tensor:
        return x + torch.ones(3)


    class Net(nn.Linear):
        def both(self, pair: Pair) -> torch.Tensor:
            return add(pair[0], pair[1]) @ self.weight
"""
ANNOTATED = """
    '''A docstring.'''

    from typing import Annotated, Any, Optional

    import torch
    from devtypes import CPU, Anywhere, Own, Same, Tensor
    from jaxtyping import Float
    from torch import nn

    Pair = tuple[torch.Tensor, torch.Tensor]


    def add(
        x: Annotated[Float[torch.Tensor, "b c"], Same],  # the input
        y: Optional[Tensor[Same]] = None,
    ) -> Tensor[Same]:
        return x if y is None else x + y


    def fetch(x: Tensor[Anywhere], like: Tensor[Same]) -> tuple[Tensor[Same], int, Tensor[CPU]]:
        return x.to(like.device), 1, x.cpu()


    def unknown(x: torch.Tensor, call: Any) -> torch.Tensor:
        return call(x)


    def wrong(x: torch.Tensor) -> torch.Tensor:
        return x + torch.ones(3)


    class Net(nn.Linear):
        def both(self, pair: Annotated[Pair, Own]) -> Tensor[Own]:
            return add(pair[0], pair[1]) @ self.weight
"""
UNTYPED = """
    #!/usr/bin/env python
    import torch


    def blend(x, y=None, weight=0.5, name="é"):
        return torch.relu(x) if y is None else torch.cat([x, y]) * weight


    def halves(x):  # (first, second):
        return torch.relu(x), torch.tanh(x)
"""


def code(text):
    return textwrap.dedent(text).lstrip("\n")


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").touch()
    return tmp_path / "model.py"


def annotate(file, text, *calls, for_type_checking=False):
    """Return the annotated text of a file, after checking that annotating it again changes nothing."""
    file.write_bytes(code(text).encode())
    observed = [
        ObservedCall(str(file), name, tuple(ObservedValue(*value) for value in values)) for name, *values in calls
    ]
    for is_again in (False, True):
        result = Annotator(load_settings(file.parent), [file], observed, for_type_checking, {}).run()
        assert not result.errors and not (is_again and result.changes)
        if result.changes:
            file.write_bytes(result.changes[file][1])
    return file.read_bytes().decode()


def test_typed_code_keeps_its_shapes_comments_and_layout(file):
    assert annotate(file, TYPED) == code(ANNOTATED)


def test_untyped_code_gets_types_for_its_tensors_only(file):
    text = annotate(file, UNTYPED)
    assert text.startswith("#!/usr/bin/env python\nimport torch\nfrom devtypes import Same, Tensor\n\n\ndef")
    assert 'def blend(x: Tensor[Same], y: Tensor[Same] | None = None, weight=0.5, name="é") -> Tensor[Same]:' in text
    assert "def halves(x: Tensor[Same]) -> tuple[Tensor[Same], Tensor[Same]]:  # (first, second):" in text


@pytest.mark.parametrize("text", [TYPED, UNTYPED])
@pytest.mark.parametrize("for_type_checking", [False, True])
def test_ruff_finds_nothing_new(file, text, for_type_checking):
    def ruff():
        command = [sys.executable, "-m", "ruff", "check", "--isolated", "--extend-select", "I", "--statistics", file]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout

    file.write_bytes(code(text).encode())
    before = ruff()
    assert "Same" in annotate(file, text, for_type_checking=for_type_checking)
    assert ruff() == before


@pytest.mark.parametrize("main", ["from config import *\n", "from config import *\nfrom model import *\n"])
def test_star_imports_keep_the_projects_own_names(file, main):
    fetch = "import torch\ndef fetch(x: torch.Tensor) -> torch.Tensor: return x.cpu()\n"
    texts = {"config.py": "import torch\nCPU = torch.device('cpu')\n", "model.py": fetch, "main.py": main + fetch}
    for name, text in texts.items():
        (file.parent / name).write_text(text)
    files = [file.parent / name for name in texts]
    for path, (_, new) in Annotator(load_settings(file.parent), files, [], False, {}).run().changes.items():
        path.write_bytes(new)
    program = (
        "import main, devtypes; print(main.CPU, main.fetch.__annotations__['return'].__metadata__[0] is devtypes.CPU)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "cpu True\n"


@pytest.mark.parametrize("use", ["torch.jit.script(Net())", "torch.library.custom_op('my::halves', halves)"])
def test_no_quoted_tag_goes_where_torch_would_read_it(file, use):
    assert "def halves(x):" in annotate(file, f"{code(UNTYPED)}\n\n{use}\n", for_type_checking=True)


def test_a_library_need_not_import_devtypes(file):
    text = annotate(file, UNTYPED, for_type_checking=True)
    assert (
        "from typing import TYPE_CHECKING\n\nimport torch\n\nif TYPE_CHECKING:\n    from devtypes import Same" in text
    )
    assert 'def halves(x: "Tensor[Same]") -> "tuple[Tensor[Same], Tensor[Same]]":' in text


def test_names_that_the_file_has_already_are_left_to_it(file):
    text = annotate(file, "import torch\nfrom torch import Tensor\nSame = 1\ndef f(x): return torch.relu(x)\n")
    assert "import devtypes\n" in text and "def f(x: devtypes.Tensor[devtypes.Same])" in text


GPU, CPU = ("tensor", "cuda:0"), ("tensor", "cpu")
OPAQUE = "import torch\ndef f(x, y, call):\n    return call(x, y)\n"


@pytest.mark.parametrize(
    ("calls", "signature"),
    [
        ([(GPU, GPU, GPU), (CPU, CPU, CPU)], "(x: Tensor[Same], y: Tensor[Same], call) -> Tensor[Same]:"),
        ([(GPU, GPU, GPU), (GPU, CPU, GPU)], "(x: Tensor[Same], y: Tensor[Anywhere], call) -> Tensor[Same]:"),
        ([(GPU, GPU, CPU), (GPU, ("other",), CPU)], "(x: Tensor[Anywhere], y, call) -> Tensor[CPU]:"),
        ([(CPU, CPU, CPU)], "(x, y, call):"),
    ],
)
def test_a_run_adds_only_what_held_in_every_call(file, calls, signature):
    rows = [("f", ("x", *x), ("y", *y), ("call", "other"), ("return", *result)) for x, y, result in calls]
    assert f"def f{signature}" in annotate(file, OPAQUE, *rows)


def test_a_later_run_completes_a_function_that_has_some_tags(file):
    text = "import torch\nfrom devtypes import Same, Tensor\ndef f(x: Tensor[Same], y, call):\n    return call(x, y)\n"
    row = ("f", ("x", *GPU), ("y", *GPU), ("call", "other"), ("return", *GPU))
    assert "def f(x: Tensor[Same], y: Tensor[Same], call) -> Tensor[Same]:" in annotate(file, text, row)


@pytest.mark.parametrize(
    ("seen", "written"),
    [
        ([GPU, ("plain",)], "Annotated[Any, Same]"),
        ([("tensors", "cuda:0"), ("none",)], "Annotated[Any, Same]"),
        ([GPU, ("object", "cuda:0")], "Annotated[Any, Same]"),
        ([GPU, ("assorted", "cuda:0")], None),
    ],
)
def test_what_is_not_always_one_tensor_gets_a_tag_and_no_type(file, seen, written):
    rows = [("f", ("x", *GPU), ("y", *y), ("call", "other"), ("return", "other")) for y in seen]
    assert (f"y: {written}, call)" if written else "y, call)") in annotate(file, OPAQUE, *rows)


def test_a_tuple_keeps_the_members_that_are_no_tensors(file):
    result = [("return", "assorted", "cuda:0"), ("return.0", *GPU), ("return.1", "other")]
    row = ("f", ("x", *GPU), ("y", *GPU), ("call", "other"), *result)
    assert "-> tuple[Tensor[Same], Any]:" in annotate(file, OPAQUE, row)


HIERARCHY = """
    import abc

    import torch


    class Operator(abc.ABC):
        @abc.abstractmethod
        def apply(self, x: torch.Tensor) -> torch.Tensor: ...

        def solve(self, rhs: "torch.Tensor | Operator", call) -> torch.Tensor:
            return call(rhs)


    class Double(Operator):
        def apply(self, x: torch.Tensor) -> torch.Tensor:
            return x * 2


    class Fetch(Operator):
        def apply(self, value: torch.Tensor) -> torch.Tensor:
            return -value

        def solve(self, rhs, call):
            return call(rhs)
"""


def test_an_abstract_method_gets_the_tags_on_which_its_overrides_agree(file):
    assert "def apply(self, x: Tensor[Same]) -> Tensor[Same]: ..." in annotate(file, HIERARCHY)
    differing = HIERARCHY.replace("-value", "value.cpu()")
    assert "def apply(self, x: torch.Tensor) -> torch.Tensor: ..." in annotate(file, differing)


def test_a_base_promises_only_what_its_overrides_did_too(file):
    def solve(owner, result):
        return (f"{owner}.solve", ("rhs", "object", "cuda:0"), ("call", "other"), ("return", *result))

    start = 'def solve(self, rhs: Annotated["torch.Tensor | Operator", '
    assert f"{start}Same], call) -> Tensor[Same]:" in annotate(file, HIERARCHY, solve("Fetch", GPU))
    text = annotate(file, HIERARCHY, solve("Operator", GPU), solve("Fetch", CPU))
    assert f"{start}Anywhere], call) -> torch.Tensor:" in text


def test_an_override_asks_no_more_than_its_base(file):
    method = "    def pick(self, x: torch.Tensor, at: torch.Tensor, call) -> None: call(x, at)\n"
    together, apart = ([("x", *GPU), ("at", *at), ("call", "other"), ("return", "none")] for at in (GPU, CPU))
    calls = [("A.pick", *together), ("A.pick", *apart), ("B.pick", *together)]
    text = annotate(file, f"import torch\nclass A:\n{method}class B(A):\n{method}", *calls)
    assert text.count("Anywhere]") == 4 and "Same" not in text


@pytest.mark.parametrize("limit", [40, 60, 88])
def test_a_signature_that_grows_too_long_is_broken_as_ruff_would(file, limit):
    def formatted():
        command = [sys.executable, "-m", "ruff", "format", "--no-cache", "--quiet", file]
        subprocess.run(command, check=True)
        return file.read_text()

    (file.parent / "pyproject.toml").write_text(f"[tool.ruff]\nline-length = {limit}\n")
    file.write_text(code(UNTYPED).replace("  # (first, second):", "") + code(TYPED).partition("nn\n")[2])
    text = annotate(file, "from typing import Optional\n" + formatted().replace("Float[", "tuple[").partition("\n")[2])
    assert "Same" in text and formatted() == text


def test_a_finding_about_a_result_costs_only_the_tag_of_that_result(file):
    text = "import torch\ndef f(x, call):\n    call(x)\n    return x + 1, x * 2\n"
    result = [("return", "tensors", "mixed"), ("return.0", *GPU), ("return.1", *CPU)]
    row = ("f", ("x", *GPU), ("call", "other"), *result)
    assert "def f(x: Tensor[Same], call) -> tuple[Tensor[Same], Any]:" in annotate(file, text, row)


def test_a_module_that_is_built_for_its_owner_is_tagged(file):
    text = """
        from torch import nn
        class Net(nn.Linear):
            def make_head(self) -> nn.Module:
                return nn.Linear(2, 2).to(self.weight.device)
            def make_spare(self) -> nn.Module:
                return nn.Linear(2, 2)
    """
    text = annotate(file, text)
    assert "make_head(self) -> Annotated[nn.Module, Own]:" in text and "make_spare(self) -> nn.Module:" in text


def test_tags_that_a_caller_would_break_are_not_written(file, capsys):
    file.write_text(
        "import torch\ndef scale(x: torch.Tensor, by: torch.Tensor):\n    return x * by\n"
        "scale(torch.ones(3).cuda(), torch.tensor(2.0))\n"
    )
    assert main(["annotate", "--checkers=none"]) == 0
    assert '"scale" gets no tags: with them, "by" of "scale" is on the CPU' in capsys.readouterr().out
    assert "Same" not in file.read_text()


def test_the_command_keeps_the_encoding_and_line_endings_and_names_bad_files(file, capfdbinary):
    original = ("# coding: latin-1\n" + code(UNTYPED)).replace("\n", "\r\n").encode("latin-1")
    file.write_bytes(original)
    assert main(["annotate", "--checkers=none", "--diff"]) == 1
    assert file.read_bytes() == original
    (file.parent / "broken.py").write_text("def f(:\n")
    assert main(["annotate", "--checkers=none"]) == 2
    assert b"broken.py: error: not annotated: syntax error" in capfdbinary.readouterr().out
    data = file.read_bytes()
    assert b'name="\xe9") -> Tensor[Same]:\r\n' in data and data.count(b"\n") == data.count(b"\r\n")
