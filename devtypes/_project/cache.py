"""A disposable disk cache of each file's static results. An entry that is damaged or unwritable is simply a miss."""

import contextlib
import dataclasses
import hashlib
import io
import os
import pickle
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from devtypes._core.locations import BUILT_IN_STUBS, PACKAGE
from devtypes._project.engine import Result, Setup
from devtypes._project.files import digest

_MARKERS = {".gitignore": b"*\n", "CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55\n"}
_RECORD_MODULES = (
    "devtypes._static.",
    "devtypes._diagnostics.finding",
    "devtypes._project.engine",
    "devtypes._source.edits",
)


def own_digest(stubs: Sequence[Path]) -> str:
    """Return a hash of devtypes' source and stubs, the user's `stubs`, and the version of Python."""
    whole = hashlib.sha256(sys.version.encode())
    for root, suffix in ((PACKAGE, ".py"), *((directory, ".pyi") for directory in (BUILT_IN_STUBS, *stubs))):
        for directory, inner, names in os.walk(root, followlinks=True):
            inner[:] = sorted(name for name in inner if name != "__pycache__")
            for file in sorted(os.path.join(directory, name) for name in names if name.endswith(suffix)):
                if os.path.isfile(file):
                    with open(file, "rb", buffering=0) as stream:
                        whole.update(os.fsencode(file[len(str(root)) :]) + b"\0" + stream.read())
        whole.update(b"\0")
    return whole.hexdigest()


def make_cache_folder(directory: Path) -> None:
    """Make the cache's folder, with the marks that keep it out of git and of backups."""
    # A directory that was there already may be the user's own, which a .gitignore of "*" would hide.
    with contextlib.suppress(FileExistsError):
        directory.mkdir(parents=True)
        for name, content in _MARKERS.items():
            (directory / name).write_bytes(content)


class ReportCache:
    """A folder of files' static results.

    Each entry is a file that is replaced atomically, so commands that run at the same time need no lock. It holds a
    seal and a result. The seal is a hash of the result's bytes, devtypes itself and the setup. The caller decides
    whether the checked files still are as the result saw them.
    """

    def __init__(self, directory: Path, setup: Setup) -> None:
        self._directory = directory
        self._context = ascii((own_digest(setup.stubs), setup)).encode()
        self._prepared = False

    def load(self, path: Path) -> Result | None:
        """Return the stored result for a file, or None if there is no sound one."""
        try:
            seal, _, body = self._entry(path).read_bytes().partition(b"\n")
            result = _RecordReader(io.BytesIO(body)).load() if seal == self._seal(path, body) else None
        except (OSError, pickle.UnpicklingError):
            return None
        return result if isinstance(result, Result) else None

    def store(self, path: Path, result: Result) -> None:
        """Store a file's result, if the folder can be written."""
        body = pickle.dumps(result)
        with contextlib.suppress(OSError):
            if not self._prepared:
                self._prepared = True
                make_cache_folder(self._directory)
            # An entry needs none of `write_atomically`'s care, and must not be written through a link.
            draft = f"{self._entry(path)}.{os.urandom(4).hex()}"
            with open(draft, "xb", buffering=0) as file:
                file.write(self._seal(path, body) + b"\n" + body)
            os.replace(draft, self._entry(path))

    def _entry(self, path: Path) -> Path:
        return self._directory / digest(os.fsencode(path))

    def _seal(self, path: Path, body: bytes) -> bytes:
        return digest(b"\0".join((self._context, os.fsencode(path), body))).encode()


class _RecordReader(pickle.Unpickler):
    """An unpickler that builds only our own records, since a cache can come with an untrusted repository."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(_RECORD_MODULES) and name.isidentifier():
            found = super().find_class(module, name)
            is_ours = isinstance(found, type) and found.__module__ == module
            if is_ours and (dataclasses.is_dataclass(found) or issubclass(found, tuple)):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no record")
