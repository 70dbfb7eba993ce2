"""The pytest plugin. It loads in every pytest run, so it imports nothing more until a flag or the fixture asks."""

from contextlib import ExitStack
from typing import Any

import pytest

from devtypes._pytest.internals import put_last

_KINDS = ("transfers", "syncs", "frameworks")
_DEVICES = pytest.StashKey[list[str]]()
"""The values of the `device` fixture, if it is to have more than the CPU."""

_OF_STRICT = ("gpus", "accelerator", "gpu_memory", *_KINDS)
_OF_FINDINGS = ("format", "output", "baseline", "update_baseline", "fix", "unsafe_fixes")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("devtypes", "device checks")

    def add(name: str, help: str, **options: Any) -> None:
        group.addoption(f"--devtypes-{name}", help=help, **options or {"action": "store_true", "default": None})

    add(
        "on",
        "run the project's code on this simulated GPU when CPU tests call it: cuda, cuda:N or mps",
        metavar="DEVICE",
    )
    add(
        "strict", "run every test under devtypes.strict(), with real GPUs if there are enough and simulated ones if not"
    )
    add("gpus", "how many GPUs the tests need (default: all real ones, or 2)", type=int, metavar="N")
    add("accelerator", "simulate NVIDIA's GPUs or a Mac's under --devtypes-strict", choices=("cuda", "mps"))
    add("gpu-memory", "simulate GPUs with this much memory each, as in 24GiB, and report the peak", metavar="SIZE")
    for kind in _KINDS:
        add(kind, f"the level for {kind} under --devtypes-strict", choices=("allow", "log", "raise"))
    add("keep-going", "as --devtypes-strict, but go on past each device fault, and report them all at the end")
    add("packages", "apply @devchecked to every annotated function of these packages", metavar="A,B")
    add("only", "have those checks leave all other hints alone", choices=("devices",))
    add("format", "the format of the findings (default: text)", choices=("text", "json", "github", "sarif"))
    add("output", "write the findings here", metavar="FILE")
    add("baseline", "accept the findings in FILE; create it if absent", metavar="FILE")
    add("update-baseline", "add this run's findings to the baseline")
    add("fix", "afterwards, make the repairs that cannot change a run that works")
    add("unsafe-fixes", "with --devtypes-fix, make the other repairs too")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Start before any conftest is imported, so that `skipif(not torch.cuda.is_available())` sees the GPUs."""
    options = early_config.known_args_namespace
    options.devtypes_strict = options.devtypes_strict or (options.devtypes_keep_going and options.devtypes_on is None)
    is_lifting = options.devtypes_on is not None
    if is_lifting and options.devtypes_strict:
        raise pytest.UsageError("--devtypes-on is for CPU tests and --devtypes-strict for GPU tests: run them apart")
    if not options.devtypes_strict:
        for name in (*_OF_STRICT, *(() if is_lifting else _OF_FINDINGS)):
            if getattr(options, f"devtypes_{name}") is not None:
                needed = "--devtypes-strict" + " or --devtypes-on" * (name in _OF_FINDINGS)
                raise pytest.UsageError(f"--devtypes-{name.replace('_', '-')} has no effect without {needed}")
        if options.devtypes_packages is None and options.devtypes_only is None and not is_lifting:
            return
    from devtypes._core.errors import DevtypesError
    from devtypes._pytest import start

    stack = ExitStack()
    early_config.add_cleanup(stack.close)
    try:
        if devices := start.start(early_config, stack):
            early_config.stash[_DEVICES] = devices
    except (DevtypesError, ValueError) as error:
        raise pytest.UsageError(f"devtypes: {error}") from None


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "devtypes(transfers=, syncs=, frameworks=): change this test's levels under --devtypes-strict"
    )
    config.addinivalue_line("markers", "devtypes(lift=False): leave this test alone under --devtypes-on")
    devices = config.stash.get(_DEVICES, None)

    class Fixtures:
        @pytest.fixture(params=devices, name="device")
        def _devtypes_device(self, request: pytest.FixtureRequest) -> Any:
            """The CPU, and under --devtypes-strict each GPU in turn, as a `torch.device`."""
            import torch

            return torch.device(getattr(request, "param", "cpu"))

    config.pluginmanager.register(Fixtures(), "devtypes-fixtures")


@pytest.hookimpl(trylast=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Yield to any other `device` fixture. The last one registered wins, and ours may follow a conftest's."""
    put_last(session, "device", "_devtypes_device")
