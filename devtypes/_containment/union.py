"""A view of the disk in which every change goes to a scratch folder, and is then seen in place of the original.

The copy of `/a/b` is `SCRATCH/written/a/b`. An empty file at `SCRATCH/deleted/a/b` hides the original and all below it.
All state is on the disk, so processes that use one scratch folder see one another's changes.
"""

import errno
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import NamedTuple

_MOST_LINKS = 40
_NOT_FILES = ("/proc", "/sys", "/dev")
_SHARED_MEMORY = "/dev/shm"
_USED = "access chmod getcwd listdir lstat mkdir readlink replace rmdir stat symlink unlink utime".split()  # noqa: SIM905


class Entry(NamedTuple):
    """A file or folder as contained code sees it: its path, where it is really stored, and its mode."""

    path: str
    """The absolute path as the program knows it, with no links in it."""
    stored: str
    """Where it is on the disk, or would be if it were made."""
    mode: int
    """Its type and permissions, or 0 if there is nothing."""
    original_mode: int
    """The same for the user's own file at this path, or 0 if there is none or it is hidden."""
    is_passed: bool = False
    """Whether it is in a folder whose writes really happen."""

    @property
    def is_original(self) -> bool:
        """Whether it is the user's own file, which must not be written to."""
        return self.stored == self.path and not self.is_passed


def failure(number: int) -> OSError:
    """Return the error that the system raises for an error number."""
    return OSError(number, os.strerror(number))


class Union:
    """The user's files with one scratch folder's changes laid over them."""

    def __init__(self, scratch: str, passed: Sequence[str]) -> None:
        self.written, self._deleted = os.path.join(scratch, "written"), os.path.join(scratch, "deleted")
        self._scratch = scratch
        self._passed = (scratch, *passed)
        self._has_changes = False
        # These are about to be replaced with functions that call this class.
        self._os = SimpleNamespace(**{name: getattr(os, name) for name in _USED}, open=open)

    def has_changes(self) -> bool:
        """Return whether any process has changed anything yet."""
        self._has_changes = self._has_changes or self._os.access(self.written, os.F_OK)
        return self._has_changes

    def current_folder(self) -> str:
        """Return the current folder as the program knows it."""
        return self.original_of(self._os.getcwd())

    def original_of(self, path: str) -> str:
        """Return the path that a copy stands for. Any other path is returned as it is."""
        if not _is_under(path, (self.written,)):
            return path
        rest = path[len(self.written) + 1 :]
        if os.name != "nt":
            return os.sep + rest
        drive, _, rest = rest.partition(os.sep)
        return drive.replace("+", os.sep).replace("=", ":") + os.sep + rest

    def is_passed(self, path: str) -> bool:
        """Return whether writes to an absolute path really happen."""
        if os.name == "nt":
            return path.startswith("\\\\.\\") or _is_under(path, self._passed)
        return _is_under(path, self._passed) or (_is_under(path, _NOT_FILES) and not _is_under(path, (_SHARED_MEMORY,)))

    def find(self, path: str, follow: bool = True) -> Entry:
        """Look a path up as the system would. `follow` says whether a link at its end is followed."""
        if not path:
            raise failure(errno.ENOENT)
        trail, names = self._start(os.path.join(self.current_folder(), path))
        links = 0
        while names:
            name, folder = names.pop(), trail[-1]
            if not stat.S_ISDIR(folder.mode) and (name or folder.mode):
                raise failure(errno.ENOTDIR if folder.mode else errno.ENOENT)
            if name == os.pardir:
                trail = trail[:-1] or trail
            elif name not in ("", os.curdir):
                entry = self._child(folder, name)
                # A link in a temporary folder may lead to the user's files, so those are walked like any other.
                if (
                    entry.is_passed
                    and not _is_under(entry.path, self._passed)
                    and (entry.path != "/dev" or names[-1:] != ["shm"])
                ):
                    return self._passed_entry(os.path.join(entry.path, *reversed(names)))
                if stat.S_ISLNK(entry.mode) and (follow or names):
                    if (links := links + 1) > _MOST_LINKS:
                        raise failure(errno.ELOOP)
                    target = _without_prefix(self._os.readlink(entry.stored))
                    trail, more = self._start(os.path.join(folder.path, target))
                    names += more
                else:
                    trail.append(entry)
        return trail[-1]

    def is_as_it_was(self, path: str, entry: Entry) -> bool:
        """Return whether opening `path` without any redirection would reach the same file as `entry`."""
        with suppress(OSError):
            return os.path.samestat(self._os.stat(path), self._os.stat(entry.stored))
        return False

    def names_in(self, folder: Entry) -> list[str]:
        """Return the names in a folder."""
        names: list[str] = self._os.listdir(folder.stored)
        if not folder.is_passed and not folder.is_original and stat.S_ISDIR(folder.original_mode):
            copied, hidden = set(names), set(self._hidden_in(folder.path))
            names += [name for name in self._os.listdir(folder.path) if name not in copied and name not in hidden]
        return names

    def for_creating(self, entry: Entry) -> str:
        """Return the real path at which to create a new file or folder, with the folders above it in place."""
        if entry.is_passed:
            return entry.stored
        if entry.mode:
            raise failure(errno.EEXIST)
        return self._prepare(entry.path)

    def for_changing(self, entry: Entry, keeps_content: bool = True) -> str:
        """Return the real path at which a file may be changed, after copying it to scratch if it is the user's."""
        if not entry.is_original:
            return entry.stored
        copy = self._prepare(entry.path)
        if stat.S_ISDIR(entry.mode):
            self._make_folders(copy)
        elif stat.S_ISLNK(entry.mode):
            self._os.symlink(self._os.readlink(entry.path), copy)
        elif stat.S_ISREG(entry.mode):
            self._copy_file(entry, copy, keeps_content)
        else:
            raise failure(errno.EPERM)
        return copy

    def remove(self, entry: Entry, is_folder: bool) -> None:
        """Remove a file, or an empty folder."""
        if not entry.mode and not entry.is_passed:
            raise failure(errno.ENOENT)
        if not entry.is_passed and is_folder != stat.S_ISDIR(entry.mode):
            raise failure(errno.ENOTDIR if is_folder else errno.EISDIR)
        if not entry.is_passed and is_folder and self.names_in(entry):
            raise failure(errno.ENOTEMPTY)
        if not entry.is_original:
            (self._os.rmdir if is_folder else self._os.unlink)(entry.stored)
        self._hide(entry)

    def rename(self, source: Entry, target: Entry) -> None:
        """Move a file or a folder, in place of whatever is at the target."""
        if not source.mode:
            raise failure(errno.ENOENT)
        if source.path == target.path:
            return
        if _is_under(target.path, (source.path,)):
            raise failure(errno.EINVAL)
        if _is_under(source.path, (target.path,)):
            raise failure(errno.ENOTEMPTY)
        if target.mode and stat.S_ISDIR(target.mode) != stat.S_ISDIR(source.mode):
            raise failure(errno.EISDIR if stat.S_ISDIR(target.mode) else errno.ENOTDIR)
        if stat.S_ISDIR(target.mode) and self.names_in(target):
            raise failure(errno.ENOTEMPTY)
        self._os.replace(self._copy_tree(source), target.stored if target.is_passed else self._prepare(target.path))
        self._hide(source)
        self._hide(target)

    def roots(self) -> list[tuple[str, str]]:
        """Return the copy of the root of each drive, with that root."""
        if not self.has_changes():
            return []
        drives = self._os.listdir(self.written) if os.name == "nt" else [""]
        return [(copy := os.path.join(self.written, drive), self.original_of(copy)) for drive in drives]

    def hidden_paths(self) -> Iterator[tuple[str, bool]]:
        """Yield the path of each original that was removed, and whether something else has taken its place."""
        for folder, _, names in os.walk(self._deleted):
            for name in names:
                copy = os.path.join(self.written + folder.removeprefix(self._deleted), name)
                yield self.original_of(copy), bool(self._mode(copy))

    def _start(self, path: str) -> tuple[list[Entry], list[str]]:
        """Split an absolute path into its root, and the names that follow it with the last one first."""
        path = self.original_of(_without_prefix(os.path.abspath(path)) if os.name == "nt" else path)
        drive, rest = os.path.splitdrive(path)
        root = drive + os.sep
        if self.is_passed(root):
            return [self._passed_entry(path)], []
        copy = _mirror(self.written, root)
        folder = Entry(root, copy if self._mode(copy) else root, stat.S_IFDIR, stat.S_IFDIR)
        return [folder], rest.split(os.sep)[::-1]

    def _child(self, folder: Entry, name: str) -> Entry:
        path = os.path.join(folder.path, name)
        if self.is_passed(path):
            return self._passed_entry(path)
        is_in_sight = stat.S_ISDIR(folder.original_mode)
        original = self._mode(path) if is_in_sight else 0
        if folder.is_original:  # Nothing in it was changed, or it would have a copy.
            return Entry(path, path if original else _mirror(self.written, path), original, original)
        if original and stat.S_ISREG(self._mode(_mirror(self._deleted, path))):
            original = 0
        mode = self._mode(copy := _mirror(self.written, path))
        return Entry(path, path if original and not mode else copy, mode or original, original)

    def _passed_entry(self, path: str) -> Entry:
        return Entry(path, path, self._mode(path), 0, is_passed=True)

    def _mode(self, path: str) -> int:
        try:
            return int(self._os.lstat(path).st_mode)
        except (FileNotFoundError, NotADirectoryError):
            return 0

    def _hidden_in(self, folder: str) -> list[str]:
        marks = _mirror(self._deleted, folder)
        if not stat.S_ISDIR(self._mode(marks)):
            return []
        return [name for name in self._os.listdir(marks) if stat.S_ISREG(self._mode(os.path.join(marks, name)))]

    def _prepare(self, path: str) -> str:
        """Make the folders above the copy of a path, and return the copy's path."""
        copy = _mirror(self.written, path)
        self._make_folders(os.path.dirname(copy))
        return copy

    def _make_folders(self, folder: str) -> None:
        if not self._mode(folder):
            if folder == self._scratch:
                raise PermissionError(errno.EACCES, "devtypes refused a write, as it has no scratch folder")
            self._make_folders(os.path.dirname(folder))
            with suppress(FileExistsError):
                self._os.mkdir(folder)

    def _copy_file(self, entry: Entry, copy: str, keeps_content: bool) -> None:
        """Copy a user's file to `copy`, under another name first so that no other process reads half a file."""
        partial = os.path.join(self._scratch, os.urandom(8).hex())
        with self._os.open(partial, "wb") as target:
            if keeps_content:
                with self._os.open(entry.path, "rb") as source:
                    shutil.copyfileobj(source, target)
        status = self._os.lstat(entry.path)
        self._os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))
        self._os.chmod(partial, stat.S_IMODE(entry.mode))
        self._os.replace(partial, copy)

    def _copy_tree(self, entry: Entry) -> str:
        """Copy all that is still the user's at a path and below it, and return the copy's path."""
        copy = self.for_changing(entry)
        if stat.S_ISDIR(entry.original_mode):
            for name in self.names_in(entry):
                self._copy_tree(self._child(entry, name))
        return copy

    def _hide(self, entry: Entry) -> None:
        if entry.original_mode:
            self._prepare(entry.path)
            mark = _mirror(self._deleted, entry.path)
            self._make_folders(os.path.dirname(mark))
            self._remove_marks(mark)
            self._os.open(mark, "wb").close()

    def _remove_marks(self, path: str) -> None:
        if stat.S_ISDIR(mode := self._mode(path)):
            for name in self._os.listdir(path):
                self._remove_marks(os.path.join(path, name))
            self._os.rmdir(path)
        elif mode:
            self._os.unlink(path)


def _mirror(tree: str, path: str) -> str:
    """Return the place of an absolute path in a tree that mirrors the whole disk. A drive becomes a folder."""
    drive, rest = os.path.splitdrive(path)
    folder = os.sep + drive.replace(os.sep, "+").replace(":", "=") if drive else ""
    return (tree + folder + rest).rstrip(os.sep)


def _without_prefix(path: str) -> str:
    """Return a Windows path without the prefix that lifts the limit on its length."""
    return path.replace("\\\\?\\UNC\\", "\\\\", 1).removeprefix("\\\\?\\")


def _is_under(path: str, folders: Sequence[str]) -> bool:
    inside = os.path.normcase(path) + os.sep
    return any(inside.startswith(os.path.normcase(folder) + os.sep) for folder in folders)
