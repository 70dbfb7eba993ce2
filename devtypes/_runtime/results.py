"""Defines `Run`, the object that `with simulate(keep_going=True) as run` binds."""

import linecache
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.ignores import Ignores
from devtypes._diagnostics.journal import Journal


class Run:
    """Gives access to the findings of a `simulate()` block, during it and after it."""

    def __init__(self) -> None:
        self._journal: Journal | None = None
        self._findings: list[Finding] = []

    @property
    def findings(self) -> list[Finding]:
        """Return one finding for each cause that any thread or process has met so far, except those that a comment
        ignores.
        """
        if self._journal is not None:
            found = self._journal.read().findings
            ignores = {finding.file: Ignores("".join(linecache.getlines(finding.file))) for finding in found}
            self._findings = [finding for finding in found if not ignores[finding.file].covering(finding)]
        return self._findings

    @contextmanager
    def _open(self) -> Iterator[Journal]:
        journal = self._journal = Journal(Path(tempfile.mkdtemp(prefix="devtypes-")))
        process = os.getpid()
        try:
            yield journal
        finally:
            self._findings, self._journal = self.findings, None
            if os.getpid() == process:  # A forked child may leave the block too.
                shutil.rmtree(journal.folder, ignore_errors=True)
