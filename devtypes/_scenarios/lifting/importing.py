"""Imports the project's modules rewritten. No bytecode is read or written, so none can reach a plain run."""

import ast
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Protocol

from devtypes._core.private_names import PYTEST_PACKAGE
from devtypes._scenarios.lifting.rewriting import rewrite

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


class Host(Protocol):
    def adopt(self, file: str) -> None: ...

    def leave(self, file: str, reason: str) -> None: ...

    def importing(self) -> AbstractContextManager[None]: ...


class Finder:
    """`is_projects` is given a module's name and its file."""

    def __init__(self, is_projects: Callable[[str, Path], bool], host: Host) -> None:
        self._is_projects, self._host = is_projects, host
        self._searching: set[str] = set()
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
            if isinstance(file, str) and name != "__main__" and is_projects(name, Path(file)):
                host.leave(file, "imported before the plugin began")

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self._searching:
            return None
        # The other finders decide where the module is, so that editable installs and the like go on working.
        self._searching.add(name)
        try:
            finders = [each for each in sys.meta_path if each is not self and hasattr(each, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.discard(name)
        if spec is not None and spec.origin and spec.has_location and self._is_projects(name, Path(spec.origin)):
            # pytest loads any file that is named on its command line, as for doctests, to reword its assertions.
            if type(spec.loader) is SourceFileLoader or type(spec.loader).__module__.startswith(f"{PYTEST_PACKAGE}."):
                spec.loader = _Loader(name, spec.origin, self._host)
            else:
                self._host.leave(spec.origin, "loaded by another import hook")
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, host: Host) -> None:
        super().__init__(name, path)
        self._host = host

    def get_code(self, fullname: str) -> CodeType:
        source = self.get_data(self.path)
        tree = ast.parse(source, self.path)
        if rewrite(tree, may_yield=b"yield" in source):
            self._host.adopt(self.path)
        else:
            self._host.leave(self.path, "written for a compiler such as Numba")
        return compile(tree, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        with self._host.importing():
            super().exec_module(module)
