"""Asks the user's own function for the arguments that no search can find. The setting `probe-arguments` names it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from devtypes._core.errors import DevtypesError
from devtypes._scenarios.probing import files

WHOLE_OBJECT = "self"
"""The key under which the function gives an object itself, in place of its constructor's arguments."""


class SupplierError(DevtypesError):
    """The user's function has raised, or has returned something other than arguments."""


class Supplier:
    """Wraps the user's `probe-arguments` function, which gives arguments for a class or a function by its name."""

    def __init__(self, file: Path, name: str) -> None:
        self.file, self.name = file, name
        function = getattr(files.load(files.Target(file, file.stem, ())), name, None)
        if not callable(function):
            raise SupplierError(f'it has no function "{name}", which probe-arguments names')
        self._function: Callable[[str], object] = function

    def arguments(self, callee: str) -> Mapping[str, Any]:
        """Return new arguments for a class or a function, by their names. There may be none."""
        asked = f'{self.file.name}:{self.name}("{callee}")'
        try:
            found = self._function(callee)
        except Exception as error:
            raise SupplierError(f"{asked} raised {type(error).__name__}: {error}") from None
        if found is None:
            return {}
        if not isinstance(found, Mapping) or not all(isinstance(key, str) for key in found):
            raise SupplierError(f"{asked} must return a dict of arguments by name, or None")
        return found
