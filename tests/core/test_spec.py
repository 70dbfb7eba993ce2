import copy
import pickle

import jax
import pytest
import tensorflow as tf
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from devtypes import DeviceSpec
from tests.frameworks.backends import array

FIELDS = ("job", "replica", "task", "device_type", "device_index")

numbers = st.integers(0, 300)
indices = st.just("*") | numbers
bare_types = st.sampled_from(["CPU", "GPU", "TPU", "CUSTOM", "EPU", "cpu", "gpu", "Gpu", "tpu"])
devices = st.one_of(
    bare_types,
    st.builds("{}:{}".format, bare_types, indices),
    st.builds("device:{}:{}".format, st.sampled_from(["CPU", "GPU", "cpu", "gpu", "XLA_GPU", "TPU_SYSTEM"]), indices),
)
parts = st.one_of(
    st.from_regex(r"job:[A-Za-z][A-Za-z0-9_]{0,6}", fullmatch=True),
    st.builds("replica:{}".format, numbers),
    st.builds("task:{}".format, numbers),
    devices,
    st.sampled_from(["", "job", "task:x", "device:GPU", "device:GPU:x", "cpu:0:0", "worker"]),
)
strings = st.builds(
    lambda start, items: start + "/".join(items), st.sampled_from(["", "/"]), st.lists(parts, max_size=4)
)


def read(kind, text):
    try:
        return kind.from_string(text)
    except ValueError:
        return None


def described(spec):
    return spec and (spec.to_string(), *(getattr(spec, name) for name in FIELDS))


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(strings, strings)
def test_it_agrees_with_tensorflow(one, other):
    ours, theirs = [read(DeviceSpec, text) for text in (one, other)], [read(tf.DeviceSpec, t) for t in (one, other)]
    assert [*map(described, ours)] == [*map(described, theirs)]
    if all(ours):
        assert described(ours[0].make_merged_spec(ours[1])) == described(theirs[0].make_merged_spec(theirs[1]))
        assert (ours[0] == ours[1]) == (theirs[0] == theirs[1])
        assert DeviceSpec.from_string(str(ours[0])) == ours[0]


@pytest.mark.parametrize(("text", "index"), [("cpu:1", 1), ("cpu", 0), ("/job:localhost/task:0/cpu:1", 1)])
def test_tf_device_takes_its_string(text, index):
    with tf.device(DeviceSpec.from_string(text).to_string()):
        assert tf.zeros(1).device.endswith(f"CPU:{index}")


def test_one_device_has_one_spec():
    spellings = ["cuda:1", " CUDA:1 ", "gpu:1", "/device:GPU:1", "/gpu:1"]
    specs = {*map(DeviceSpec.from_string, spellings), DeviceSpec.from_torch(torch.device("cuda", 1))}
    assert specs == {DeviceSpec(device_type="GPU", device_index=1)}
    (spec,) = specs
    assert (str(spec), spec.to_string(), spec.torch_type) == ("cuda:1", "/device:GPU:1", "cuda")
    assert pickle.loads(pickle.dumps(spec)) == copy.deepcopy(spec) == spec
    with pytest.raises(AttributeError):
        spec.task = 1


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("cuda", "cuda:1", True),
        ("/job:Worker", "/job:worker/task:3/device:GPU:0", True),
        ("", "mps", True),
        ("cuda:0", "cuda:1", False),
        ("cuda", "cpu", False),
        ("/task:0", "/task:1", False),
        ("/replica:0", "/replica:1", False),
        ("/job:ps/cpu:0", "/job:worker/cpu:0", False),
    ],
)
def test_partial_matching(one, other, expected):
    assert DeviceSpec.from_string(one).matches(other) == DeviceSpec.from_string(other).matches(one) == expected


@pytest.mark.parametrize("name", ["cpu", "meta", "cuda", "cuda:3", "mps:0", "xpu:1"])
def test_torch_round_trip(name):
    assert DeviceSpec.from_torch(torch.device(name)).to_torch() == torch.device(name)


def test_jax_round_trip():
    assert [DeviceSpec.from_jax(device).to_jax() for device in jax.devices("cpu")] == jax.devices("cpu")
    assert DeviceSpec.from_string("cpu:1").to_jax() == array("jax", second_device=True).device


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: DeviceSpec.from_string("cpu:7").to_jax(), "only cpu:0, cpu:1"),
        (lambda: DeviceSpec.from_string("npu:0").to_jax(), "JAX has no device"),
        (lambda: DeviceSpec.from_string("/device:XLA_GPU:0").to_torch(), "torch has no device"),
        (lambda: DeviceSpec.from_string("cuda:300").to_torch(), "torch has no device"),
        (lambda: DeviceSpec(job="worker").to_torch(), "no device type"),
        (lambda: DeviceSpec(device_index=-1), "whole number"),
        (lambda: DeviceSpec(job="a/b"), "not a job name"),
        (lambda: DeviceSpec(device_type="cuda:0"), "not a device type"),
    ],
)
def test_errors_name_the_cause(attempt, cause):
    with pytest.raises(ValueError, match=cause):
        attempt()
