"""Put edited files into a scratch folder, where the code that runs in it finds them in place of the user's.

Usage, inside a scratch folder: python -m devtypes._audit.fixing.staging FILE
"""

import os
import pickle
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from devtypes._audit.children import Child
from devtypes._containment.scratch import Scratch
from devtypes._core.errors import DevtypesError
from devtypes._core.locations import SCRATCH_VARIABLE


def stage(contents: Mapping[Path, bytes], scratch: Scratch, work: Path) -> None:
    """Make these the contents of the files for all that starts in `scratch` from now on."""
    folder = Path(tempfile.mkdtemp(prefix="staging-", dir=work))
    (folder / "contents").write_bytes(pickle.dumps(dict(contents)))
    child = Child([sys.executable, "-P", "-m", __name__, str(folder / "contents")], folder, Path.cwd(), scratch=scratch)
    try:
        status = child.wait(lambda: None)
    finally:
        child.stop()
    if status:
        raise DevtypesError(f"cannot try it in a scratch folder: {child.last_words()}")


def main(file: str) -> None:
    """Write the files, after making sure that this process's writes do not reach the real ones."""
    # Where Python has to redirect the writes, a Python that started without the boot file would write for real.
    if SCRATCH_VARIABLE not in os.environ or "sitecustomize" not in sys.modules:
        sys.exit("the process is not contained")
    for path, content in pickle.loads(Path(file).read_bytes()).items():
        modified = path.stat().st_mtime
        path.write_bytes(content)
        os.utime(path, (modified + 2, max(modified + 2, path.stat().st_mtime)))  # Bytecode knows its source's second.


if __name__ == "__main__":
    main(sys.argv[1])
