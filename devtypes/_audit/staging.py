"""Run a command in a scratch folder in which some files are edited. The user's own files stay as they are.

Usage, inside a scratch folder: python -m devtypes._audit.staging CONTENTS COMMAND...
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from devtypes._core.locations import SCRATCH_VARIABLE

if TYPE_CHECKING:
    from devtypes._containment.scratch import Scratch


class Stage:
    """A scratch folder in which commands see edited `contents` for some files. `work` is a folder outside it."""

    def __init__(self, scratch: "Scratch", contents: Mapping[Path, bytes], work: Path) -> None:
        self._scratch, self.contents = scratch, dict(contents)
        self._file = Path(tempfile.mkdtemp(prefix="stage-", dir=work), "contents")
        self._file.write_bytes(pickle.dumps(self.contents))

    def start(self, command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
        """Start a command that sees the edited files, and return its process.

        Its own parent writes the files, as two contained processes need not share their writes.
        """
        return self._scratch.start([sys.executable, "-P", "-m", __name__, str(self._file), *command], **options)


def main(file: str, *command: str) -> int:
    """Write the edited contents that `file` holds into the scratch folder, run the command, and return its status.

    It first makes sure that the writes do not reach the real files.
    """
    # Where Python has to redirect the writes, a Python that started without the boot file would write for real.
    if SCRATCH_VARIABLE not in os.environ or "sitecustomize" not in sys.modules:
        sys.exit("devtypes: error: the process is not contained")
    for path, content in pickle.loads(Path(file).read_bytes()).items():
        modified = path.stat().st_mtime
        path.write_bytes(content)
        os.utime(path, (modified + 2, max(modified + 2, path.stat().st_mtime)))  # Bytecode knows its source's second.
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
