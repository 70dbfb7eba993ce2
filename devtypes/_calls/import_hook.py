"""Defines `install_import_hook`, which adds call checks to every annotated function of a package as it is imported."""

import ast
import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Literal, Self

from devtypes._calls.functions import is_disabled, wants_devices_only
from devtypes._calls.rewrite import rewrite
from devtypes._core.imports import when_imported
from devtypes._core.private_names import PYTEST_PACKAGE
from devtypes._hints import shapes
from devtypes._source.loading import RewritingLoader


class ImportHook:
    """An import hook that adds call checks to the modules of some packages.

    As a context manager it uninstalls itself; modules that it has loaded stay checked.
    """

    def __init__(self, packages: tuple[str, ...], devices_only: bool) -> None:
        self._packages, self._devices_only = packages, devices_only
        self._stop_waiting = when_imported("jaxtyping", lambda _: shapes.share_import_hook(_offer_to_hooks))

    def uninstall(self) -> None:
        self._stop_waiting()
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.uninstall()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not self._covers(name):
            return None
        # The other finders decide where the module is, so that editable installs and the like go on working.
        for finder in sys.meta_path:
            if isinstance(finder, ImportHook) or not hasattr(finder, "find_spec"):
                continue
            if (spec := finder.find_spec(name, path, target)) is not None:
                self.adopt(spec)
                return spec
        return None

    def adopt(self, spec: ModuleSpec) -> None:
        """Change a module spec's loader to add call checks, after whatever other import hooks do to the module."""
        loader = spec.loader
        if not self._covers(spec.name) or not spec.origin or not spec.origin.endswith(".py"):
            return
        if (for_shapes := shapes.rewrite_of(loader)) is not None or type(loader) is SourceFileLoader:
            loader = spec.loader = RewritingLoader(spec.name, spec.origin, [for_shapes] if for_shapes else [])
        if isinstance(loader, RewritingLoader):
            if not any(isinstance(step, _AddChecks) for step in loader.rewrites):
                loader.rewrites.append(_AddChecks(self._devices_only))
        elif not type(loader).__module__.startswith(PYTEST_PACKAGE):  # Tests are not meant to be checked.
            message = f"devtypes does not check {spec.name}: another import hook, {type(loader).__name__}, loads it"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _covers(self, name: str) -> bool:
        return _is_within(name, self._packages) and not _is_within(name, ("devtypes",)) and not is_disabled()


@dataclass(frozen=True)
class _AddChecks:
    """The step of a loader that adds the call checks to a module's tree."""

    devices_only: bool

    def __call__(self, tree: ast.Module) -> ast.Module:
        return rewrite(tree, self.devices_only)


def _offer_to_hooks(spec: ModuleSpec) -> None:
    for finder in sys.meta_path:
        if isinstance(finder, ImportHook):
            finder.adopt(spec)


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
