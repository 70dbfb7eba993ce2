"""Turn paths and settings into a request for the probe, for `devtypes probe` and for the audit."""

import dataclasses
from pathlib import Path

from devtypes._core.settings import Settings
from devtypes._core.sources import is_notebook
from devtypes._project.discovery import Discovery, discover
from devtypes._project.layout import TEST_CODE, is_project, is_test_file
from devtypes._project.pool import cores
from devtypes._scenarios.probing import inputs
from devtypes._scenarios.probing.requests import Limits, Request

_MOST_JOBS = 8
"""The most processes by default. Each may use as much memory as the limit allows."""


def jobs_of(settings: Settings) -> int:
    """Return how many processes may run the project's code at once."""
    return min(cores(), _MOST_JOBS) if settings.jobs is None else settings.jobs


def files_to_probe(paths: list[Path], settings: Settings) -> Discovery:
    """Find the Python files under the paths. A file of tests is left out unless it is named."""
    found = discover(paths, settings)
    for file in found.files:
        named = next((path for path in paths if file.is_relative_to(path)), settings.root)
        if is_notebook(file):
            found.skipped[file] = "notebooks are not probed"
        elif file not in paths and is_test_file(file, named):
            found.left_out[file] = TEST_CODE
    found.files = [file for file in found.files if file not in found.skipped and file not in found.left_out]
    return found


def request_for(files: list[Path], paths: list[Path], settings: Settings) -> Request:
    """Return the request to probe these files, which were found under `paths`."""
    jobs = jobs_of(settings)
    folders = [path for path in paths if path.is_dir() and not (path / "__init__.py").exists()]
    roots = [*settings.search_path, settings.root, settings.root / "src", Path.cwd(), *folders]
    if is_project(settings.root):
        nearby = [settings.root]
    else:
        nearby = sorted({neighbour for file in files for neighbour in file.parent.glob("*.py")})
    # Asking git which ignored files it tracks would start a child.
    callers = discover(nearby, settings if jobs else dataclasses.replace(settings, gitignore=False)).files
    return Request(
        files,
        Limits(settings.timeout, settings.memory_limit),
        jobs,
        roots=[root for root in dict.fromkeys(roots) if root.is_dir()],
        callers=[file for file in callers if not is_notebook(file)],
        inputs=[inputs.parse(text) for text in settings.inputs],
        only=settings.only_classes,
        stubs=settings.stubs,
        packages=settings.packages,
        disabled_guesses=settings.disabled_guesses,
        allow_writes=settings.allow_writes,
        accelerator=settings.accelerator or "cuda",
        scenarios=settings.scenarios,
        project=settings.root,
        supplier=settings.probe_arguments,
    )
