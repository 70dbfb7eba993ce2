"""Runs the language server's checks. They run in workers, so that not even a crash of Python there ends the server."""

import contextlib
import dataclasses
import gc
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from devtypes._core.settings import Settings, load_settings
from devtypes._core.sources import Source, SourceError
from devtypes._diagnostics.baseline import Baseline
from devtypes._diagnostics.outcome import Outcome, enabled_codes
from devtypes._project.discovery import discover
from devtypes._project.patterns import Patterns
from devtypes._project.project import Project
from devtypes._project.stamps import Stamps, inputs_of, stamps
from devtypes._static.report import Report
from devtypes._static.sightings import Sighting
from devtypes._static.source.reads import Reads

Buffers = Mapping[Path, bytes | Source]


@dataclass(frozen=True)
class Survey:
    """Records how a project's saved files call each other, since a caller can show that a reported problem is none."""

    root: Path
    saves: int
    """How often files had been saved when it was begun."""
    reports: dict[Path, Report] = field(default_factory=dict)


class Resident:
    """Runs static checks in the language server's worker, and caches each project's syntax trees and reports."""

    def __init__(self) -> None:
        self._projects: dict[Path, tuple[Settings, Stamps, Project]] = {}
        self._surveys: dict[Path, Survey] = {}

    def check(self, path: Path, folder: Path | None, buffers: Buffers, saves: int) -> tuple[Outcome, bool]:
        """Return a file's findings, and whether analysing its callers in the whole project again could change them."""
        settings = _settings(path, folder)
        if (project := self._project(path, settings, folder, buffers)) is None:
            return Outcome(path), False
        survey = self._surveys.get(settings.root, Survey(settings.root, -1))
        if supposes_callers := project.supposes_callers(path):
            project.weigh_callers([path], survey.reports)
        return project.check(path), supposes_callers and survey.saves != saves

    def sightings(self, path: Path, folder: Path | None, buffers: Buffers) -> tuple[Source, list[Sighting]]:
        """Return a file's source and the inferred devices of its expressions."""
        if (project := self._project(path, _settings(path, folder), folder, buffers)) is None:
            raise SourceError('it matches "exclude"')
        return project.reports.source(path), project.reports.sightings(path)

    def survey(self, path: Path, folder: Path | None, saves: int) -> Survey:
        """Check the whole project of `path`, and return how its files call each other.

        It shares the command's cache.
        """
        settings = _settings(path, folder)
        survey = Survey(settings.root, saves)
        # Without either, the root is merely where the editor was started, such as the home directory.
        if folder is not None or any(os.path.exists(settings.root / mark) for mark in ("pyproject.toml", ".git")):
            files = discover([folder or settings.root], settings).files
            reports = Project(settings, (), None, bool, {}).reports
            reports.prepare(files, settings.jobs)
            for file in files:
                with contextlib.suppress(SourceError):
                    report = reports.report(file)
                    callers = dataclasses.replace(report.callers, premises=())
                    survey.reports[file] = Report(reads=Reads(dict.fromkeys(report.reads.files)), callers=callers)
        return survey

    def learn(self, survey: Survey) -> None:
        """Store the record of how a project's files call each other, for later checks of that project to use."""
        self._surveys[survey.root] = survey

    def tidy(self) -> None:
        """Run the garbage collector between checks, so that it need not interrupt a later one."""
        gc.collect(0)

    def _project(self, path: Path, settings: Settings, folder: Path | None, buffers: Buffers) -> Project | None:
        excluded, inputs = Patterns(settings.root, settings.exclude), stamps(inputs_of(settings))
        if excluded.cover(path):
            return None

        def is_reported(file: Path) -> bool:
            return file.is_relative_to(folder or settings.root) and not excluded.cover(file)

        if self._projects.get(settings.root, ())[:2] != (settings, inputs):
            baseline = Baseline.read(settings.baseline) if settings.baseline else None
            in_memory = dataclasses.replace(settings, cache=False)  # Unsaved text would push the command's entries out.
            project = Project(in_memory, enabled_codes(settings), baseline, is_reported, {})
            self._projects[settings.root] = settings, inputs, project
        project = self._projects[settings.root][2]
        project.reports.refresh(buffers)
        return project


def _settings(path: Path, folder: Path | None) -> Settings:
    """Return the settings that `devtypes check` would use for a file in the editor's `folder`."""
    settings = load_settings(path.parent, folder)
    tops = (folder,) if folder is not None and not (folder / "__init__.py").exists() else ()
    return dataclasses.replace(settings, search_path=settings.search_path + tops)
