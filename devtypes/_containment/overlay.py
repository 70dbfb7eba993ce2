"""Contains a process on Linux by mounting a copy-on-write layer over each folder, in a namespace of its own.

The kernel then redirects the writes of C code and of child processes too. It needs no root, only user namespaces.
"""

import errno
import os
import re
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from devtypes._containment import linux

_NOT_FILES = ("/proc", "/sys", "/dev")
"""Folders that stay as they are, because what is in them is not stored."""
_NOT_COVERED = ("/run", "/snap")
"""Folders that become read-only. A socket cannot be reached through a layer, and /run holds those of services."""
_SHARED_MEMORY = "/dev/shm"
_MOST_LAYERS = 500


def enter(layers: Path, passed: Sequence[str]) -> bool:
    """Redirect this process's writes to overlay mounts for good, and return whether the temporary folder is writable.

    The layers are made in the folder `layers`. Writes in the folders `passed` really happen. The process must have one
    thread. After an `OSError` it is half contained, and must exit.
    """
    current = os.getcwd()
    home, temporary = os.path.realpath(os.path.expanduser("~")), os.path.realpath(tempfile.gettempdir())
    is_privileged = _enter_namespace()
    # Every folder is opened first, since the mounts will hide them.
    kept = {folder: os.open(folder, os.O_PATH) for folder in map(os.path.realpath, passed)}
    prepared = {}
    for folder in _folders_to_cover([current, temporary, home]):
        with suppress(OSError):
            prepared[folder] = _prepare_layer(folder, layers, [current, temporary, home])
    covered = []
    for folder, descriptors in prepared.items():
        with suppress(OSError):  # Some file systems cannot be under a layer. They become read-only.
            _mount_layer(folder, descriptors)
            covered.append(folder)
    for folder, descriptor in kept.items():
        linux.mount(f"/proc/self/fd/{descriptor}", folder, flags=linux.BIND)
    for descriptor in (*kept.values(), *(number for numbers in prepared.values() for number in numbers)):
        os.close(descriptor)
    _make_read_only_but([*covered, *kept])
    os.chdir(current)
    if not is_privileged:
        linux.drop_capabilities()
    if not _is_under(current, covered) or not (is_privileged or _belongs_to_user(current)):
        raise OSError(errno.ENOTSUP, "the current folder cannot be covered")
    return _is_under(temporary, covered)


def layers_in(layers: Path) -> Iterator[tuple[str, str]]:
    """Yield, for each layer that was made, the folder of what was written and the folder that it covered."""
    for layer in layers.iterdir():
        with suppress(OSError):
            yield str(layer / "written"), os.readlink(layer / "covers")


def _enter_namespace() -> bool:
    """Give this process mounts of its own, and return whether it had the right to without a user namespace."""
    user, group = os.geteuid(), os.getegid()
    try:
        linux.unshare(linux.NEW_MOUNTS)
        is_privileged = True
    except PermissionError:
        linux.unshare(linux.NEW_MOUNTS | linux.NEW_USERS)
        is_privileged = False
        for name, text in ("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1"):
            Path("/proc/self", name).write_text(text)
    # Our mounts must not reach the rest of the machine, but a share that it mounts on demand must reach us.
    linux.mount("", "/", flags=linux.RECURSIVE | linux.SLAVE)
    return is_privileged


def _folders_to_cover(important: Sequence[str]) -> list[str]:
    """Return the largest folders with no mount inside. The kernel refuses a layer over one that has any."""
    mounts = _mounts()
    with_mounts = {str(parent) for point in mounts for parent in Path(point).parents} | {"/"}
    # Only a path that is in use is followed into a mount, since touching a lost network share would hang.
    remote = {point for point, kind in mounts.items() if kind.startswith(("autofs", "fuse."))}
    remote = {point for point in remote if not any(_is_under(path, [point]) for path in important)}
    found, waiting = [_SHARED_MEMORY], ["/"]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                if entry.path not in {*_NOT_FILES, *_NOT_COVERED, *remote} and entry.is_dir(follow_symlinks=False):
                    (waiting if entry.path in with_mounts else found).append(entry.path)
    found.sort(key=lambda folder: not any(_is_under(path, [folder]) for path in (*important, _SHARED_MEMORY)))
    return found[:_MOST_LAYERS]


def _mounts() -> dict[str, str]:
    """Return the kind of file system at each mount point."""
    rows = [line.split(b" ") for line in Path("/proc/self/mounts").read_bytes().splitlines()]
    escape = re.compile(rb"\\([0-7]{3})")
    return {os.fsdecode(escape.sub(lambda match: bytes([int(match[1], 8)]), row[1])): row[2].decode() for row in rows}


def _prepare_layer(folder: str, layers: Path, important: Sequence[str]) -> list[int]:
    """Make the folders of one layer, and return descriptors of the covered one, the written one and the kernel's."""
    if os.statvfs(folder).f_flag & os.ST_RDONLY:
        raise OSError(errno.EROFS, "it needs no layer")
    layer = Path(tempfile.mkdtemp(dir=layers))
    (layer / "covers").symlink_to(folder)
    (layer / "work").mkdir()
    # The kernel cannot copy another user's folder, such as /home, into the layer when a file below it is written.
    ancestors = {parent for path in important for parent in (Path(path), *Path(path).parents)}
    for ancestor in sorted({Path(folder), *(path for path in ancestors if path.is_relative_to(folder))}):
        with suppress(FileNotFoundError):
            status, copy = ancestor.stat(), layer / "written" / ancestor.relative_to(folder)
            copy.mkdir()
            copy.chmod(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
            with suppress(OSError):  # Only root can keep the owner, which git checks.
                os.chown(copy, status.st_uid, status.st_gid)
    return [os.open(path, os.O_PATH) for path in (folder, layer / "written", layer / "work")]


def _mount_layer(folder: str, descriptors: Sequence[int]) -> None:
    # Descriptors also keep commas and colons in a path out of the options.
    lower, upper, work = (f"/proc/self/fd/{descriptor}" for descriptor in descriptors)
    # Without "volatile", the kernel would flush the whole disk when the last process exits.
    options = f"lowerdir={lower},upperdir={upper},workdir={work},userxattr,volatile"
    linux.mount("overlay", folder, "overlay", options=options)


def _make_read_only_but(writable: Sequence[str]) -> None:
    """Make all mounts read-only but some. Devices, pipes and sockets can be written to on a read-only mount."""
    linux.set_read_only("/", True)
    for folder in writable:
        linux.set_read_only(folder, False)
    with suppress(OSError):  # Libraries name their threads there. A container may have locked a part of it.
        linux.set_read_only("/proc", False)


def _belongs_to_user(folder: str) -> bool:
    """Return whether a folder has our user and group. Without root, the kernel cannot copy files that have others."""
    with os.scandir(folder) as entries:
        statuses = [entry.stat(follow_symlinks=False) for _, entry in zip(range(100), entries, strict=False)]
    return all((status.st_uid, status.st_gid) == (os.geteuid(), os.getegid()) for status in statuses)


def _is_under(path: str, folders: Sequence[str]) -> bool:
    return any(Path(path).is_relative_to(folder) for folder in folders)
