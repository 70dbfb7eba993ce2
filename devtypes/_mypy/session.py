"""Run the device checks for one mypy build."""

import dataclasses
import os
from pathlib import Path

from mypy.options import Options

from devtypes._core.codes import CODES
from devtypes._core.settings import load_settings
from devtypes._core.sources import SourceError, read_bytes
from devtypes._diagnostics.baseline import Baseline
from devtypes._diagnostics.finding import Note
from devtypes._diagnostics.outcome import enabled_codes
from devtypes._mypy import daemon
from devtypes._mypy.build import Build, absolute
from devtypes._mypy.messages import register_codes, send, send_note
from devtypes._project.files import digest_words
from devtypes._project.patterns import Patterns
from devtypes._project.project import Project


class Session:
    """The static checks within one build of mypy. It reads the settings and the baseline once, as mypy does its own."""

    def __init__(self, build: Build, options: Options) -> None:
        self._build = build
        self._for_daemon = options.fine_grained_incremental or options.cache_fine_grained
        config = options.config_file
        # A user's configuration in the home directory says nothing of where the project is.
        in_project = config and config != os.devnull and Path(config).name == "pyproject.toml"
        settings = load_settings(absolute(config).parent if config and in_project else None)
        self._settings = dataclasses.replace(
            settings,
            search_path=settings.search_path + build.user_paths,
            cache=settings.cache and options.cache_dir != os.devnull,
            cache_dir=absolute(options.cache_dir) / "devtypes",
        )
        self._excluded = Patterns(settings.root, settings.exclude)
        self._baseline = Baseline.read(settings.baseline) if settings.baseline else None
        self._codes = register_codes(enabled_codes(settings))
        self._is_prepared = False
        self._has_workers = bool(getattr(options, "num_workers", 0))
        self._start_over()

    def _prepare(self, path: Path) -> None:
        """Analyse the named files together, before mypy asks for `path` and then for each of the others."""
        # mypy's own workers share the work already, so they take on every file only if a finding needs that.
        if not self._is_prepared and (not self._has_workers or self._project.supposes_callers(path)):
            self._is_prepared = True
            files = [absolute(file) for module, file in self._build.named_modules() if self._is_checked(module, file)]
            self._project.reports.prepare(files, self._settings.jobs)
            if not self._for_daemon:  # Its later rounds see only the files that changed.
                self._project.weigh_callers(files)

    def summary(self, module: str, file: str) -> str | None:
        """Return a hash that changes if our messages for an unedited module do. mypy keeps it in the module's cache."""
        if not self._is_checked(module, file):
            return None
        self._prepare(absolute(file))
        enabled = [name for name, code in self._codes.items() if code.default_enabled]
        return digest_words([self._project.grounds(absolute(file)), *enabled])

    def check_current_module(self) -> None:
        """Report the findings of the module whose semantic analysis is starting."""
        analyzer = self._build.analyzer
        tree = analyzer.cur_mod_node
        if tree.is_stub or os.path.isdir(tree.path):
            return
        if tree.path == "<string>":
            send_note(Note("", 1, 1, "devtypes checks files only, and not a program given with -c"), analyzer.errors)
            return
        if self._build.files_may_have_changed():
            self._start_over()
        path = absolute(tree.path)
        if self._for_daemon:
            daemon.mark_source(analyzer, self._project.reports.files.state_of(str(path)))
        if tree.path in analyzer.errors.ignored_files or self._excluded.cover(path):
            return
        self._prepare(path)
        outcome = self._project.check(path)
        send(outcome, tree, analyzer.errors, self._codes)
        if self._for_daemon and outcome.error is None:
            daemon.depend_on(analyzer, self._modules_behind(path))

    def _start_over(self) -> None:
        overlay = {}
        for file, shadow in self._build.shadows().items():
            try:
                overlay[file] = read_bytes(shadow)
            except SourceError:
                continue  # mypy stops at it.
        # All codes, because mypy's settings may enable any of them for any module.
        self._project = Project(self._settings, CODES, self._baseline, self._is_reported, overlay)
        self._module_names: dict[str, str] = {}

    def _is_checked(self, module: str, file: str) -> bool:
        if file.endswith(".pyi") or not self._build.reports_on(module, file):
            return False
        return os.path.isfile(file) and not self._excluded.cover(absolute(file))

    def _is_reported(self, path: Path) -> bool:
        hidden_by_stub = path.with_suffix(".pyi").exists()
        return not hidden_by_stub and self._is_checked(self._build.module_of(path), str(path))

    def _modules_behind(self, path: Path) -> set[str]:
        """Return the names of the modules that a file's findings depend on."""
        if not self._module_names:
            self._module_names = self._build.loaded_modules()
        reads = self._project.reports.report(path).reads
        files = [file for file in {*reads.files, *reads.probes} - {str(path)} if file.endswith(".py")]
        for file in files:
            if file not in self._module_names:
                self._module_names[file] = self._build.module_of(Path(file))
        return {self._module_names[file] for file in files}
