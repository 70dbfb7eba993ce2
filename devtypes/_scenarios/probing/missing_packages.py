"""Imports a file although a package that it imports is not installed, so that the rest of its code can be probed.

Each name from such a package is a placeholder. Once the imports are over, using one raises the import's own error. So
code that runs to its end has not needed the package.
"""

import ast
import builtins
import itertools
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

from devtypes._runtime.base.patches import Patches
from devtypes._runtime.tracking import frames
from devtypes._source.instructions import site_at


class MissingPackages:
    """Gives placeholders to the project's imports of packages that are not installed, and notes who needed them."""

    def __init__(self) -> None:
        self.is_importing = False
        self._errors: dict[str, str] = {}
        """For each of the project's modules, the error with which its import would have failed."""

    def error_of(self, module: str) -> str:
        """Return the error with which a module's import would have failed without placeholders, or ""."""
        parts = module.split(".")
        names = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
        return next((self._errors[name] for name in names if name in self._errors), "")

    @property
    def were_needed(self) -> bool:
        """Whether any import has got a placeholder."""
        return bool(self._errors)

    @contextmanager
    def replaced(self) -> Iterator[None]:
        """In this block, answer an import of a missing package with a placeholder, unless the code would catch it."""
        original = builtins.__import__

        def import_or_replace(
            name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
        ) -> Any:
            importer = sys._getframe(1)
            if importer.f_code.co_name != "<module>" or frames.owner_of(importer) is not frames.Owner.USER:
                return original(name, globals, locals, fromlist, level)
            importer_name = str(importer.f_globals.get("__name__"))
            try:
                module = original(name, globals, locals, fromlist, level)
            except ModuleNotFoundError as error:
                if _may_be_caught(importer):
                    raise
                place = f"{frames.shortened(importer.f_code.co_filename)}:{importer.f_lineno}"
                self._errors.setdefault(importer_name, f"ModuleNotFoundError: {error} (at {place})")
                return _Placeholder(self, str(error))
            imported = getattr(module, "__name__", name) if level else name
            for needed in (imported, *(f"{imported}.{part}" for part in fromlist or ())) if self._errors else ():
                if self.error_of(needed) and not _may_be_caught(importer):
                    self._errors.setdefault(importer_name, self.error_of(needed))
            return module

        with Patches() as patches:
            patches.set(builtins, "__import__", import_or_replace)
            patches.set(self, "is_importing", True)
            yield


def _may_be_caught(importer: FrameType | None) -> bool:
    """Return whether the project has a `try` or a `with` around an import, or around one that has led to it."""
    while importer is not None:
        if frames.owner_of(importer) is frames.Owner.USER:
            site = site_at((importer.f_code, importer.f_lasti))
            for outer, inner in itertools.pairwise(site.nesting()):
                if isinstance(outer, ast.Try | ast.With) and inner in outer.body:
                    return True
        importer = importer.f_back
    return False


class _Placeholder:
    """Any module, class or function of a package that is not installed."""

    def __init__(self, packages: MissingPackages, message: str) -> None:
        self._packages: MissingPackages
        self._message: str
        vars(self).update(_packages=packages, _message=message)

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise ModuleNotFoundError(self._message)

    def _itself(self, *args: object) -> "_Placeholder":
        return self if self._packages.is_importing else self._refuse()

    __getitem__ = __or__ = __ror__ = _itself
    __bool__ = __iter__ = __enter__ = __exit__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return []
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        return self

    def __setattr__(self, name: str, value: object) -> None:
        self._itself()

    def __call__(self, *args: object, **kwargs: object) -> Any:
        """Return a class that is being decorated as it is, since that mostly registers it. A function is lost."""
        self._itself()
        return args[0] if len(args) == 1 and isinstance(args[0], type) else self

    def __instancecheck__(self, instance: object) -> bool:
        return False

    def __mro_entries__(self, bases: tuple[object, ...]) -> tuple[type]:
        """Return a base class whose subclasses can be defined, and cannot be built."""
        members = {"__new__": self._refuse, "__init_subclass__": classmethod(lambda *args, **kwargs: None)}
        return (type("Missing", (), members),)
