"""The server's checks. They run in a worker, so that not even a crash of Python there ends the server."""

import dataclasses
import gc
from collections.abc import Mapping
from pathlib import Path

from devtypes._core.settings import Settings, load_settings
from devtypes._core.sources import Source, SourceError
from devtypes._diagnostics.baseline import Baseline
from devtypes._diagnostics.outcome import Outcome, enabled_codes
from devtypes._project.patterns import Patterns
from devtypes._project.project import Project
from devtypes._project.stamps import Stamps, inputs_of, stamps
from devtypes._static.sightings import Sighting

Buffers = Mapping[Path, bytes | Source]


class Resident:
    """Keeps a Project for each root, with its trees and reports. Each call is given all the open buffers."""

    def __init__(self) -> None:
        self._projects: dict[Path, tuple[Settings, Stamps, Project]] = {}

    def check(self, path: Path, folder: Path | None, buffers: Buffers) -> Outcome:
        project = self._project(path, folder, buffers)
        return Outcome(path) if project is None else project.check(path)

    def sightings(self, path: Path, folder: Path | None, buffers: Buffers) -> tuple[Source, list[Sighting]]:
        project = self._project(path, folder, buffers)
        if project is None:
            raise SourceError('it matches "exclude"')
        return project.reports.source(path), project.reports.sightings(path)

    def tidy(self) -> None:
        """Free the last check's garbage while nobody waits, so that the collector need not interrupt a later one."""
        gc.collect(0)

    def _project(self, path: Path, folder: Path | None, buffers: Buffers) -> Project | None:
        """The settings are those of `devtypes check` in the editor's `folder`."""
        settings = load_settings(path.parent)
        tops = (folder,) if folder is not None and not (folder / "__init__.py").exists() else ()
        settings = dataclasses.replace(settings, search_path=settings.search_path + tops, cache=False)
        excluded, inputs = Patterns(settings.root, settings.exclude), stamps(inputs_of(settings))
        if excluded.cover(path):
            return None

        def is_reported(file: Path) -> bool:
            return file.is_relative_to(folder or settings.root) and not excluded.cover(file)

        if self._projects.get(settings.root, ())[:2] != (settings, inputs):
            baseline = Baseline.read(settings.baseline) if settings.baseline else None
            project = Project(settings, enabled_codes(settings), baseline, is_reported, {})
            self._projects[settings.root] = settings, inputs, project
        project = self._projects[settings.root][2]
        project.reports.refresh(buffers)
        return project
