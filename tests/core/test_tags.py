import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from devtypes import AnnotationError, DeviceSpec
from devtypes._core.tags import parse_device, parse_framework


@pytest.mark.parametrize("text", ["same", "src", " Dst ", "self", "npu", "host", "cuda_device", "gpu_a", "größe"])
def test_variables(text):
    assert parse_device(text).variable == text.strip().lower()


@pytest.mark.parametrize(
    ("texts", "spelt"),
    [
        ((" GPU ",), '"cuda"'),
        (("cpu", "MPS", "cpu"), '"cpu", "mps"'),
        (("npu:*",), '"npu:*"'),
        (("/JOB:worker/task:0/device:gpu:0",), '"/job:worker/task:0/device:GPU:0"'),
    ],
)
def test_fixed_devices(texts, spelt):
    assert repr(parse_device(*texts)) == f"Device[{spelt}]"


@pytest.mark.parametrize(
    ("parse", "texts", "advice"),
    [
        (parse_device, ["cuda0"], 'Device["cuda:0"]'),
        (parse_device, ["GPU_1"], 'Device["gpu:1"]'),
        (parse_device, ["cdua"], 'Device["cuda"]'),
        (parse_device, ["cdua:1"], 'Device["cuda:1"]'),
        (parse_device, ["smae"], 'Device["same"]'),
        (parse_device, ["same:0"], 'Device["same"]'),
        (parse_device, ["/same:0"], 'Device["same"]'),
        (parse_device, ["/job:worker/device:GUP:0"], 'Device["gpu:0"]'),
        (parse_device, ["0"], 'Device["cuda:0"]'),
        (parse_device, ["cuda:-1"], '"cuda:1"'),
        (parse_device, ["cpu, mps"], 'Device["cpu", "mps"]'),
        (parse_device, ["same", "cpu"], "variables cannot be alternatives"),
        (parse_device, ["torch"], 'Framework["torch"]'),
        (parse_device, [""], 'Device["same"]'),
        (parse_device, [], "is empty"),
        (parse_device, [0], "takes a string"),
        (parse_framework, ["pytorch"], 'Framework["torch"]'),
        (parse_framework, ["tf"], 'Framework["tensorflow"]'),
        (parse_framework, ["cuda:0"], 'Device["cuda:0"]'),
        (parse_framework, ["f", "jax"], "variables cannot be alternatives"),
        (parse_framework, ["jax.numpy"], '"jax"'),
    ],
)
def test_errors_say_what_to_write(parse, texts, advice):
    with pytest.raises(AnnotationError) as caught:
        parse(*texts)
    assert advice in str(caught.value)


PIECES = ["cuda", "CPU", "gpu", "npu", "job", "task", "replica", "device", "same", "smae", "0", "12", "9" * 5000]
PIECES += [*":::///*-_.,| \t\n\0\"'\\{}", "²", "\u0663", "İ", "ß", "\u212a", "\ud800"]
texts = st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.text()


def survives(text):
    """Any text is refused with advice, or else has a spelling that is Python and means the same."""
    for parse, name in ((parse_device, "Device"), (parse_framework, "Framework")):
        try:
            tag = parse(text)
        except AnnotationError as error:
            assert "write" in str(error)
            assert len(str(error).encode()) < 1500
        else:
            spelt = eval(repr(tag).removeprefix(name))
            assert parse(*spelt) == tag
    try:
        spec = DeviceSpec.from_string(text)
    except ValueError:
        return
    assert DeviceSpec.from_string(spec.to_string()) == DeviceSpec.from_string(str(spec)) == spec


@settings(max_examples=1000, derandomize=True, deadline=None, database=None)
@given(texts)
def test_fuzzed_text(text):
    survives(text)


@pytest.mark.slow
def test_every_short_sequence_of_pieces_and_many_long_ones():
    pieces, generator = sorted(set(PIECES)), random.Random(0)
    for length in range(4):
        for chosen in itertools.product(pieces, repeat=length):
            survives("".join(chosen))
    for _ in range(500_000):
        parts = (":".join(generator.choices(PIECES[:12], k=generator.randint(1, 3))) for _ in range(3))
        text = "/".join(itertools.islice(parts, generator.randint(1, 3)))
        at = generator.randint(0, len(text))
        survives(text[:at] + generator.choice(["", "/", generator.choice(PIECES)]) + text[at:])
