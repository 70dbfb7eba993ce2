"""Run the static checks on a set of files, and run them again with other contents to try fixes."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from devtypes._core.settings import Settings
from devtypes._diagnostics.baseline import Baseline
from devtypes._diagnostics.outcome import Outcome, enabled_codes
from devtypes._project.project import Project


class StaticCheck:
    """The static checks of some files. `buffers` holds content that stands in for what is on disk."""

    def __init__(
        self, settings: Settings, files: Sequence[Path], baseline: Baseline | None, buffers: Mapping[Path, bytes]
    ) -> None:
        self._files, self._jobs, self._buffers = files, settings.jobs, dict(buffers)
        self.project = Project(settings, enabled_codes(settings), baseline, set(files).__contains__, {})

    def examine(self, contents: Mapping[Path, bytes], advance: Callable[[], object] = lambda: None) -> list[Outcome]:
        """Return each file's findings as they would be with these contents. `advance` is called after each file."""
        self.project.reports.refresh({**self._buffers, **contents})
        self.project.reports.prepare(self._files, self._jobs, advance)
        self.project.weigh_callers(self._files)
        return [self.project.examine(file) for file in self._files]


def with_named_folders(settings: Settings, paths: Sequence[Path]) -> Settings:
    """Return the settings with the named directories on the search path, as scripts deep in one import from its top."""
    tops = [path for path in paths if os.path.isdir(path) and not os.path.exists(path / "__init__.py")]
    return dataclasses.replace(settings, search_path=(*settings.search_path, *tops))


def recheck_for_run(
    settings: Settings, files: Sequence[Path]
) -> Callable[[Mapping[Path, bytes]], list[Outcome]] | None:
    """Return the check that tries a run's fixes, if any are asked for. It starts no process and writes no cache."""
    if not (settings.fix or settings.diff):
        return None
    return StaticCheck(dataclasses.replace(settings, cache=False, jobs=0), files, None, {}).examine
