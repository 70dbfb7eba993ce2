"""The system calls of Linux that Python's `os` module lacks."""

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Iterable
from functools import cache

NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
BIND, RECURSIVE, SLAVE, NO_EXEC = 0x1000, 0x4000, 0x80000, 0x8

_MOUNT_SETATTR = 442  # Calls that are newer than Linux 5.0 have one number on every processor.
_SET_NO_NEW_PRIVILEGES, _SET_SECCOMP, _SECCOMP_FILTER = 38, 22, 2
_CALL_NUMBERS = {
    "x86_64": {"socket": 41, "execve": 59, "execveat": 322, "unshare": 272},
    "aarch64": {"socket": 198, "execve": 221, "execveat": 281, "unshare": 97},
}


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: object) -> int:
    """Call a function of the C library, and raise `OSError` if it fails."""
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = getattr(_libc(), function)(*words)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return result


def syscall(number: int, *arguments: object) -> int:
    """Make a system call by its number, and raise `OSError` if it fails."""
    return _call("syscall", number, *arguments)


def unshare(flags: int) -> None:
    """Move this process into new namespaces."""
    _call("unshare", flags)


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    """Mount a file system, as `mount(2)` does."""
    _call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, os.fsencode(options))


def set_read_only(target: str, is_read_only: bool) -> None:
    """Make the mount at a path, and every mount below it, read-only or writable."""
    current_folder, recursive = -100, 0x8000
    attributes = struct.pack("=QQQQ", is_read_only, not is_read_only, 0, 0)
    syscall(_MOUNT_SETATTR, current_folder, os.fsencode(target), recursive, attributes, len(attributes))


def drop_capabilities() -> None:
    """Give up the rights of root that a process gets inside a new user namespace."""
    version = 0x20080522
    _call("capset", ctypes.create_string_buffer(struct.pack("=Ii", version, 0)), bytes(24))


def forgo_new_privileges() -> None:
    """Make set-user-ID programs powerless, which Landlock and seccomp ask of a process without root."""
    _call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)


def call_numbers(*names: str) -> list[int]:
    """Return the numbers of some system calls on this processor. Raise `OSError` if the processor is unknown."""
    if platform.machine() not in _CALL_NUMBERS:
        raise OSError(errno.ENOSYS, f"the system calls of {platform.machine()} are unknown")
    return [_CALL_NUMBERS[platform.machine()][name] for name in names]


def deny_calls(numbers: Iterable[int], socket_families: Iterable[int] = ()) -> None:
    """Make some system calls, and sockets of some families, fail in this thread and in all that it starts."""
    load, skip_unless_equal, answer = 0x20, 0x15, 0x06
    call_number, first_argument = 0, 16
    allow, deny = 0x7FFF0000, 0x50000 | errno.EPERM

    def step(operation: int, value: int, if_equal: int = 0, otherwise: int = 0) -> bytes:
        return struct.pack("=HBBI", operation, if_equal, otherwise, value)

    def deny_any_of(values: Iterable[int]) -> list[bytes]:
        return [part for value in values for part in (step(skip_unless_equal, value, 0, 1), step(answer, deny))]

    steps = [step(load, call_number), *deny_any_of(numbers)]
    steps += [step(skip_unless_equal, call_numbers("socket")[0], 1, 0), step(answer, allow)]
    steps += [step(load, first_argument), *deny_any_of(socket_families), step(answer, allow)]
    program = ctypes.create_string_buffer(b"".join(steps))
    forgo_new_privileges()
    _call("prctl", _SET_SECCOMP, _SECCOMP_FILTER, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0)
