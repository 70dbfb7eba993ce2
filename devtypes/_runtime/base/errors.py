"""What the watcher raises and says about itself."""

from devtypes._core.errors import DevtypesError


class SimulationError(DevtypesError, RuntimeError):
    """The program did something that cannot be simulated, or this torch cannot be watched."""


class UsageError(DevtypesError, ValueError):
    """`simulate` or `strict` was given a bad argument."""


class SimulationWarning(UserWarning):
    """Part of the program runs unchecked."""
