import itertools
import logging
from typing import Annotated

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from jaxtyping import Float, PyTree

from devtypes import (
    CPU,
    CUDA,
    Array,
    Device,
    DeviceMismatchError,
    DeviceSpec,
    Framework,
    FrameworkMismatchError,
    Same,
    TypeMismatchError,
    devchecked,
    device_of,
    framework_of,
)
from tests.frameworks.backends import FRAMEWORKS, WITH_TWO_DEVICES, array

Alike = Float[Array[Same, Framework["f"]], "n"]


@devchecked
def add(x: Alike, y: Alike) -> Alike:
    return x + y


@devchecked
def together(x: Array[Same], y: Array[Same]):
    return True


def accepts(tag, value):
    @devchecked
    def function(x: Annotated[object, tag]): ...

    try:
        function(value)
    except DeviceMismatchError:
        return False
    return True


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_one_framework(framework):
    x = array(framework)
    assert framework_of(x) == framework
    assert device_of(x).matches("cpu")
    assert np.asarray(add(x, x)).tolist() == [2, 4]
    assert [accepts(tag, x) for tag in (CPU, Device["cpu:0"], Device["cpu:1"], CUDA)] == [True, True, False, False]
    with pytest.raises(TypeMismatchError, match="dimension n"):
        add(x, array(framework, [1.0]))


@pytest.mark.parametrize(("one", "other"), list(itertools.permutations(FRAMEWORKS, 2)))
def test_two_frameworks(one, other):
    assert together(array(one), array(other))
    with pytest.raises(FrameworkMismatchError, match=f'"y" is from {other}, but "x" is from {one}'):
        add(array(one), array(other))


@pytest.mark.parametrize("framework", WITH_TWO_DEVICES)
def test_two_devices(framework):
    second = array(framework, second_device=True)
    assert together(second, second)
    for first in (array(framework), array("numpy")):
        with pytest.raises(DeviceMismatchError):
            together(first, second)


def test_an_uncommitted_jax_array_follows_the_others():
    loose, first, second = jnp.ones(2), array("jax"), array("jax", second_device=True)
    assert device_of(add(loose, second)) == DeviceSpec.from_string("cpu:1")
    assert accepts(Device["cpu:0"], loose)
    assert not accepts(Device["cpu:1"], loose)

    @devchecked
    def all_of(xs: list[Array[Same]]): ...

    with pytest.raises(DeviceMismatchError, match=r'"xs\[2\]" is on cpu:1, but "xs\[1\]" is on cpu:0'):
        all_of([loose, first, second])
    with pytest.raises(DeviceMismatchError):
        together(loose, array("torch", second_device=True))


def test_a_sharded_jax_array_is_on_all_its_devices():
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), ("data",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
    sharded = jax.device_put(np.ones(2, np.float32), sharding)
    assert device_of(add(sharded, sharded)) == device_of(sharding) == DeviceSpec(device_type="CPU")
    assert [accepts(tag, sharded) for tag in (CPU, Device["cpu:0", "cpu:1"], Device["cpu:0"])] == [True, True, False]
    with pytest.raises(DeviceMismatchError, match=r"cpu:0 \+ cpu:1"):
        add(sharded, array("jax"))


def test_jax_tracing():
    x = array("jax", second_device=True)
    assert jax.jit(add)(x, x).tolist() == [2, 4]
    assert jax.grad(lambda x: add(x, x).sum())(x).tolist() == [2, 2]
    assert jax.vmap(add)(jnp.ones((3, 2)), jnp.ones((3, 2))).shape == (3, 2)
    seen = []
    jax.jit(lambda x: seen.append((device_of(x), framework_of(x), accepts(CUDA, x))))(x)
    assert seen == [(None, "jax", True)]
    with pytest.raises(FrameworkMismatchError):
        jax.jit(lambda x: add(x, array("torch")))(x)


def test_devchecked_above_jit():
    @devchecked
    @jax.jit
    def jitted(x: Alike, y: Alike):
        return x + y

    assert jitted.lower(array("jax"), array("jax")) is not None
    with pytest.raises(DeviceMismatchError):
        jitted(array("jax"), array("jax", second_device=True))


def test_pytrees():
    @devchecked
    def step(params: PyTree[Float[Array[Same], "n"]], x: Array[Same]): ...

    first, second = array("jax"), array("jax", second_device=True)
    step({"a": [first, first]}, first)
    with pytest.raises(DeviceMismatchError, match=r"params\['a'\]\[1\]"):
        step({"a": [first, second]}, first)
    with pytest.raises(TypeMismatchError):
        step({"a": [first, array("jax", [1.0])]}, first)


def test_tensorflow_variables_and_their_holders():
    module = tf.Module()
    assert device_of(module) is None
    with tf.device("/CPU:1"):
        module.weight = tf.Variable([1.0, 2.0])
        ragged = tf.RaggedTensor.from_row_lengths(tf.identity([1.0]), [1])
    for value in (module.weight, module, ragged):
        assert device_of(value).to_string() == "/job:localhost/replica:0/task:0/device:CPU:1"
        assert framework_of(value) == "tensorflow"
    assert accepts(Device[tf.DeviceSpec(job="localhost", device_type="CPU", device_index=1)], module.weight)
    assert not accepts(Device["/job:worker"], module.weight)
    with pytest.raises(DeviceMismatchError):
        add(module.weight, array("tensorflow"))


def test_tf_function_still_converts_control_flow(caplog):
    @tf.function(input_signature=[tf.TensorSpec([None]), tf.TensorSpec([2]), tf.TensorSpec(None)])
    @devchecked
    def larger(x: Alike, y: Alike, unknown_rank: Alike) -> Alike:
        if tf.reduce_sum(x) > tf.reduce_sum(y):
            return x
        return y

    small, large = array("tensorflow"), array("tensorflow", [5.0, 5.0])
    with caplog.at_level(logging.WARNING, "tensorflow"):
        assert larger(large, small, small).numpy().tolist() == [5, 5]
        with pytest.raises(FrameworkMismatchError, match='"y" is from numpy'):
            tf.function(lambda x: add(x, np.ones(2)))(small)
    assert caplog.messages == []


def test_a_tensorflow_graph_knows_only_what_was_asked_for():
    with tf.Graph().as_default():
        anywhere = tf.constant([1.0])
        with tf.device("/job:worker"):
            on_worker = tf.constant([1.0])
        with tf.device("/job:worker/task:0/device:GPU:0"):
            on_gpu = tf.constant([1.0])
        with tf.device("/device:CPU:0"):
            on_cpu = tf.constant([1.0])
        assert device_of(anywhere) is None
        assert together(anywhere, on_gpu)
        assert together(on_worker, on_gpu)
        assert accepts(Device["cuda:0"], on_gpu)
        assert not accepts(Device["/job:ps"], on_gpu)
        with pytest.raises(DeviceMismatchError):
            together(on_gpu, on_cpu)


@pytest.mark.parametrize(("framework", "create"), [("jax", jnp.zeros), ("tensorflow", tf.zeros)])
def test_guard(framework, create):
    @devchecked(guard="same")
    def fresh(device: Annotated[str, Same], x: Array[Same]):
        return create(2)

    assert device_of(fresh("cpu:1", array(framework, second_device=True))).device_index == 1
    assert device_of(create(2)).device_index == 0


def test_another_array_api_library():
    xp = array_api_strict
    here, there = xp.ones(2), xp.ones(2, device=xp.Device("device1"))
    assert framework_of(here) == "array_api_strict"
    assert accepts(CPU, here)
    assert together(there, there)
    with pytest.raises(DeviceMismatchError, match="device1"):
        together(here, there)


def test_objects():
    class Holder:
        def __init__(self, *arrays):
            vars(self).update({f"array{at}": each for at, each in enumerate(arrays)})

    meta = array("torch", second_device=True)
    layer = torch.nn.Linear(1, 1, device="meta")
    for value in (layer, torch.optim.SGD(layer.parameters()), meta.device, Holder(meta, meta)):
        assert (str(device_of(value)), framework_of(value)) == ("meta", "torch")
    assert device_of("cuda:1") == device_of("/device:GPU:1") == device_of(torch.device("cuda:1"))
    assert device_of(torch.nn.ReLU()) is None
    assert device_of(Holder(meta, array("torch"))) is None
    for ask in (device_of, framework_of):
        with pytest.raises(TypeError, match="int has no"):
            ask(3)


def test_no_framework_is_imported_for_the_user(workspace):
    workspace.write(
        "program.py",
        """
        import sys
        import devtypes

        assert not {"typing", "beartype", "devtypes._core.spec"} & (set(sys.modules) - set(sys.argv))
        from devtypes import Array, Framework, Same, Tensor, devchecked, device_of

        @devchecked
        def either(x: Tensor[Same, ...] | None, y: Array[Same, Framework["jax"]] | str): ...

        either(None, str(device_of("cuda:1")))
        print(sorted({"torch", "numpy", "jax", "tensorflow", "jaxtyping"} & set(sys.modules)))
        """,
    )
    at_start = workspace.run("python", "-c", "import sys; print(*sys.modules)").stdout.split()
    done = workspace.run("python", "program.py", *at_start)
    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_the_layers_and_variables_of_keras():
    @devchecked
    def first(a: Array[Same], b: Array[Same]):
        return a

    model = tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(2)])
    assert device_of(model) == device_of(tf.ones(1))
    assert first(model.weights[0], tf.ones(1)) is model.weights[0]
    with tf.device("CPU:1"), pytest.raises(DeviceMismatchError):
        first(model.weights[0], tf.identity(tf.ones(1)))
