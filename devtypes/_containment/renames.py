"""Makes the renames work that containment would otherwise break.

An overlay cannot rename a folder that was there before it, or move a file to another overlay. The kernel then answers
as it does for two disks, and expects a copy. `mv` and `shutil.move` make one. `os.rename` is taught to here.
"""

import errno
import os
import shutil
from collections.abc import Callable
from typing import Any

from devtypes._containment.stand_ins import StandIns
from devtypes._containment.union import failure

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


def install(stand_ins: StandIns) -> None:
    """Make `os.rename` and `os.replace` copy and delete where an overlay mount cannot rename."""
    for name in ("rename", "replace"):
        stand_ins.around(os, name, _rename)


def _rename(original: Callable[..., None], /, src: Any, dst: Any, **options: Any) -> None:
    try:
        original(src, dst, **options)
    except OSError as error:
        if error.errno != errno.EXDEV or any(value is not None for value in options.values()):
            raise
        _copy_and_remove(src, dst)


def _copy_and_remove(source: Any, target: Any) -> None:
    if os.path.isdir(source) and not os.path.islink(source):
        if os.path.lexists(target):
            os.rmdir(target)  # This fails where a rename must: on a file, or a folder that is not empty.
        shutil.copytree(source, target, symlinks=True)
        shutil.rmtree(source)
        return
    if not os.path.lexists(source):
        raise failure(errno.ENOENT)
    if os.path.lexists(target):
        os.unlink(target)
    shutil.copy2(source, target, follow_symlinks=False)
    os.unlink(source)
