"""What the watcher raises and says about itself."""

from collections.abc import Callable
from typing import Any, NoReturn

from devtypes._core.errors import DevtypesError

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


class SimulationError(DevtypesError, RuntimeError):
    """The program did something that cannot be simulated, or this torch cannot be watched."""


class RaceError(DevtypesError, RuntimeError):
    """The program read values that a real GPU might not have delivered yet."""


class UsageError(DevtypesError, ValueError):
    """`simulate` or `strict` was given a bad argument."""


class SimulationWarning(UserWarning):
    """Part of the program runs unchecked."""


def refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise SimulationError(f"{what} cannot run on simulated GPUs; take another path here, or use a real GPU")

    return refuse


refuse_dlpack = refusal("code that reads GPU memory through DLPack")
