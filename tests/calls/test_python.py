"""@devchecked on each kind of Python definition."""

import asyncio
import contextlib
import copy
import dataclasses
import functools
import gc
import inspect
import pickle
import threading
import traceback
import weakref
from collections.abc import AsyncGenerator, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import (
    NamedTuple,
    NotRequired,
    Protocol,
    Self,
    TypedDict,
    Unpack,
    is_typeddict,
    no_type_check,
    runtime_checkable,
)

import pytest
import torch
from jaxtyping import Float

from devtypes import CPU, AnnotationError, DeviceMismatchError, Same, Tensor, TypeMismatchError, devchecked

cpu, meta = torch.zeros(2), torch.zeros(2, device="meta")
T = Tensor[Same, ...]


def refused(match=None):
    return pytest.raises(DeviceMismatchError, match=match)


def test_every_kind_of_parameter():
    @devchecked
    def function(a: T, /, b: T, *rest: T, c: T, d: T = cpu, **more: T):
        return a, b, rest, c, d, more

    assert function(cpu, b=cpu, c=cpu, a=cpu) == (cpu, cpu, (), cpu, cpu, {"a": cpu})
    with refused(r'"rest\[1\]"'):
        function(cpu, cpu, cpu, meta, c=cpu)
    with refused(r"more\['e'\]"):
        function(cpu, cpu, c=cpu, e=meta)
    with refused('"d" is on cpu'):
        function(meta, meta, c=meta)
    with pytest.raises(TypeError, match=r"function\(\) missing 1 required keyword-only argument: 'c'"):
        function(cpu, cpu)


def test_unpacked_keywords():
    class Extras(TypedDict):
        mask: NotRequired[T]

    @devchecked
    def function(x: T, **extras: Unpack[Extras]): ...

    function(cpu)
    with refused(r"extras\['mask'\]"):
        function(cpu, mask=meta)


def test_a_default_of_another_type_means_not_given():
    missing = object()

    @devchecked
    def function(x: T, mask: T = None, bias: T = missing, n: int = missing, sizes: list[int] = missing):
        return mask, bias

    assert function(cpu) == (None, missing)
    with refused():
        function(cpu, meta)
    with pytest.raises(TypeMismatchError):
        function(cpu, bias=object())


def test_parameters_may_have_the_names_of_builtins():
    @devchecked
    def function(isinstance: T, wrapper: Float[T, "n"], Exception: int = 0):
        return wrapper

    assert function(cpu, cpu) is cpu


def test_metadata_survives():
    def original(x: T, n: int = 3) -> T:
        """Doc."""

    checked = devchecked(original)
    assert (checked.__name__, checked.__qualname__, checked.__doc__) == ("original", original.__qualname__, "Doc.")
    assert inspect.signature(checked) == inspect.signature(original)
    assert inspect.getsource(checked) == inspect.getsource(original)
    assert devchecked(checked) is checked


def test_a_traceback_shows_the_wrappers_source():
    @devchecked
    def fails(x: T):
        raise KeyError

    with pytest.raises(KeyError) as caught:
        fails(cpu)
    assert "_dt_function(x)" in "".join(traceback.format_tb(caught.tb))


def test_descriptors_in_either_order_and_whole_classes():
    class Each:
        @devchecked
        @staticmethod
        def static(x: T, y: T): ...

        @classmethod
        @devchecked
        def of_class(cls, x: T, y: T): ...

        @devchecked
        @property
        def value(self) -> Tensor[CPU]:
            return meta

    @devchecked
    class Whole:
        @staticmethod
        def static(x: T, y: T): ...

        @classmethod
        def of_class(cls, x: T, y: T): ...

        def method(self, x: T, y: T) -> Self:
            return self

        @property
        def value(self) -> Tensor[CPU]:
            return meta

        @value.setter
        def value(self, new: Tensor[CPU]): ...

        @functools.cached_property
        def cached(self) -> Tensor[CPU]:
            return meta

        def __eq__(self, other: object) -> bool:
            return NotImplemented

        class Inner:
            def __call__(self, x: T, y: T): ...

    for call in (Each.static, Each().of_class, Whole().static, Whole.of_class, Whole().method, Whole.Inner()):
        call(meta, meta)
        with refused():
            call(cpu, meta)
    for owner, name in ((Each(), "value"), (Whole(), "value"), (Whole(), "cached")):
        with refused("the return value"):
            getattr(owner, name)
    with refused('"new"'):
        Whole().value = meta
    assert Whole() != 3


@pytest.mark.parametrize("options", [{}, {"frozen": True, "slots": True}, {"kw_only": True}])
@pytest.mark.parametrize("checks_first", [False, True])
def test_dataclasses(options, checks_first):
    class State:
        x: Float[T, "n"]
        y: "Float[T, 'n']"
        extra: T = dataclasses.field(default_factory=lambda: cpu)

    decorate = dataclasses.dataclass(**options)
    State = decorate(devchecked(State)) if checks_first else devchecked(decorate(State))
    state = State(x=cpu, y=cpu)
    assert State(x=meta, y=meta, extra=meta).x is meta
    with refused(r'State\(\): "y" is on meta, but "x" is on cpu'):
        dataclasses.replace(state, y=meta)
    with refused('"extra" is on cpu'):
        State(x=meta, y=meta)
    with pytest.raises(TypeMismatchError, match="dimension n"):
        State(x=cpu, y=torch.zeros(5))


def test_a_bound_method_and_a_protocol():
    @devchecked
    @runtime_checkable
    class Named(Protocol):
        name: str

    class Thing:
        name = "thing"

        def method(self, x: T, y: T): ...

    assert isinstance(Thing(), Named)
    with refused():
        devchecked(Thing().method)(cpu, meta)


def test_a_field_that_post_init_replaces_is_judged_afterwards():
    @devchecked
    @dataclasses.dataclass
    class Masked:
        x: T
        mask: T
        follows: bool

        def __post_init__(self):
            self.mask = self.mask.to(self.x.device) if self.follows else self.mask

    assert Masked(meta, cpu, True).mask.is_meta
    with refused('"mask"'):
        Masked(meta, cpu, False)


def test_an_untagged_field_that_post_init_replaces_keeps_its_type_check():
    @devchecked
    @dataclasses.dataclass
    class Repeated:
        x: T
        times: int

        def __post_init__(self):
            self.times = self.times * 2

    assert Repeated(cpu, 2).times == 4
    with pytest.raises(TypeError, match='"times"'):
        Repeated(cpu, "2")


def test_inherited_fields_and_init_vars():
    @dataclasses.dataclass
    class Base:
        x: T

    @devchecked
    @dataclasses.dataclass
    class Child(Base):
        seed: dataclasses.InitVar[T]
        made: T = dataclasses.field(init=False)

        def __post_init__(self, seed):
            self.made = cpu

    assert Child(cpu, cpu).made is cpu
    with refused('"seed"'):
        Child(cpu, meta)
    with refused('"made"'):
        Child(meta, meta)


@devchecked
class Pair(NamedTuple):
    left: T
    right: "T" = cpu


@devchecked
class Batch(TypedDict):
    image: T
    mask: T


@devchecked
def add(x: T, y: Float[T, "n"]) -> T:
    return x + y


def test_namedtuples():
    assert Pair(cpu) == Pair._make([cpu, cpu])
    for build in (lambda: Pair(meta), lambda: Pair(cpu)._replace(left=meta)):
        with refused(r'Pair\(\): "right" is on cpu, but "left" is on meta'):
            build()


def test_typeddicts():
    class Labelled(Batch):
        label: int

    assert type(Batch(image=cpu, mask=cpu)) is dict
    assert is_typeddict(Batch)
    assert Labelled.__required_keys__ == {"image", "mask", "label"}
    with refused(r"Batch\(\): .*\['mask'\]"):
        Batch(image=cpu, mask=meta)


@pytest.mark.parametrize("value", [add, Pair, Batch, T, Same, Tensor])
def test_pickling_and_copying_keep_identity(value):
    assert pickle.loads(pickle.dumps(value)) is value
    assert copy.deepcopy(value) is value


def test_instances_and_shaped_hints_pickle():
    assert pickle.loads(pickle.dumps(Pair(cpu))).left.shape == (2,)
    assert pickle.loads(pickle.dumps(Float[T, "n"])).array_type is T


def test_generators():
    closed = []

    @devchecked
    def echo(x: T) -> Generator[T, T, T]:
        try:
            try:
                received = yield x
            except KeyError:
                received = yield meta
            return received * 1 if received is not None else meta
        finally:
            closed.append(True)

    assert inspect.isgeneratorfunction(echo)

    def started():
        generator = echo(cpu)
        assert next(generator) is cpu
        return generator

    with pytest.raises(StopIteration) as stop:
        started().send(cpu)
    assert stop.value.value.device == cpu.device
    with refused("the sent value is on meta"):
        started().send(meta)
    with refused("the yielded value is on meta"):
        started().throw(KeyError())
    with refused("the return value is on meta"):
        next(started())
    started().close()
    assert len(closed) == 5


def test_each_yield_may_size_a_new_axis_anew():
    @devchecked
    def batches(x: Float[T, "n c"], transpose=False) -> Iterator[Float[T, "b c"]]:
        for batch in x.split(2):
            yield batch.T if transpose else batch

    assert [len(batch) for batch in batches(torch.zeros(3, 4))] == [2, 1]
    with pytest.raises(TypeMismatchError, match="dimension c"):
        list(batches(torch.zeros(3, 4), True))


def test_a_returned_generator_is_checked_as_it_runs():
    @devchecked
    def lazily(x: T) -> Iterator[T]:
        return (item for item in (x, meta))

    items = lazily(cpu)
    assert next(items) is cpu
    with refused():
        next(items)


def test_coroutines_that_interleave_keep_their_own_bindings():
    @devchecked
    async def later(x: T, result) -> T:
        await asyncio.sleep(0)
        return result

    async def main():
        return await asyncio.gather(later(cpu, cpu), later(meta, meta), later(cpu, meta), return_exceptions=True)

    assert inspect.iscoroutinefunction(later)
    first, second, third = asyncio.run(main())
    assert first is cpu
    assert second is meta
    assert isinstance(third, DeviceMismatchError)


def test_async_generators():
    closed = []

    @devchecked
    async def echo(x: T) -> AsyncGenerator[T, T]:
        try:
            while True:
                await asyncio.sleep(0)
                try:
                    x = yield x
                except KeyError:
                    x = meta
                if x is None:
                    return
        finally:
            closed.append(True)

    async def started():
        generator = echo(cpu)
        assert await anext(generator) is cpu
        return generator

    async def main():
        assert len([item async for item in echo(meta)]) == 1
        generator = await started()
        assert await generator.asend(cpu) is cpu
        await generator.aclose()
        with refused("the sent value"):
            await (await started()).asend(meta)
        with refused("the yielded value"):
            await (await started()).athrow(KeyError())
        assert len(closed) == 4

    assert inspect.isasyncgenfunction(echo)
    asyncio.run(main())


def test_recursion_binds_anew():
    @devchecked
    def alternate(x: Float[T, "n"], depth: int) -> Float[T, "n"]:
        if depth:
            alternate(torch.zeros(depth, device="meta" if depth % 2 else "cpu"), depth - 1)
        return x

    assert alternate(cpu, 5) is cpu


def test_threads():
    def work(seed):
        x = torch.zeros(1 + seed % 7, device="meta" if seed % 2 else "cpu")
        return all(add(x, x).shape == x.shape for _ in range(50))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(32)))


def passing_on(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


@pytest.mark.parametrize("other", [torch.no_grad(), torch.inference_mode(), passing_on, functools.lru_cache])
@pytest.mark.parametrize("outside", [False, True])
def test_stacking(other, outside):
    def function(x: T, *, y: T = cpu) -> T:
        return x

    stacked = devchecked(other(function)) if outside else other(devchecked(function))
    assert stacked(cpu) is cpu
    with refused('"y" is on meta'):
        stacked(cpu, y=meta)
    with pytest.raises(TypeError, match="missing 1 required"):
        stacked()
    assert hasattr(stacked, "cache_clear") == (other is functools.lru_cache)


def test_stacking_on_generators_and_coroutines():
    def items(x: T) -> Iterator[T]:
        yield meta

    async def later(x: T) -> T:
        return meta

    for stacked in (
        devchecked(torch.no_grad()(items)),
        torch.no_grad()(devchecked(items)),
        devchecked(passing_on(items)),
    ):
        with refused():
            next(stacked(cpu))
    with devchecked(contextlib.contextmanager(items))(meta) as item:
        assert item is meta
    with refused():
        asyncio.run(devchecked(passing_on(later))(cpu))


def test_a_decorator_that_supplies_arguments_is_reported_as_unchecked():
    def supply(function):
        return functools.wraps(function)(lambda y: function(cpu, y))

    @devchecked
    @supply
    def function(x: T, y: T):
        return y

    with pytest.warns(RuntimeWarning, match="is not checked"):
        assert function(meta) is meta


def test_checked_code_that_beartype_itself_calls():
    @devchecked
    class Listing(type):
        def names(cls) -> list[str]:
            return ["a", "b"]

        def __repr__(cls) -> str:
            return " or ".join(cls.names())

    class Choice(metaclass=Listing): ...

    def define_and_call():
        @devchecked
        def function(choices: list[Choice | int]):
            done.append(choices)

        function([1])

    done = []
    thread = threading.Thread(target=define_and_call, daemon=True)  # So that a deadlock fails the test.
    thread.start()
    thread.join(30)
    assert done == [[1]]


def test_a_call_keeps_no_tensor_alive():
    x = torch.zeros(9)
    alive = weakref.ref(x)
    add(x, x)
    del x
    gc.collect()
    assert alive() is None


def test_switching_checks_off(monkeypatch):
    def function(x: T, y: T): ...

    monkeypatch.setenv("DEVTYPES_DISABLE", "1")
    assert devchecked(function) is function
    monkeypatch.setenv("DEVTYPES_DISABLE", "0")
    assert devchecked(function) is not function
    assert devchecked(no_type_check(function)) is function


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        (lambda: devchecked("same"), 'guard="same"'),
        (lambda: devchecked(torch.nn.ReLU()), "takes a function or a class, not ReLU"),
        (lambda: devchecked(guard=True)(add), 'write guard="same"'),
        (lambda: devchecked(guard="other")(add), "no parameter binds"),
    ],
)
def test_misuse(use, advice):
    with pytest.raises(AnnotationError, match=advice):
        use()
