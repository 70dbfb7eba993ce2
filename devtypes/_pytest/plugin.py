"""The pytest plugin. It loads in every pytest run, so it imports nothing more until a flag or the fixture asks."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import pytest

_KINDS = ("transfers", "syncs", "frameworks")
_DEFAULT_GPUS = 2


@dataclass(frozen=True)
class _Strictness:
    gpus: int
    is_simulated: bool
    levels: dict[Any, Any]


_STRICTNESS = pytest.StashKey[_Strictness]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("devtypes", "device checks")
    group.addoption(
        "--devtypes-strict",
        action="store_true",
        help="run every test under devtypes.strict(), with real GPUs if there are enough and simulated ones if not",
    )
    group.addoption(
        "--devtypes-gpus", type=int, metavar="N", help="how many GPUs the tests need (default: all real ones, or 2)"
    )
    for kind in _KINDS:
        group.addoption(
            f"--devtypes-{kind}",
            choices=("allow", "log", "raise"),
            help=f"the level for {kind} under --devtypes-strict",
        )
    group.addoption(
        "--devtypes-packages", metavar="A,B", help="apply @devchecked to every annotated function of these packages"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Start before any conftest is imported, so that `skipif(not torch.cuda.is_available())` sees the GPUs."""
    options = early_config.known_args_namespace
    if not options.devtypes_strict:
        for name in ("gpus", *_KINDS):
            if getattr(options, f"devtypes_{name}") is not None:
                raise pytest.UsageError(f"--devtypes-{name} has no effect without --devtypes-strict")
        if options.devtypes_packages is None:
            return
    from devtypes._core.errors import DevtypesError

    stack = ExitStack()
    early_config.add_cleanup(stack.close)
    try:
        _start(early_config, stack)
    except (DevtypesError, ValueError) as error:
        raise pytest.UsageError(f"devtypes: {error}") from None


def _start(config: pytest.Config, stack: ExitStack) -> None:
    import devtypes
    from devtypes._core.settings import load_settings
    from devtypes._runtime import contexts
    from devtypes._runtime.base import environment
    from devtypes._runtime.events import levels
    from devtypes._runtime.launch import children

    options, settings = config.known_args_namespace, load_settings(config.rootpath)
    named = options.devtypes_packages
    packages = settings.packages if named is None else tuple(filter(None, map(str.strip, named.split(","))))
    if options.devtypes_strict:
        children.start_afresh()  # An xdist worker sets itself up as its controller did.
        stack.enter_context(environment.inheriting(stubs=list(map(str, settings.stubs)), packages=packages))
        contexts.require_torch()
        import torch

        real = torch.cuda.device_count()
        wanted = next(
            each for each in (options.devtypes_gpus, settings.gpus, real or _DEFAULT_GPUS) if each is not None
        )
        simulation = devtypes.simulate(wanted)
        # Origins are kept for the whole session, since fixtures and modules make tensors too.
        stack.enter_context(devtypes.strict("allow", "allow", "allow"))
        if real < wanted:
            stack.enter_context(simulation)
        flags = SimpleNamespace(**{kind: getattr(options, f"devtypes_{kind}") for kind in _KINDS})
        config.stash[_STRICTNESS] = _Strictness(wanted, real < wanted, levels.chosen(flags, settings))
    if packages:
        stack.enter_context(devtypes.install_import_hook(packages))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "devtypes(transfers=, syncs=, frameworks=): change this test's levels under --devtypes-strict"
    )
    strictness = config.stash.get(_STRICTNESS, None)
    devices = None if strictness is None else ["cpu", *(f"cuda:{index}" for index in range(strictness.gpus))]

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
    definitions = getattr(session._fixturemanager, "_arg2fixturedefs", {}).get("device", [])
    definitions.sort(key=lambda definition: definition.func.__name__ != "_devtypes_device")


def pytest_report_header(config: pytest.Config) -> str | None:
    if (strictness := config.stash.get(_STRICTNESS, None)) is None:
        return None
    kind = "simulated" if strictness.is_simulated else "real"
    levels = ", ".join(f"{name}={level}" for name, level in strictness.levels.items())
    return f"devtypes: strict on the CPU and {strictness.gpus} {kind} GPU{'s' * (strictness.gpus != 1)} ({levels})"


@contextmanager
def _strictly(item: pytest.Item) -> Iterator[None]:
    if (strictness := item.config.stash.get(_STRICTNESS, None)) is None:
        yield
        return
    import devtypes

    levels = dict(strictness.levels)
    for marker in reversed(list(item.iter_markers("devtypes"))):
        if marker.args or marker.kwargs.keys() - set(_KINDS):
            pytest.fail(
                'the devtypes marker takes transfers=, syncs= and frameworks=, as in syncs="raise"', pytrace=False
            )
        levels |= marker.kwargs
    with devtypes.strict(**levels):
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    with _strictly(item):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    """A fixture runs at the project's levels, not its test's: a marker that forbids syncs leaves it free to upload."""
    if (strictness := item.config.stash.get(_STRICTNESS, None)) is None:
        return (yield)
    import devtypes

    relaxed = {
        kind: level
        for marker in item.iter_markers("devtypes")
        for kind, level in marker.kwargs.items()
        if kind in _KINDS and level == "allow"
    }
    with devtypes.strict(**strictness.levels | relaxed):
        return (yield)
