"""Defines the exceptions and warnings that the simulator raises about its own limits and misuse."""

from collections.abc import Callable
from typing import Any, NoReturn

from devtypes._core.errors import DevtypesError

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


class SimulationError(DevtypesError, RuntimeError):
    """Raised when the program does something that cannot be simulated, or the installed torch is not supported."""


class RaceError(DevtypesError, RuntimeError):
    """Raised when the program reads values that a real GPU might not have delivered yet."""


class UsageError(DevtypesError, ValueError):
    """Raised when `simulate` or `strict` is given a bad argument."""


class SimulationWarning(UserWarning):
    """Warns that part of the program runs unchecked."""


def refusal(what: str) -> Callable[..., NoReturn]:
    """Return a function that raises `SimulationError`, saying that `what` cannot run on simulated GPUs."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise SimulationError(f"{what} cannot run on simulated GPUs; take another path here, or use a real GPU")

    return refuse


refuse_dlpack = refusal("code that reads GPU memory through DLPack")
