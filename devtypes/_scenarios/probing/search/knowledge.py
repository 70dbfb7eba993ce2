"""Holds what the probe knows of the whole project, which every search for arguments shares."""

import tempfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from devtypes._diagnostics.identity import CauseKey
from devtypes._scenarios.probing.examples.call_sites import CallSites
from devtypes._scenarios.probing.examples.store import Examples
from devtypes._scenarios.probing.examples.supplied import Supplier
from devtypes._scenarios.probing.reading.callees import Callee
from devtypes._scenarios.probing.reading.classes import Classes
from devtypes._scenarios.probing.reading.reach import Body, Reach


@dataclass
class Knowledge:
    """The project's files and classes, and the calls that are known to work."""

    files: Collection[str]
    call_sites: CallSites
    classes: Classes
    examples: Examples
    supplier: Supplier | None = None
    root: Path | None = None
    is_library: bool = False
    """Whether the project is made to be installed, so that any caller may pass GPU tensors to its public functions."""
    project_sets_default: bool = False
    """Whether one of the probed files makes a GPU the default device."""
    default_devices: Collection[int] = ()
    """The variants of the scenario `default-device` that the project speaks of."""
    used_by_layers: set[Body] = field(default_factory=set)
    """The functions that the `forward` of some module leads to."""
    uncallable: set[tuple[object, str]] = field(default_factory=set)
    """The class or module, and the name, of each function for which a search has found no arguments."""
    reported: set[CauseKey] = field(default_factory=set)
    """The causes for which an earlier batch has given a finding that is not in doubt."""
    lacks_packages: bool = False
    """Whether some file was imported without a package that it names, which no other program could do."""
    _folder: tempfile.TemporaryDirectory[str] | None = None
    _reaches: dict[tuple[object, str], Reach] = field(default_factory=dict)

    def folder(self) -> str:
        """Return a temporary folder for the files that made-up calls save. It is made only if one asks for it."""
        if self._folder is None:
            self._folder = tempfile.TemporaryDirectory(prefix="devtypes-probe-", ignore_cleanup_errors=True)
        return self._folder.name

    def remove_folder(self) -> None:
        """Remove the temporary folder, so that the next probed function finds none of its files."""
        folder, self._folder = self._folder, None
        if folder is not None:
            with suppress(OSError):
                folder.cleanup()

    def reach(self, callee: Callee, attribute: str = "") -> Reach:
        """Return the functions that calling `callee` may run, or calling `attribute` of the same class or file."""
        key = callee.home, attribute or callee.attribute
        if key not in self._reaches:
            self._reaches[key] = Reach(*key, self.files)
        return self._reaches[key]
