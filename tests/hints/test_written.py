"""Lazy annotations, which may name what is defined later, or only for type checkers."""

import importlib
import sys

import pytest
import torch

from devtypes import DeviceMismatchError, devchecked, install_import_hook

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
cpu, meta = torch.zeros(2), torch.zeros(2, device="meta")

BASE = """
    from typing import TypedDict
    from devtypes import Same, Tensor

    Image = Tensor[Same, ...]

    class Base(TypedDict):
        left: Image
"""
LAZY = """
    from dataclasses import dataclass
    from typing import TYPE_CHECKING, NamedTuple
    from devtypes import Device, Tensor, devchecked
    from lazy_base import Base

    if TYPE_CHECKING:
        from devtypes import Same as Checked

    @devchecked
    def function(left: Later, right: Tensor[Checked, ...] | None): ...

    @devchecked
    @dataclass
    class Record:
        left: Later
        right: Later
        parent: Record | None = None

    @dataclass
    @devchecked
    class Above:
        left: Later
        right: Tensor[Device["same"], ...]

    @devchecked
    class Row(NamedTuple):
        left: Later
        right: Later

    @devchecked
    class Keys(Base):
        right: Tensor[Checked, ...]

    @devchecked(guard="same")
    class Methods:
        size: Later

        def __init__(self, left: Later, right: Later, twin: Methods | None = None): ...

    def make():
        @dataclass
        class Local:
            item: Alias
            note: Checked2 = None

        Alias = Tensor[Device["same"], ...]
        return Local

    Local = make()

    @devchecked
    def use(left: Later, held: Local): ...

    def local(left, right):
        use(left, Local(right))

    Later = Tensor[Device["same"], ...]
"""


@pytest.fixture(params=["decorated", "hooked"])
def lazy(workspace, monkeypatch, request):
    workspace.write("lazy_base.py", BASE)
    hooked = request.param == "hooked"
    workspace.write("lazy.py", LAZY.replace("@devchecked\n    def", "def") if hooked else LAZY)
    monkeypatch.syspath_prepend(workspace.root)
    with install_import_hook("lazy" if hooked else "nothing"):
        yield importlib.import_module("lazy")
    del sys.modules["lazy"], sys.modules["lazy_base"]


@pytest.mark.filterwarnings("ignore:.*is not checked")
@pytest.mark.parametrize("name", ["function", "Record", "Above", "Row", "Keys", "Methods", "local"])
def test_names_are_resolved_at_the_first_call(lazy, name):
    getattr(lazy, name)(left=cpu, right=cpu)
    with pytest.raises(DeviceMismatchError):
        getattr(lazy, name)(left=cpu, right=meta)


def test_a_wrapper_s_annotations_stay_lazy():
    @devchecked
    def use(x: Later): ...

    Later = int  # noqa: F841
    assert use.__annotations__ == {"x": int}
