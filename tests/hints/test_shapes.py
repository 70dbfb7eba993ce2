"""The remembered verdicts on shapes are jaxtyping's own."""

import jaxtyping
import pytest
import torch
from beartype import beartype
from hypothesis import given, settings
from hypothesis import strategies as st
from jaxtyping import Float, Float32, Int, Shaped, jaxtyped

from devtypes import AnnotationError, Same, Tensor, TypeMismatchError, devchecked
from devtypes._hints import shapes

axes = st.lists(st.sampled_from(["a", "a", "b", "b", "#a", "#b", "_", "2", "a+1", "2*b", "{k}"]), max_size=2)
variadic = st.sampled_from(["", "", "...", "*v", "*#v"])
annotations = st.tuples(
    st.sampled_from([Shaped, Shaped, Float, Float32, Int]), st.builds(lambda v, a: " ".join([v, *a]), variadic, axes)
)


def define(array, hints, in_a_tuple):
    x_hint, y_hint, result_hint = (dtype[array, dims] for dtype, dims in hints)
    y_hint = tuple[y_hint] if in_a_tuple else y_hint

    def function(x: x_hint, y: y_hint, result, k) -> result_hint:
        return result

    return function


def verdict(function, *arguments):
    try:
        function(*arguments)
    except (AnnotationError, jaxtyping.AnnotationError):
        return "malformed"
    except (TypeMismatchError, jaxtyping.TypeCheckError):
        return "refused"
    return "accepted"


def nearly_fitting(random, dtype, dims, sizes):
    """A tensor that fits, apart from a slip now and then. One drawn blindly would hardly ever be accepted."""
    shape = []
    for axis in dims.split():
        shape += sizes["v"] if "*" in axis[:1] or axis == "..." else [eval(axis.strip("#{}"), {"_": 5, **sizes})]
    shape = [random.choice([1, 2, 3]) if random.random() < 0.1 else size for size in shape]
    shape += [1] * (random.random() < 0.03)
    fitting = torch.int64 if dtype is Int else torch.float32
    return torch.empty(shape, dtype=random.choice([torch.float16, torch.int64]) if random.random() < 0.1 else fitting)


def test_verdicts_equal_jaxtypings_when_new_and_when_remembered():
    seen = set()

    @settings(max_examples=200, derandomize=True, deadline=None, database=None)
    @given(st.tuples(annotations, annotations, annotations), st.booleans(), st.randoms(use_true_random=True))
    def compare(hints, in_a_tuple, random):
        ours = devchecked(define(Tensor[Same], hints, in_a_tuple))
        theirs = jaxtyped(define(torch.Tensor, hints, in_a_tuple), typechecker=beartype)
        calls = []
        for _ in range(6):
            sizes = {name: random.randint(1, 3) for name in "abk"} | {"v": [2, 3][: random.randint(0, 2)]}
            x, y, result = (nearly_fitting(random, *hint, sizes) for hint in hints)
            calls.append((x, (y,) if in_a_tuple else y, result, sizes["k"]))
        expected = [verdict(theirs, *call) for call in calls]
        assert [verdict(ours, *call) for call in calls * 2] == expected * 2
        seen.update(expected)

    compare()
    assert seen == {"accepted", "refused", "malformed"}


def test_the_caches_are_bounded():
    @devchecked
    def function(x: Float[Tensor[Same], "n"]) -> Float[Tensor[Same], "n"]:
        return x

    for size in range(shapes.CACHE_SIZE):
        function(torch.empty(size, device="meta"))
    check = function.__closure__[0].cell_contents[0]
    assert 0 < len(shapes._outcomes) <= shapes.CACHE_SIZE
    assert 0 < len(check.passed_shapes) <= 512


def test_a_check_leaves_an_enclosing_jaxtyping_context_alone():
    @devchecked
    def inner(x: Float[Tensor[Same], "n"]): ...

    @jaxtyped(typechecker=beartype)
    def outer(x: Float[torch.Tensor, "n"]) -> Float[torch.Tensor, "n"]:
        inner(torch.zeros(11))
        with pytest.raises(TypeMismatchError):
            inner(torch.zeros(1, 1))
        return x

    assert len(outer(torch.zeros(3))) == 3
