"""Defines the interface through which devtypes recognises a framework's values and finds their devices."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from devtypes._frameworks.location import Where


class Adapter:
    """Recognises the arrays and devices of one framework, and says where they are.

    The framework is found in `sys.modules` and never imported: until the program imports it, none of its values can
    exist.
    """

    name: str

    def loaded(self) -> Any:
        """Return the framework's top-level module, or None if the program has not imported it."""
        return sys.modules.get(self.name)

    def is_array(self, lib: Any, value: object) -> bool:
        raise NotImplementedError

    def is_holder(self, lib: Any, value: object) -> bool:
        """Return whether `value` is one of the framework's non-array objects that have a device, such as a module."""
        return False

    def is_device(self, lib: Any, value: object) -> bool:
        return False

    def locate(self, lib: Any, value: Any) -> Where | None:
        """Return the device of an array, a module or a device object, or None if it is not known, as during tracing."""
        raise NotImplementedError

    def make_current(self, lib: Any, where: Where) -> AbstractContextManager[Any]:
        """Return a context manager in which `where` is the framework's current device."""
        return nullcontext()
