"""The pytest plugin. It loads in every pytest run, so it imports little until a flag or the fixture asks for more."""

from argparse import SUPPRESS
from contextlib import ExitStack
from typing import Any

import pytest

from devtypes._core.errors import DevtypesError
from devtypes._core.options import options_of
from devtypes._pytest.internals import put_last

_DEVICES = pytest.StashKey[list[str]]()
"""The values of the `device` fixture, if it is to have more than the CPU."""

_STAND_ALONE = ("on", "strict", "keep-going", "packages", "only", "config")
"""The flags that need no other."""
_OF_STRICT = ("gpus", "accelerator", "gpu-memory", "transfers", "syncs", "frameworks")
"""The flags that need --devtypes-strict. The rest need that or --devtypes-on."""


def pytest_addoption(parser: pytest.Parser) -> None:
    """Declare the flags from the table of options."""
    group = parser.getgroup("devtypes", "device checks")
    for option in options_of("pytest"):
        for names, details in option.declarations("pytest"):
            group.addoption(*names, **details)
    group.addoption("--devtypes-audit", help=SUPPRESS)  # The folder of the audit that has started this pytest.


def _check_flags(given: list[str]) -> None:
    """Refuse flags that contradict each other, or that would have no effect."""
    is_lifting = "on" in given
    if is_lifting and "strict" in given:
        raise pytest.UsageError("--devtypes-on is for CPU tests and --devtypes-strict for GPU tests: run them apart")
    if not is_lifting and ("strict" in given or "keep-going" in given):
        return
    for name in given:
        if name in _OF_STRICT:
            raise pytest.UsageError(f"--devtypes-{name} has no effect without --devtypes-strict")
        if name not in _STAND_ALONE and not is_lifting:
            raise pytest.UsageError(f"--devtypes-{name} has no effect without --devtypes-strict or --devtypes-on")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Start what the flags ask for, before any conftest is imported.

    `skipif(not torch.cuda.is_available())` then sees the simulated GPUs.
    """
    parsed = vars(early_config.known_args_namespace)
    given = [option.name for option in options_of("pytest") if option.is_given("pytest", parsed)]
    if not given:
        return
    _check_flags(given)
    from devtypes._pytest import start

    stack = ExitStack()
    early_config.add_cleanup(stack.close)
    try:
        if devices := start.start(early_config, stack):
            early_config.stash[_DEVICES] = devices
    except (DevtypesError, ValueError) as error:
        raise pytest.UsageError(f"devtypes: {error}") from None


def pytest_configure(config: pytest.Config) -> None:
    """Register the marker and the `device` fixture."""
    config.addinivalue_line(
        "markers", "devtypes(transfers=, syncs=, frameworks=): change this test's levels under --devtypes-strict"
    )
    config.addinivalue_line("markers", "devtypes(lift=False): leave this test alone under --devtypes-on")
    devices = config.stash.get(_DEVICES, None)

    class Fixtures:
        @pytest.fixture(params=devices, name="device")
        def _devtypes_device(self, request: pytest.FixtureRequest) -> Any:
            """Give the CPU, and under --devtypes-strict each GPU in turn, as a `torch.device`."""
            import torch

            return torch.device(getattr(request, "param", "cpu"))

    config.pluginmanager.register(Fixtures(), "devtypes-fixtures")


@pytest.hookimpl(trylast=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Let any other `device` fixture win over ours. pytest prefers the last, and ours may follow a conftest's."""
    put_last(session, "device", "_devtypes_device")
