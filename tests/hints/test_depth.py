"""Data of any depth is checked to its end."""

import dataclasses
from typing import Annotated, Optional, Union

import pytest
import torch

from devtypes import DeviceMismatchError, Same, Tensor, devchecked

cpu, meta = torch.zeros(2), torch.zeros(2, device="meta")
Nest = Union[Tensor[Same, ...], list["Nest"]]  # noqa: UP007
Either = Union[list["Either"], Nest, int]  # noqa: UP007


@dataclasses.dataclass
class Node:
    score: Tensor[Same, ...]
    parent: Optional["Node"] = None


@dataclasses.dataclass
class Link:
    rest: Union["Link", Tensor[Same, ...]]
    first: Tensor[Same, ...]


SHAPES = {
    "a union whose first arm recurs": (Link, lambda x: x, lambda inner: Link(inner, cpu)),
    "a chain of records": (Node, Node, lambda inner: Node(cpu, inner)),
    "a recursive alias": (Nest, lambda x: x, lambda inner: [cpu, inner]),
    "a tag on a container": (Annotated[dict, Same], lambda x: x, lambda inner: {"x": cpu, "next": inner}),
}


@pytest.mark.parametrize(("hint", "start", "wrap"), SHAPES.values(), ids=SHAPES)
def test_the_deepest_value_is_checked(hint, start, wrap):
    @devchecked
    def use(value: hint): ...

    right, wrong = start(cpu), start(meta)
    for _ in range(3000):
        right, wrong = wrap(right), wrap(wrong)
    use(right)
    with pytest.raises(DeviceMismatchError, match="is on meta") as caught:
        use(wrong)
    assert len(str(caught.value)) < 1000


@pytest.mark.parametrize("length", range(14, 21))
def test_no_length_falls_between_two_stretches(length):
    @devchecked
    def use(x: Tensor[Same, ...], value: Link): ...

    right, wrong = cpu, meta
    for _ in range(length):
        right, wrong = Link(right, cpu), Link(wrong, cpu)
    use(cpu, right)
    with pytest.raises(DeviceMismatchError):
        use(cpu, wrong)


def test_arms_that_differ_only_far_down_give_a_warning_and_no_false_alarm():
    @devchecked
    def use(value: Either): ...

    value = [1]
    for _ in range(40):
        value = [value]
    with pytest.warns(RuntimeWarning, match="fits several arms"):
        use(value)


def test_a_container_that_holds_itself():
    @devchecked
    def use(value: Annotated[list, Same]): ...

    ring = [cpu]
    ring += [ring, ring]
    use(ring)
    with pytest.raises(DeviceMismatchError):
        use([ring, meta])
