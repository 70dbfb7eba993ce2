"""Finds the folders in which a Python environment keeps its packages.

Its interpreter is never started, since that runs its .pth files.
"""

import contextlib
import os
import re
from pathlib import Path

from devtypes._core.errors import DevtypesError

_LAYOUTS = (
    "lib/{}/site-packages",
    "lib64/{}/site-packages",
    "Lib/site-packages",
    "local/lib/{}/dist-packages",
    "lib/python3/dist-packages",
)


def package_folders(python: Path) -> list[Path]:
    """Return the folders in which imports are found, given an environment's directory or its interpreter."""
    if not os.path.exists(python):
        raise DevtypesError(f"the Python environment {python} does not exist")
    prefixes = [python] if os.path.isdir(python) else [python.parent, python.parent.parent]
    version = re.match(r"python3\.\d+", Path(os.path.realpath(python)).name)
    patterns = [layout.format(f"{version[0]}*" if version else "python3*") for layout in _LAYOUTS]
    for prefix in prefixes:
        sites = [
            site for root in (prefix, *_base(prefix)) for pattern in patterns for site in sorted(root.glob(pattern))
        ]
        if sites:
            return [folder for site in sites for folder in (site, *_linked(site))]
    raise DevtypesError(f"{python} is no Python environment: it has no site-packages")


def _base(prefix: Path) -> list[Path]:
    """Return the prefixes of the base installation if a virtual environment sees its packages, and otherwise none."""
    settings = dict(re.findall(r"([\w-]+) *= *(.*)", "\n".join(_lines(prefix / "pyvenv.cfg"))))
    if settings.get("include-system-site-packages", "").lower() != "true" or "home" not in settings:
        return []
    return [Path(settings["home"]), Path(settings["home"]).parent]


def _linked(site: Path) -> list[Path]:
    """Return the folders that the .pth files in `site` add, as editable installs do.

    Their lines of code are no folders.
    """
    named = (site / line for file in sorted(site.glob("*.pth")) for line in _lines(file) if line)
    return [Path(os.path.abspath(path)) for path in named if os.path.isdir(path)]


def _lines(file: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return [line.strip() for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines()]
    return []
