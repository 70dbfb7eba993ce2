"""Each way to write a contract is broken once, and both the call check and the analysis must notice."""

import runpy

import pytest

from devtypes import DeviceMismatchError, simulate

HEAD = """
import collections, dataclasses, torch
from typing import *
from typing_extensions import TypeAliasType, Unpack
from jaxtyping import Float
from devtypes import CPU, CUDA, CpuScalar, Device, Same, Tensor, devchecked
S = Tensor[Same, ...]
T = TypeVar("T")
Bounded = TypeVar("Bounded", bound=S)
Fresh = NewType("Fresh", S)
Named = TypeAliasType("Named", list[S])
Pair = tuple[T, T]
class Keys(TypedDict):
    p: S
class MoreKeys(Keys, total=False):
    q: NotRequired[S]
Spelled = TypedDict("Spelled", {"p": S})
class Row(NamedTuple):
    p: S
@dataclasses.dataclass
class Fields:
    p: S
@dataclasses.dataclass
class Inherited(Fields):
    n: int = 0
@dataclasses.dataclass
class Nested:
    inner: Fields
@dataclasses.dataclass
class Box(Generic[T]):
    p: S
"""
ARGUMENTS = [
    ("S", "y"),
    ("'S'", "y"),
    ("Optional[S]", "y"),
    ("S | None", "y"),
    ("S | float", "y"),
    ("S | CpuScalar", "y"),
    ("S | list[S]", "y"),
    ("S | list[S]", "[y]"),
    ("Union[list[S], tuple[S, ...]]", "(y,)"),
    ("Float[Tensor[Same], 'n']", "y"),
    ("Annotated[torch.Tensor, Same]", "y"),
    ("Annotated[list, Same]", "[y]"),
    ("Annotated[dict, Same]", "{'a': [y]}"),
    ("Annotated[torch.device, Same]", "y.device"),
    ("Annotated[torch.nn.Module, Same]", "torch.nn.Linear(1, 1).to(y.device)"),
    ("Tensor[CUDA, ...]", "y"),
    ("Bounded", "y"),
    ("Fresh", "y"),
    ("Named", "[y]"),
    ("Pair[S]", "(x, y)"),
    ("list[S]", "[x, y]"),
    ("List[List[S]]", "[[y]]"),
    ("list[S | None]", "[None, y]"),
    ("Sequence[S]", "(y,)"),
    ("Iterable[S]", "[y]"),
    ("set[S]", "{y}"),
    ("Deque[S]", "collections.deque([y])"),
    ("tuple[S, ...]", "(x, y)"),
    ("tuple[int, S]", "(1, y)"),
    ("tuple[int, *tuple[S, S]]", "(1, x, y)"),
    ("dict[str, S]", "{'a': y}"),
    ("Mapping[str, list[S]]", "{'a': [y]}"),
    ("OrderedDict[str, S]", "collections.OrderedDict(a=y)"),
    ("ValuesView[S]", "{'a': y}.values()"),
    ("Keys", "{'p': y}"),
    ("Keys", "Keys(p=y)"),
    ("MoreKeys", "{'p': x, 'q': y}"),
    ("Spelled", "{'p': y}"),
    ("Row", "Row(y)"),
    ("Fields", "Fields(y)"),
    ("Inherited", "Inherited(y)"),
    ("Nested", "Nested(Fields(y))"),
    ("Box[int]", "Box(y)"),
    ("list[Fields]", "[Fields(y)]"),
]
PROGRAMS = [
    *(f"def f(x: S, b: {hint}): ...\ndef run(x, y): f(x, {value})" for hint, value in ARGUMENTS),
    "def f(*xs: S): ...\ndef run(x, y): f(x, y)",
    "def f(*xs: Unpack[tuple[S, S]]): ...\ndef run(x, y): f(x, y)",
    "def f(x: S, **more: S): ...\ndef run(x, y): f(x, p=y)",
    "def f(x: S, **more: Unpack[Keys]): ...\ndef run(x, y): f(x, p=y)",
    "def f(x: S) -> S: return x.to(WHERE)\ndef run(x, y): f(x)",
    "def f(x: S) -> tuple[S, int]: return x.to(WHERE), 1\ndef run(x, y): f(x)",
    "def f(x: S) -> Fields: return Fields(x.to(WHERE))\ndef run(x, y): f(x)",
    "def f(b: Row) -> S: x = b.p; return x.to(WHERE)\ndef run(x, y): f(Row(x))",
    "def f(x: S) -> Iterator[S]: yield x.to(WHERE)\ndef run(x, y): list(f(x))",
    "def f(x: S) -> Generator[S, None, None]: yield from [x.to(WHERE)]\ndef run(x, y): list(f(x))",
]


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("is_broken", [True, False])
def test_the_analysis_reads_what_the_call_check_enforces(analyze, tmp_path, program, is_broken):
    program = program.replace("WHERE", "'cpu'" if is_broken else "x.device")
    call = f"run(torch.ones(3).cuda(), torch.ones(3){'' if is_broken else '.cuda()'})"
    assert bool(analyze(f"{HEAD}@devchecked\n{program}\n{call}\n")["main.py"].findings) == is_broken
    with simulate():
        try:
            runpy.run_path(tmp_path / "main.py")
        except DeviceMismatchError:
            assert is_broken
        else:
            assert not is_broken
