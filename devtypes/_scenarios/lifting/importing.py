"""Imports the project's modules, rewritten so that calls can be intercepted.

No bytecode is cached for a plain run to find.
"""

import ast
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Protocol

from devtypes._core.private_names import PYTEST_PACKAGE
from devtypes._scenarios.lifting.rewriting import rewrite
from devtypes._source.loading import Rewrite, RewritingLoader

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


class ImportObserver(Protocol):
    """The object that is told which files are rewritten, and which are not."""

    def adopt(self, file: str, source: bytes) -> None:
        """Count a file as the project's own."""

    def leave(self, file: str, reason: str) -> None:
        """Record that a file is not rewritten, and why."""

    def importing(self) -> AbstractContextManager[None]:
        """Return the context in which a module's top level is to run."""


class Finder:
    """An import hook that rewrites the modules for whose name and file `is_projects` returns True."""

    def __init__(self, is_projects: Callable[[str, Path], bool], observer: ImportObserver) -> None:
        self._is_projects, self._observer = is_projects, observer
        self._searching: set[str] = set()
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
            if isinstance(file, str) and name != "__main__" and is_projects(name, Path(file)):
                observer.leave(file, "it was imported before the plugin started")

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return the spec that the other finders give, with the rewriting loader if the module is the project's."""
        if name in self._searching:
            return None
        # The other finders decide where the module is, so that editable installs and the like go on working.
        self._searching.add(name)
        try:
            finders = [other for other in sys.meta_path if other is not self and hasattr(other, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.discard(name)
        if spec is not None and spec.origin and spec.has_location and self._is_projects(name, Path(spec.origin)):
            # pytest loads any file that is named on its command line, as for doctests, to reword its assertions.
            if type(spec.loader) is SourceFileLoader or type(spec.loader).__module__.startswith(f"{PYTEST_PACKAGE}."):
                spec.loader = _Loader(name, spec.origin, self._observer)
            elif isinstance(spec.loader, RewritingLoader):
                spec.loader = _Loader(name, spec.origin, self._observer, spec.loader.rewrites)
            else:
                self._observer.leave(spec.origin, "it is loaded by another import hook")
        return spec


class _Loader(RewritingLoader):
    """A loader that rewrites a module's functions so that calls to them can be intercepted."""

    def __init__(self, name: str, path: str, observer: ImportObserver, others: Sequence[Rewrite] = ()) -> None:
        super().__init__(name, path, [self._enclose, *others])
        self._observer = observer

    def _enclose(self, tree: ast.Module) -> ast.Module:
        source = self.get_data(self.path)
        if rewrite(tree, may_yield=b"yield" in source):
            self._observer.adopt(self.path, source)
        else:
            self._observer.leave(self.path, "it is written for a compiler such as Numba")
        return tree

    def exec_module(self, module: ModuleType) -> None:
        with self._observer.importing():
            super().exec_module(module)
