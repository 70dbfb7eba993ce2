"""A violation is a finding, and a run that records findings may let the call go on."""

import linecache
import warnings

import numpy as np
import pytest
import torch
from beartype import BeartypeConf, beartype
from jaxtyping import Float
from torch import nn

from devtypes import CPU, DeviceMismatchError, Same, Tensor, TypeMismatchError, devchecked, simulate
from devtypes._diagnostics import emit

cpu, meta = torch.ones(2), torch.ones(2, device="meta")
each_decorator = pytest.mark.parametrize("decorator", [devchecked, beartype])


@pytest.fixture
def findings(monkeypatch):
    heard = []
    monkeypatch.setattr(emit, "listener", lambda event: heard.append(event.finding()) or True)
    return heard


def source(place):
    return linecache.getline(place.file, place.line).strip()


def first(x: Tensor[Same, ...], y: Tensor[Same, ...], z: Tensor[Same, ...] | None = None) -> Tensor[CPU, ...]:
    return x


@each_decorator
def test_a_finding_is_on_the_callers_line(decorator, findings):
    class Net(nn.Module):
        @decorator
        def forward(self, x: Tensor[Same, ...], y: Tensor[Same, ...]):
            return "ran"

    assert Net()(cpu, meta) == "ran"
    [finding] = findings
    assert source(finding) == 'assert Net()(cpu, meta) == "ran"'
    assert (finding.code, finding.confidence, finding.column) == ("device-mismatch", "seen", 5)
    assert finding.scope == "test_a_finding_is_on_the_callers_line"
    assert finding.message.endswith('forward(): "y" is on meta, but "x" is on cpu, and both are Device["same"]')
    assert [each.message for each in finding.related] == ["use y.to(x.device), or create it with device=x.device"]


@each_decorator
def test_a_call_that_goes_on_is_checked_to_its_end(decorator, findings):
    assert decorator(first)(meta, cpu, cpu) is meta
    assert [each.message.split(" is on")[0] for each in findings] == [
        'first(): "y"',
        'first(): "z"',
        "first(): the return value",
    ]


def test_a_finding_is_on_the_line_that_chose_the_device(monkeypatch):
    heard = []
    with simulate():
        monkeypatch.setattr(emit, "listener", lambda event: heard.append(event.finding()))
        x = torch.zeros(2)
        y = torch.ones(2, device="cuda:1")
        with pytest.raises(DeviceMismatchError):
            devchecked(first)(x, y)
    [finding] = heard
    assert source(finding) == 'y = torch.ones(2, device="cuda:1")'
    assert [source(each) for each in finding.related[:2]] == ["devchecked(first)(x, y)", "x = torch.zeros(2)"]


def test_a_wrong_framework_goes_on_and_a_wrong_type_does_not(findings):
    assert devchecked(first)(cpu, np.ones(2)) is cpu
    assert findings[0].code == "framework-mismatch"
    with pytest.raises(TypeMismatchError, match=r'"z" must be'):
        devchecked(first)(cpu, meta, "text")


def test_a_shape_is_not_taken_as_right_because_its_device_was_wrong(findings):
    @devchecked
    def pick(x: Float[Tensor[Same], "n"], result) -> Float[Tensor[Same], "n"]:
        return result

    pick(cpu, torch.ones(3, device="meta"))
    with pytest.raises(TypeMismatchError, match="has shape"):
        pick(cpu, torch.ones(3))


def test_compiled_code_reports_once_and_goes_on(findings):
    assert torch.compile(devchecked(first), backend="eager")(cpu, meta) is cpu
    assert [each.code for each in findings] == ["device-mismatch"]


def test_beartypes_warning_is_shown_once_at_the_caller():
    checked = beartype(conf=BeartypeConf(violation_type=UserWarning))(first)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(3):
            checked(cpu, meta)
    assert [linecache.getline(each.filename, each.lineno).strip() for each in caught] == ["checked(cpu, meta)"]
