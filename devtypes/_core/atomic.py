"""Replace a file so that a reader, or a crash, sees all of the old content or all of the new."""

import contextlib
import errno
import os
import stat
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file's content in one step. Links are followed, and the file keeps its mode and owner."""
    target = Path(os.path.realpath(path))
    try:
        old = target.stat()
    except FileNotFoundError:
        old = None
    # A rename needs only the directory's permission, and would replace even a device.
    if old is not None and not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    if old is not None and not (old.st_mode & 0o222 and os.access(target, os.W_OK)):
        raise PermissionError(errno.EACCES, "it is read-only")
    temporary = target.with_name(f".devtypes-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if old is not None:
                _copy_permissions(old, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    if hasattr(os, "chown"):
        with contextlib.suppress(PermissionError):  # Only root may give a file away.
            os.chown(path, old.st_uid, old.st_gid)
    os.chmod(path, stat.S_IMODE(old.st_mode))
