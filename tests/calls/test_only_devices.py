"""`only="devices"`: loose hints pass, and no device fault hides behind one."""

import dataclasses
from typing import Annotated, NamedTuple, TypedDict

import numpy as np
import pytest
import torch
from beartype.vale import Is
from jaxtyping import Float, PyTree

from devtypes import (
    AnnotationError,
    Array,
    CpuScalar,
    DeviceMismatchError,
    Framework,
    Same,
    Tensor,
    TypeMismatchError,
    devchecked,
)

cpu, meta = torch.zeros(2), torch.zeros(2, device="meta")
Here = Tensor[Same, ...]


class Batch(TypedDict):
    count: int
    mask: Here
    image: Here


class Row(NamedTuple):
    mask: Here
    image: Here


LOOSE = {
    "a wrong shape and dtype": (Float[Here, "a b c"], lambda x: x.long()),
    "a tuple for a list, with a stranger in it": (list[Here], lambda x: ("label", x)),
    "a list for a tuple": (tuple[int, Here], lambda x: ["one", x]),
    "wrong keys": (dict[int, Here], lambda x: {"a": None, "b": x}),
    "a TypedDict that lacks a key": (Batch, lambda x: {"count": "3", "image": x}),
    "a field of another type": (Row, lambda x: Row(np.ones(2), x)),
    "a union": (list[Here] | int | None, lambda x: [3, x]),
    "a tuple for an optional list": (list[Here] | None, lambda x: (3, x)),
    "a scalar's arm": (Here | CpuScalar, lambda x: x),
    "a validator": (Annotated[int, Is[lambda _: False], Same], lambda x: x),
    "a framework": (Array[Framework["jax"], Same], lambda x: x),
    "a tree": (PyTree[Here], lambda x: {"a": "label", "b": [x]}),
}


@pytest.mark.parametrize(("hint", "make"), LOOSE.values(), ids=LOOSE)
def test_a_device_is_checked_whatever_else_is_wrong(hint, make):
    @devchecked(only="devices")
    def use(x: Here, count: int, other: hint) -> str:
        return 0

    assert use(cpu, None, make(cpu)) == use(cpu, None, 1.5) == 0
    with pytest.raises(DeviceMismatchError):
        use(cpu, None, make(meta))


def test_results_yields_and_fields():
    @devchecked(only="devices")
    @dataclasses.dataclass
    class Pair:
        left: Here
        right: Here
        size: int

        def give(self, x: Here, y) -> Here:
            return y

        @devchecked
        def strict(self, size: int): ...

    pair = Pair(cpu, np.ones(2), "large")
    assert pair.give(cpu, None) is None
    for wrong in (lambda: Pair(cpu, meta, 1), lambda: pair.give(cpu, meta)):
        with pytest.raises(DeviceMismatchError):
            wrong()
    with pytest.raises(TypeMismatchError):
        pair.strict("large")


def test_a_hint_that_does_not_resolve_is_a_warning():
    @devchecked(only="devices")
    def use(a: "Nowhere", x: Here, y: Here): ...

    with pytest.warns(RuntimeWarning, match='"a" is not checked'), pytest.raises(DeviceMismatchError):
        use(0, cpu, meta)


def test_no_other_word_is_taken():
    with pytest.raises(AnnotationError, match='only takes "devices"'):
        devchecked(only="device")(lambda: None)


APP = """
    import torch
    from jaxtyping import Float
    from devtypes import Same, Tensor, devchecked

    def loose(x: Tensor[Same], other, size: int = 0):
        y: Float[Tensor[Same], "a b c"] = other

    @devchecked
    def strict(size: int): ...

    def outcome(function, *arguments):
        try:
            function(*arguments)
        except TypeError as error:
            return type(error).__name__

    cpu, meta = torch.ones(2), torch.ones(2, device="meta")
    print("seen:", outcome(loose, cpu, cpu, "large"), outcome(loose, cpu, meta), outcome(strict, "large"))
"""


@pytest.mark.parametrize(
    ("command", "settings"),
    [
        ("pytest -qs test_app.py --devtypes-packages app --devtypes-only devices", ""),
        ("devtypes run test_app.py", 'packages = ["app"]\nonly = "devices"'),
    ],
)
def test_the_import_hook(workspace, command, settings):
    workspace.write("app.py", APP)
    workspace.write("test_app.py", "import app")
    workspace.write("pyproject.toml", f"[tool.devtypes]\n{settings}")
    assert "seen: None DeviceMismatchError TypeMismatchError" in workspace.run(*command.split()).stdout
