"""Defines `install_import_hook`, which adds call checks to every annotated function of a package as it is imported."""

import ast
import sys
import warnings
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Literal, Self

from devtypes._calls.functions import is_disabled, wants_devices_only
from devtypes._calls.rewrite import rewrite


class ImportHook:
    """An import hook that adds call checks to the modules of some packages.

    As a context manager it uninstalls itself; modules that it has loaded stay checked.
    """

    def __init__(self, packages: tuple[str, ...], devices_only: bool) -> None:
        self._packages, self._devices_only = packages, devices_only

    def uninstall(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.uninstall()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not _is_within(name, self._packages) or _is_within(name, ("devtypes",)) or is_disabled():
            return None
        # The other finders decide where the module is, so that editable installs and the like go on working.
        for finder in sys.meta_path:
            if isinstance(finder, ImportHook) or not hasattr(finder, "find_spec"):
                continue
            if (spec := finder.find_spec(name, path, target)) is not None:
                if type(spec.loader) is SourceFileLoader:
                    spec.loader = _CheckingLoader(spec.loader.name, spec.loader.path, self._devices_only)
                return spec
        return None


class _CheckingLoader(SourceFileLoader):
    def __init__(self, fullname: str, path: str, devices_only: bool) -> None:
        super().__init__(fullname, path)
        self._devices_only = devices_only

    def get_code(self, fullname: str) -> CodeType:
        """Compile the module from source, with checks added.

        No bytecode is read or written, so none can reach a run without the hook.
        """
        tree = ast.parse(self.get_data(self.path), self.path)
        return compile(rewrite(tree, self._devices_only), self.path, "exec", dont_inherit=True)


def install_import_hook(packages: str | Iterable[str], *, only: Literal["devices"] | None = None) -> ImportHook:
    """Apply `@devchecked` to every annotated function of `packages` that is imported from now on.

    Annotated locals are checked too. `only` is as for `@devchecked`. The result has `uninstall()`, and is a context
    manager.
    """
    names = (packages,) if isinstance(packages, str) else tuple(packages)
    for name in names:
        if not isinstance(name, str) or not all(part.isidentifier() for part in name.split(".")):
            raise ValueError(f'{name!r} is not the name of a package; write install_import_hook(["app", "lib.models"])')
    if missed := sorted(name for name, module in list(sys.modules.items()) if _is_missed(name, module, names)):
        warnings.warn(
            f"devtypes does not check what was imported before the hook was installed: {', '.join(missed[:5])}"
            + (f" and {len(missed) - 5} more" if len(missed) > 5 else ""),
            RuntimeWarning,
            stacklevel=2,
        )
    hook = ImportHook(names, wants_devices_only(only))
    sys.meta_path.insert(0, hook)
    return hook


def _is_within(name: str, packages: tuple[str, ...]) -> bool:
    return any(name == package or name.startswith(package + ".") for package in packages)


def _is_missed(name: str, module: object, packages: tuple[str, ...]) -> bool:
    if not _is_within(name, packages):
        return False
    spec = getattr(module, "__spec__", None)
    # A package may install the hook for its own submodules, from its `__init__`.
    return type(getattr(spec, "loader", None)) is SourceFileLoader and not getattr(spec, "_initializing", False)
