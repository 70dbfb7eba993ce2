"""Has the operating system refuse the writes that were not redirected: Landlock on Linux, the sandbox on macOS."""

import ctypes
import errno
import json
import os
import stat
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress

from devtypes._containment import linux

_CREATE_RULES, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _MOVE_BETWEEN_FOLDERS, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_MAKE_AND_REMOVE = sum(1 << bit for bit in range(4, 13))


def enter(writable: Sequence[str]) -> None:
    """Refuse, for good, every write of this thread and of what it starts, but to devices and in some folders.

    Raise `OSError` if this system cannot.
    """
    writable = [*map(os.path.realpath, writable), "/dev"]
    if sys.platform == "linux":
        _enter_landlock([*writable, "/proc"])
    elif sys.platform == "darwin":
        _enter_sandbox(writable)
    else:
        raise OSError(errno.ENOSYS, "this system cannot restrict a process's writes")


def _enter_landlock(writable: Sequence[str]) -> None:
    version = linux.syscall(_CREATE_RULES, None, 0, 1)
    if version < 2:
        raise OSError(errno.ENOSYS, "before Linux 5.19, Landlock forbids every move between folders")
    file_rights = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    rights = file_rights | _MAKE_AND_REMOVE | _MOVE_BETWEEN_FOLDERS
    rules = linux.syscall(_CREATE_RULES, struct.pack("=Q", rights), 8, 0)

    def allow(descriptor: int, allowed: int) -> None:
        linux.syscall(_ADD_RULE, rules, 1, struct.pack("=Qi", allowed, descriptor), 0)

    for folder in writable:
        allow(descriptor := os.open(folder, os.O_PATH), rights)
        os.close(descriptor)
    for descriptor in (1, 2):  # A program may open /dev/stdout, which leads to the user's log.
        with suppress(OSError):
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                allow(descriptor, file_rights)
    linux.forgo_new_privileges()
    linux.syscall(_RESTRICT_SELF, rules, 0)
    os.close(rules)


def _enter_sandbox(writable: Sequence[str]) -> None:
    folders = " ".join(f"(subpath {json.dumps(folder, ensure_ascii=False)})" for folder in writable)
    profile = f"(version 1) (allow default) (deny file-write*) (allow file-write* {folders})"
    message = ctypes.c_char_p()
    if ctypes.CDLL(None).sandbox_init(os.fsencode(profile), ctypes.c_uint64(0), ctypes.byref(message)):
        raise OSError(errno.EPERM, os.fsdecode(message.value or b"the sandbox was refused"))
