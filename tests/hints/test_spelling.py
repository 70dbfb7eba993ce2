"""The annotations as objects, and as type checkers see them."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest
import torch
from jaxtyping import Float

import devtypes
from devtypes import CPU, CUDA, AnnotationError, Array, Device, Framework, Own, Same, Tensor, devchecked, reveal_device


def test_equal_spellings_are_one_object():
    assert Tensor[Device[" Same "], ...] is Tensor[Same]
    assert Tensor[Device["gpu"]] is Tensor[CUDA] is Tensor[Device["/device:GPU:*"]]
    assert Array[Framework["jax"], Own] is Array[Device["self"], Framework["JAX"]]
    assert len({repr(hint) for hint in (Tensor, Tensor[Same], Tensor[CPU], Array, Array[Same])}) == 5


def test_every_public_name_is_there():
    assert all(getattr(devtypes, name) is not None for name in devtypes.__all__)
    assert set(devtypes.__all__) <= set(dir(devtypes))
    assert not hasattr(devtypes, "Tensors")
    assert reveal_device(devtypes) is devtypes


def annotated(hint):
    @devchecked
    def function(x: hint): ...

    function(torch.zeros(1))


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ('Tensor["cuda:0"]', 'write Tensor[Device["cuda:0"], ...]'),
        ("Tensor[...]", 'write Tensor[Device["same"], ...]'),
        ("Tensor[Device, ...]", 'write Tensor[Device["same"], ...]'),
        ('Tensor[Same, "b c"]', 'write Float[Tensor[Device["same"]], "b c"]'),
        ("Tensor[Same, CUDA]", 'write Annotated[Tensor[Device["same"], ...], Device["cuda"]]'),
        ("Tensor[Same][CUDA]", "write Annotated["),
        ('Tensor[Framework["jax"]]', 'write Array[Framework["jax"]]'),
        ("Tensor[CPU | CUDA]", 'write Device["cpu", "mps"]'),
        ("Tensor[Device[Same]]", "without the outer Device"),
        ('Tensor[Device("cpu")]', "square brackets"),
        ('Tensor[Device["cuda0"], ...]', 'write Device["cuda:0"]'),
        ("Tensor[Device[0], ...]", 'write Device["cuda:0"]'),
        ("Array[Same, CPU]", "at most one Device"),
        ('Array["jax"]', 'Framework["jax"]'),
        ("Same", 'write Tensor[Device["same"], ...]'),
        ("list[Same]", 'write Tensor[Device["same"], ...]'),
        ("Annotated[torch.Tensor, Device]", 'write Device["same"]'),
        ('Float[Annotated[torch.Tensor, Same], "n"]', 'write Annotated[Float[T, "n"], Device[...]]'),
        ('Float[Tensor[Same], "2*n"]', "name the axis in an earlier parameter"),
    ],
)
@pytest.mark.parametrize("as_string", [False, True])
def test_a_malformed_annotation_says_what_to_write(source, advice, as_string):
    if source.startswith("Float[Annotated") and not as_string and not isinstance(Annotated, type):
        pytest.skip("jaxtyping itself refuses it on this Python")
    with pytest.raises(AnnotationError) as caught:
        annotated(source if as_string else eval(source, {**globals(), "Float": Float, "Annotated": Annotated}))
    assert advice in str(caught.value)


def test_tensor_is_for_annotations_only():
    with pytest.raises(AnnotationError, match=r"subclass torch\.Tensor"):
        type("Mine", (Tensor,), {})
    with pytest.raises(AnnotationError, match=r"torch\.tensor"):
        Tensor([1.0])


PROGRAM = """
from typing import Annotated, assert_type

import torch
from jaxtyping import Float

from devtypes import CPU, CUDA, AnyScalar, Array, CpuScalar, Device, Framework, Own, Same, Tensor, devchecked


@devchecked
def fuse(x: Tensor[Device["same"], ...], skip: Tensor[Same], bias: Tensor[Own, ...] | CpuScalar) -> Tensor[Same, ...]:
    assert_type(x, torch.Tensor)
    assert_type(skip, torch.Tensor)
    return x + skip + bias


@devchecked(guard="same")
def score(q: Float[Tensor[Device["same"]], "b d"], lengths: Tensor[Device["cpu", "mps"], ...], bare: Tensor) -> float:
    assert_type(q, torch.Tensor)
    assert_type(lengths, torch.Tensor)
    assert_type(bare, torch.Tensor)
    return float(q.sum())


def others(
    module: Annotated[torch.nn.Linear, Device["/job:worker/device:GPU:0"], Framework["torch"]],
    both: Annotated[Tensor[Same, ...], CUDA],
    array: Array[Device["same"], Framework["f"]],
    host: Array[CPU],
    scalar: AnyScalar,
) -> None:
    assert_type(module, torch.nn.Linear)
    assert_type(both, torch.Tensor)
    print(array.shape, host.shape, scalar.item())


plain: torch.Tensor = fuse(torch.zeros(1), torch.zeros(1), torch.zeros(()))
assert_type(score(plain, plain, plain), float)
fuse("not a tensor", plain, plain)
"""
CHECKOUT = str(Path(devtypes.__file__).parents[1])


def _mypy(workspace):
    workspace.environment["MYPYPATH"] = CHECKOUT
    output = workspace.run("mypy", "--strict", "--output", "json", "program.py").stdout
    return [json.loads(line)["line"] for line in output.splitlines() if line]


def _pyright(workspace):
    workspace.write("pyrightconfig.json", json.dumps({"extraPaths": [CHECKOUT]}))
    output = workspace.run("pyright", "--outputjson", "--pythonpath", sys.executable, "program.py").stdout
    return [item["range"]["start"]["line"] + 1 for item in json.loads(output)["generalDiagnostics"]]


def _pyrefly(workspace):
    workspace.write("pyrefly.toml", f"search-path = {json.dumps([CHECKOUT])}")
    arguments = ("--output-format", "json", "--python-interpreter-path", sys.executable, "program.py")
    return [item["line"] for item in json.loads(workspace.run("pyrefly", "check", *arguments).stdout)["errors"]]


@pytest.mark.parametrize("checker", [_mypy, _pyright, _pyrefly])
def test_type_checkers_see_a_plain_tensor(workspace, checker):
    """Only the last line is wrong, which shows that the checker has read the annotations."""
    path = workspace.write("program.py", PROGRAM)
    assert checker(workspace) == [len(path.read_text().splitlines())]


def test_devtypes_makes_mypy_read_neither_jax_nor_tensorflow(tmp_path):
    """mypy follows import statements, whether or not they run."""
    program = (
        "import grimp; graph = grimp.build_graph('devtypes', include_external_packages=True, cache_dir=None);"
        "print(*graph.find_upstream_modules('devtypes'))"
    )
    reached = subprocess.run([sys.executable, "-c", program], cwd=CHECKOUT, capture_output=True, text=True, check=True)
    assert "torch" in reached.stdout.split()
    assert not {"jax", "jaxtyping", "tensorflow"} & set(reached.stdout.split())
