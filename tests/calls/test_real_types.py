"""The call checks on the types that typed projects have: enums, overrides, overloads, objects with fields."""

import abc
import enum
import importlib
import sys
from dataclasses import dataclass
from typing import Annotated, Generic, Protocol, TypedDict, TypeVar, overload

import attrs
import jaxtyping
import pydantic
import pytest
import torch
from torch import nn

from devtypes import (
    CPU,
    AnnotationError,
    Anywhere,
    Device,
    DeviceMismatchError,
    Framework,
    FrameworkMismatchError,
    Own,
    Same,
    Tensor,
    devchecked,
    install_import_hook,
    simulate,
)

HERE, THERE = torch.ones(2), torch.ones(2, device="meta")
Library = enum.Enum("Library", {"NUMPY": "numpy", "PYTORCH": "pytorch"})
Place = enum.Enum("Place", ["CPU", "GPU", "ELSEWHERE"])
T = TypeVar("T")


def refused(error=DeviceMismatchError):
    return pytest.raises(error)


@dataclass
class Cost:
    framework: object
    device: object


@devchecked
def total(*costs: Annotated[Cost, Same, Framework["f"]]) -> None: ...


def test_enum_members_and_indices_name_frameworks_and_devices():
    total(Cost(Library.PYTORCH, Place.GPU), Cost("torch", "cuda:1"), Cost("PyTorch", 1))
    with refused(FrameworkMismatchError):
        total(Cost(Library.NUMPY, Place.CPU), Cost(Library.PYTORCH, Place.CPU))
    for one, other in [(Place.CPU, Place.GPU), (0, 1), (-1, 0)]:
        with refused():
            total(Cost("torch", one), Cost("torch", other))


@pytest.mark.parametrize("cost", [Cost("torch", Place.ELSEWHERE), Cost("torch", 0.5), Cost(3, "cpu")])
def test_a_tag_that_cannot_be_judged_warns(cost):
    with pytest.warns(RuntimeWarning, match="cannot check"):
        total(cost)


def test_an_index_and_auto_as_arguments():
    @devchecked
    def place(x: Tensor[Same], device: Annotated[torch.device | str | int, Same]) -> None: ...
    @devchecked
    def scale(x: Tensor[Same], by: Annotated[torch.Tensor | int, Same]) -> None: ...

    with simulate(gpus=2):
        x = torch.ones(2, device="cuda:1")
        place(x, 1), place(x, "auto"), scale(x, 0)
        for tensor, device in [(x, 0), (HERE, "auto")]:
            with refused():
                place(tensor, device)


@dataclass
class Batch:
    image: Tensor[Same]
    label: Tensor[Same]
    lengths: Tensor[CPU] | None = None


class Keys(TypedDict):
    k: Tensor[Same]
    v: Tensor[Same]


def test_a_tag_on_a_batch_says_where_it_is():
    @devchecked
    def move(batch: Annotated[Batch, Anywhere], like: Tensor[Same], forget: bool) -> Annotated[Batch, Same]:
        return batch if forget else Batch(batch.image.to(like), batch.label.to(like), batch.lengths)

    move(Batch(HERE, HERE, HERE), THERE, forget=False)
    with refused():
        move(Batch(HERE, HERE), THERE, forget=True)
    with refused():
        move(Batch(HERE, THERE), THERE, forget=False)


def test_a_cache_holds_layers_on_different_devices():
    @devchecked
    def attend(x: Tensor[Same], cache: list[Annotated[Keys, Anywhere]]) -> None: ...

    attend(HERE, [{"k": HERE, "v": HERE}, {"k": THERE, "v": THERE}])
    with refused():
        attend(HERE, [{"k": HERE, "v": THERE}])


def test_a_fields_variable_lasts_as_long_as_its_object():
    class Stages(nn.Module):
        first: Annotated[nn.Linear, Device["first"]]
        last: Annotated[nn.Linear, Device["last"]]

        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Linear(2, 2), nn.Linear(2, 2, device="meta")

        @devchecked
        def forward(self, x: Tensor[Device["first"]], move: bool = True) -> Tensor[Device["last"]]:
            return x.to(self.last.weight.device) if move else x

    stages = Stages()
    stages(HERE)
    for arguments in [(THERE,), (HERE, False)]:
        with refused():
            stages(*arguments)
    stages.to("meta")(THERE, False)


def test_a_class_tags_all_its_tensors_at_once():
    @devchecked(tensors=Own)
    class Net(nn.Linear):
        def forward(self, x: torch.Tensor, more: list[torch.Tensor], lengths: Tensor[CPU]) -> torch.Tensor | None:
            return x

    net = Net(2, 2, device="meta")
    net(THERE, [THERE], HERE)
    for arguments in [(HERE, [], HERE), (THERE, [HERE], HERE)]:
        with refused():
            net(*arguments)
    with refused(AnnotationError):
        devchecked(tensors=Own)(lambda x: x)


class Encoder(abc.ABC):
    @abc.abstractmethod
    def encode(self, x: Tensor[Same]) -> Tensor[Same]: ...


def test_an_override_inherits_the_contract():
    @devchecked
    class Bare(Encoder):
        def encode(self, renamed):
            return HERE

    class Typed(Encoder):
        @devchecked
        def encode(self, x: torch.Tensor, extra: int = 0) -> torch.Tensor:
            return HERE

    for encoder in (Bare(), Typed()):
        assert torch.compile(encoder.encode, fullgraph=True, backend="eager")(HERE) is HERE
        encoder.encode(HERE)
        with refused():
            encoder.encode(THERE)


def test_the_tags_of_overloads_hold():
    @overload
    def larger(a: Tensor[Same], b: Tensor[Same]) -> Tensor[Same]: ...
    @overload
    def larger(a: float, b: float) -> float: ...
    @devchecked
    def larger(a, b):
        return HERE if torch.is_tensor(a) else a

    assert larger(1.0, 2.0) == 1.0 and larger(HERE, b=HERE) is HERE
    for arguments in [(HERE, THERE), (THERE, THERE)]:
        with refused():
            larger(*arguments)


@devchecked
@attrs.define
class WithAttrs:
    a: Tensor[Same]
    b: Tensor[Same]


@devchecked
class WithPydantic(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(arbitrary_types_allowed=True)
    a: Tensor[Same]
    b: Tensor[Same]


@devchecked
class Plain:
    a: "Tensor[Same]"
    b: Tensor[Same]
    other: "OnlyForTypeCheckers"

    def __init__(self, a, b):
        self.a, self.b = a, b


class HasA(Protocol):
    a: Tensor[Same]


@dataclass
class Box(Generic[T]):
    a: T


@pytest.mark.parametrize("kind", [WithAttrs, WithPydantic, Plain])
def test_fields_count_on_any_class(kind):
    @devchecked
    def use(x: Tensor[Same], held: kind, again: HasA, box: Box[Tensor[Same]]) -> None: ...

    here, there = kind(a=HERE, b=HERE), kind(a=THERE, b=THERE)
    use(HERE, here, here, Box(HERE))
    for arguments in [(there, here, Box(HERE)), (here, there, Box(HERE)), (here, here, Box(THERE))]:
        with refused():
            use(HERE, *arguments)
    with refused():
        kind(a=HERE, b=THERE)


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """Return a function that writes modules, which are forgotten after the test."""
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda **texts: [(tmp_path / f"{name}.py").write_text(text) for name, text in texts.items()]
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


def test_an_imported_alias_may_quote_a_name_of_its_own_module(modules):
    modules(
        kinds="import typing\nif typing.TYPE_CHECKING:\n    from torch import Tensor as Theirs\n"
        "Value = typing.Union['Theirs', float]\n",
        user="from typing import Annotated\nfrom kinds import Value\nfrom devtypes import Same, devchecked\n"
        "@devchecked\ndef add(a: Annotated[Value, Same], b: Annotated[Value, Same]): ...\n",
    )
    add = importlib.import_module("user").add
    add(HERE, 1.0)
    with refused():
        add(HERE, THERE)


@pytest.mark.parametrize("ours_first", [True, False])
def test_the_import_hook_works_beside_jaxtypings(modules, ours_first):
    modules(
        both="from typing import TypedDict\nfrom devtypes import Same, Tensor\n"
        "class Pair(TypedDict):\n    a: Tensor[Same]\n    b: Tensor[Same]\n"
        "class Base:\n    def step(self, pair: Pair): ...\n    def keep(self, x: Tensor[Same]) -> Tensor[Same]: ...\n"
        "class Child(Base):\n    def keep(self, x): return x.new_ones(1, device='cpu')\n"
    )
    hooks = [lambda: install_import_hook("both"), lambda: jaxtyping.install_import_hook("both", "beartype.beartype")]
    first, second = hooks if ours_first else reversed(hooks)
    with first(), second():
        module = importlib.import_module("both")
    assert "jaxtyping" in vars(module)
    with refused():
        module.Base().step({"a": HERE, "b": THERE})
    with refused():
        module.Child().keep(THERE)


def test_a_public_method_must_leave_the_fields_that_it_assigns_in_order():
    @devchecked
    class Memory:
        keys: Tensor[Own]
        first: Tensor[Device["pair"]]
        second: Tensor[Device["pair"]]

        def __init__(self):
            self.device, self.keys, self.first, self.second = torch.device("meta"), THERE, HERE, HERE

        def reset(self, keys):
            self.keys = keys

        def move(self, device: str) -> None:
            self._move_keys(device)
            self.device = torch.device(device)

        def _move_keys(self, device):
            self.keys = torch.ones(2, device=device)

        def replace(self, first: torch.Tensor) -> None:
            self.first = first

    Memory().reset(THERE)
    Memory().move("cpu")
    Memory().replace(HERE)
    with pytest.raises(DeviceMismatchError, match=r"self\.keys"):
        Memory().reset(HERE)
    with pytest.raises(DeviceMismatchError, match=r"self\.first"):
        Memory().replace(THERE)


@pytest.mark.filterwarnings("error")
def test_a_tag_on_an_index_lets_slices_pass():
    @devchecked
    def pick(x: Tensor[Same], index: Annotated[object, Same]) -> None: ...

    for index in (slice(1), ..., (1, range(2), THERE)):
        pick(THERE, index)
    with refused():
        pick(THERE, (slice(1), HERE))
