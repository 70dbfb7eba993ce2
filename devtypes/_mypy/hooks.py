"""Defines the plugin class that mypy calls. It changes no type, and uses its hooks only to report device findings."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cached_property

from mypy.errors import CompileError
from mypy.nodes import MypyFile
from mypy.options import Options
from mypy.plugin import AnalyzeTypeContext, Plugin, ReportConfigContext
from mypy.types import Type

from devtypes._core.errors import DevtypesError
from devtypes._diagnostics.display import printable
from devtypes._mypy.build import Build
from devtypes._mypy.messages import register_codes
from devtypes._mypy.session import Session

_TRIGGER = "builtins.str"
"""The first type that mypy looks up in every module, for the implicit `__name__`."""


class DevtypesPlugin(Plugin):
    """The mypy plugin, which adds the static findings of each module to mypy's errors."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        register_codes()

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        """Report on the current module when mypy looks up its first type. No type is changed."""
        if fullname == _TRIGGER and "__name__" not in self._build.analyzer.cur_mod_node.names:
            with _stopping_mypy():
                self._session.check_current_module()
        return None

    def report_config_data(self, ctx: ReportConfigContext) -> str | None:
        """Return a hash of a module's findings, so that mypy checks it again when they change."""
        with _stopping_mypy():
            return self._session.summary(ctx.id, ctx.path)

    def get_additional_deps(self, file: MypyFile) -> list[tuple[int, str, int]]:
        """Read the settings now, so that a wrong one stops mypy before its workers meet it. Add no dependency."""
        with _stopping_mypy():
            _ = self._session
        return []

    def set_modules(self, modules: dict[str, MypyFile]) -> None:
        super().set_modules(modules)
        _ = self._build  # A worker hears of nothing earlier, and the search is quick while the heap is small.

    @cached_property
    def _build(self) -> Build:
        return Build(self.options)

    @cached_property
    def _session(self) -> Session:
        for plugin in self._build.plugins_before(self):
            if plugin.get_type_analyze_hook(_TRIGGER) is not None:
                name = type(plugin).__module__
                raise DevtypesError(f'the plugin "{name}" would hide all device checks; list "devtypes" before it')
        return Session(self._build, self.options)


@contextlib.contextmanager
def _stopping_mypy() -> Iterator[None]:
    """Turn a devtypes error in the block, such as a wrong setting, baseline or stub, into mypy's one-line fatal error.

    mypy then exits with status 2.
    """
    try:
        yield
    except DevtypesError as error:
        raise CompileError([f"devtypes: error: {printable(str(error))}"]) from None
