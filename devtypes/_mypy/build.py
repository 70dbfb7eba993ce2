"""Wraps the internals of a mypy run that its plugin interface does not offer, so that they are used only here."""

import gc
import os
from functools import cached_property
from pathlib import Path

from mypy.build import BuildManager, is_silent_import_module
from mypy.errors import CompileError
from mypy.find_sources import InvalidSourceList, SourceFinder
from mypy.nodes import Var
from mypy.options import Options
from mypy.plugin import ChainedPlugin, Plugin
from mypy.semanal import SemanticAnalyzer


def absolute(path: str) -> Path:
    return Path(os.path.abspath(path))


def set_full_name(symbol: Var, name: str) -> None:
    """Set the dotted name of a variable, for which mypy has no public setter."""
    symbol._fullname = name


class Build:
    """Access to the internals of one run of mypy, of one of its workers, or of a daemon."""

    def __init__(self, options: Options) -> None:
        # Only the manager knows which files were named, and so which of them mypy will report on.
        manager = next((holder for holder in gc.get_referrers(options) if isinstance(holder, BuildManager)), None)
        if manager is None:
            raise CompileError(["devtypes: error: this version of mypy is not supported; use `devtypes check`"])
        self._manager = manager
        self._directories: dict[str, tuple[str, bool]] = {}
        """For each directory, its absolute path and whether it holds an installed library."""
        self._increment: object = manager.fscache.read_cache

    @property
    def analyzer(self) -> SemanticAnalyzer:
        return self._manager.semantic_analyzer

    @property
    def user_paths(self) -> tuple[Path, ...]:
        """The import directories that MYPYPATH and `mypy_path` name."""
        return tuple(map(absolute, self._manager.search_paths.mypy_path))

    def shadows(self) -> dict[Path, Path]:
        """Return the files that `--shadow-file` replaces, each with the file that stands in for it."""
        return {absolute(file): absolute(shadow) for file, shadow in self._manager.shadow_map.items()}

    def plugins_before(self, plugin: Plugin) -> list[Plugin]:
        """Return the plugins that mypy asks before it asks this one."""
        chain = self._manager.plugin
        assert isinstance(chain, ChainedPlugin)
        return chain._plugins[: chain._plugins.index(plugin)]

    def files_may_have_changed(self) -> bool:
        """Return whether a daemon has begun another check since this was last called."""
        previous, self._increment = self._increment, self._manager.fscache.read_cache
        return previous is not self._increment

    def reports_on(self, module: str, path: str) -> bool:
        """Return whether mypy shows the errors of a module that is imported or named."""
        manager = self._manager
        directory = os.path.dirname(path)
        if directory not in self._directories:  # It is asked about every module of every library.
            self._directories[directory] = os.path.abspath(directory), is_silent_import_module(manager, path)
        full, is_library = self._directories[directory]
        named = module in manager.source_set.source_modules
        named = named or os.path.join(full, os.path.basename(path)) in self._named_files
        if is_library and not named:
            return False
        options = manager.options.clone_for_module(module)
        return (named or options.follow_imports == "normal") and not options.ignore_errors

    def named_modules(self) -> list[tuple[str, str]]:
        """Return the name and the file of each module on the command line."""
        named = self._manager.source_set.source_modules.items()
        return sorted((module, os.path.abspath(path)) for module, path in named if path)

    def module_of(self, path: Path) -> str:
        """Return the module name that mypy gives a file, or would give it if it existed."""
        try:
            return SourceFinder(self._manager.fscache, self._manager.options).crawl_up(str(path))[0]
        except InvalidSourceList:
            return path.stem

    def loaded_modules(self) -> dict[str, str]:
        """Return the name of each module that mypy has read, by its absolute path."""
        return {os.path.abspath(tree.path): name for name, tree in self._manager.modules.items()}

    @cached_property
    def _named_files(self) -> set[str]:
        return set(map(os.path.abspath, self._manager.source_set.source_paths))
