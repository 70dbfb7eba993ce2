"""Redirects Python's own file functions to the scratch folder. All of the standard library is built on these few."""

import builtins
import errno
import genericpath
import io
import os
import stat
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from devtypes._containment.listing import Listing
from devtypes._containment.stand_ins import StandIns
from devtypes._containment.union import Entry, Union, failure

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND

_READING = ("stat", "lstat", "access", "readlink", "statvfs", "pathconf", "getxattr", "listxattr")
_CHANGING = "chmod lchmod fchmod chown lchown fchown chflags lchflags utime truncate setxattr removexattr".split()  # noqa: SIM905
_CREATING = ("mkdir", "mkfifo", "mknod")
_ON_THE_LINK_ITSELF = {"lstat", "readlink", "lchmod", "lchown", "lchflags"}
_NAMELESS = getattr(os, "O_TMPFILE", 0)

Function = Callable[..., Any]


def install(union: Union, stand_ins: StandIns) -> None:
    """Replace the file functions of `os`, `io` and `builtins` with ones that write to the scratch folder."""
    calls = _Calls(union)
    advice: dict[str, Function] = dict.fromkeys(_READING, calls.read)
    advice |= dict.fromkeys(_CHANGING, calls.change) | dict.fromkeys(_CREATING, calls.create)
    advice |= dict.fromkeys(("remove", "unlink", "rmdir"), calls.remove)
    advice |= dict.fromkeys(("rename", "replace"), calls.rename)
    advice |= dict.fromkeys(("getcwd", "getcwdb"), calls.getcwd)
    advice |= {name: getattr(calls, name) for name in ("open", "listdir", "scandir", "chdir", "link", "symlink")}
    for name, function in advice.items():
        original = getattr(os, name, None)
        stand_ins.around(os, name, function)
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if original in able:  # `shutil` looks there to see what a function can do.
                able.add(getattr(os, name))
    stand_ins.around(builtins, "open", calls.open_file)
    stand_ins.around(io, "FileIO", calls.open_file)
    stand_ins.around(subprocess.Popen, "__init__", calls.start_program)
    if os.name == "nt":  # There these are written in C.
        for name in ("exists", "lexists", "isdir", "isfile", "islink"):
            if portable := getattr(genericpath, name, None):
                stand_ins.around(os.path, name, lambda _, path, portable=portable: portable(path))
        if hasattr(windows := sys.modules["_winapi"], "CopyFile2"):  # Without it, `shutil` copies in Python.
            stand_ins.callback(setattr, windows, "CopyFile2", vars(windows).pop("CopyFile2"))


def path_for_opening(union: Union, entry: Entry, flags: int) -> str:
    """Return the real path to open for a file, given the flags of `os.open`. For writing, it is a scratch copy."""
    if not flags & WRITING_FLAGS or entry.is_passed:
        return entry.stored
    if flags & os.O_CREAT and (flags & os.O_EXCL or not entry.mode):
        return union.for_creating(entry)
    if stat.S_ISREG(entry.mode):
        return union.for_changing(entry, keeps_content=not flags & os.O_TRUNC)
    if _NAMELESS and flags & _NAMELESS == _NAMELESS:
        return union.for_changing(entry)
    if stat.S_ISDIR(entry.mode):
        raise failure(errno.EISDIR)
    return entry.stored  # A pipe or a device stores nothing, and anything else gives the system's own error.


@contextmanager
def _naming(path: object, second_path: object = None) -> Iterator[None]:
    """Make an error name the paths that the program gave, and not their copies."""
    try:
        yield
    except OSError as error:
        error.filename = os.fspath(path) if isinstance(path, os.PathLike) else path
        if second_path is not None:
            error.filename2 = os.fspath(second_path) if isinstance(second_path, os.PathLike) else second_path
        raise


class _Calls:
    """Versions of Python's file functions that write to the scratch folder.

    Each takes the original function, and then that function's arguments.
    """

    def __init__(self, union: Union) -> None:
        self._union = union
        self._open_folders: dict[tuple[int, int], str] = {}
        """The paths of the folders that were opened, by device and inode."""

    def read(self, original: Function, /, path: Any = None, *args: Any, **options: Any) -> Any:
        if path is None or isinstance(path, int) or not self._union.has_changes():
            return original(path, *args, **options)
        try:
            with _naming(path):
                stored = self._find_for(original, path, options).stored
                return original(os.fsencode(stored) if isinstance(path, bytes) else stored, *args, **options)
        except OSError:
            if original.__name__ == "access":
                return False
            raise

    def change(self, original: Function, /, path: Any, *args: Any, **options: Any) -> Any:
        if isinstance(path, int):
            if not _is_open_for_writing(path):
                raise PermissionError(errno.EPERM, "devtypes refused to change a file that is open for reading")
            return original(path, *args, **options)
        with _naming(path):
            return original(self._union.for_changing(self._find_for(original, path, options)), *args, **options)

    def create(self, original: Function, /, path: Any, *args: Any, dir_fd: int | None = None, **options: Any) -> Any:
        with _naming(path):
            return original(self._union.for_creating(self._find(path, dir_fd, follow=False)), *args, **options)

    def remove(self, original: Function, /, path: Any, *, dir_fd: int | None = None) -> None:
        with _naming(path):
            self._union.remove(self._find(path, dir_fd, follow=False), is_folder=original.__name__ == "rmdir")

    def rename(self, original: Function, /, src: Any, dst: Any, src_dir_fd: Any = None, dst_dir_fd: Any = None) -> None:
        with _naming(src, dst):
            source, target = self._find(src, src_dir_fd, follow=False), self._find(dst, dst_dir_fd, follow=False)
            if os.name == "nt" and original.__name__ == "rename" and target.mode:
                raise failure(errno.EEXIST)
            self._union.rename(source, target)

    def link(self, original: Function, /, src: Any, dst: Any, **options: Any) -> None:
        with _naming(src, dst):
            source = self._find(src, options.pop("src_dir_fd", None), follow=False)
            target = self._union.for_creating(self._find(dst, options.pop("dst_dir_fd", None), follow=False))
            original(self._union.for_changing(source), target, **options)

    def symlink(self, original: Function, /, src: Any, dst: Any, *args: Any, **options: Any) -> None:
        with _naming(src, dst):
            target = self._find(dst, options.pop("dir_fd", None), follow=False)
            original(src, self._union.for_creating(target), *args, **options)

    def open(self, original: Function, /, path: Any, flags: int, mode: int = 0o777, *, dir_fd: Any = None) -> int:
        if flags & WRITING_FLAGS or self._union.has_changes():
            with _naming(path):
                entry = self._find(path, dir_fd, follow=not flags & (getattr(os, "O_NOFOLLOW", 0) | os.O_EXCL))
                descriptor: int = original(path_for_opening(self._union, entry, flags), flags, mode)
        else:
            descriptor = original(path, flags, mode, dir_fd=dir_fd)
        if stat.S_ISDIR((status := os.fstat(descriptor)).st_mode):
            with suppress(OSError):
                self._open_folders[status.st_dev, status.st_ino] = self._find(path, dir_fd).path
        return descriptor

    def open_file(self, original: Function, /, file: Any, mode: Any = "r", *args: Any, **options: Any) -> Any:
        """Open a file as `open` or `io.FileIO` does, but use its copy in the scratch folder for changes."""
        is_reading = isinstance(mode, str) and not set(mode) & set("wxa+")
        if isinstance(file, int) or (is_reading and not self._union.has_changes()):
            return original(file, mode, *args, **options)
        name = os.fspath(file)
        if len(args) == (2 if isinstance(original, type) else 6):
            args, options["opener"] = args[:-1], args[-1]
        opener = options.pop("opener", None) or (lambda name, flags: os.open(name, flags, 0o666))
        # The real name is left out of the call, or an audit hook would take it for a write to the user's file.
        with _naming(name):
            stream = original(os.devnull, mode, *args, opener=lambda _, flags: opener(name, flags), **options)
        buffer: Any = getattr(stream, "buffer", stream)
        getattr(buffer, "raw", buffer).name = name
        return stream

    def listdir(self, original: Function, /, path: Any = None) -> Any:
        if not self._union.has_changes():
            return original(path)
        with _naming(path):
            names = self._union.names_in(self._find_folder(path))
        return list(map(os.fsencode, names)) if isinstance(path, bytes) else names

    def scandir(self, original: Function, /, path: Any = None) -> Any:
        if not self._union.has_changes():
            return original(path)
        with _naming(path):
            folder = self._find_folder(path)
            return original(path) if folder.is_passed else Listing(self._union, folder, path, original)

    def chdir(self, original: Function, /, path: Any) -> None:
        with _naming(path):
            folder = self._find_folder(path)
            # C code that is given a relative path should find the user's files.
            original(folder.path if stat.S_ISDIR(folder.original_mode) else folder.stored)

    def getcwd(self, original: Function, /) -> str | bytes:
        folder = self._union.current_folder()
        return os.fsencode(folder) if original.__name__ == "getcwdb" else folder

    def start_program(self, original: Function, process: Any, /, args: Any, *more: Any, **options: Any) -> None:
        """Stand in for `Popen`: tell a program where its folder, and the files that were written for it, really are."""
        if self._union.has_changes():
            folder = self._find_folder(options.get("cwd"))
            if not folder.original_mode:
                options["cwd"] = folder.stored
            if isinstance(args, list | tuple):
                args = [self._written_file(folder, word) or word for word in args]
        original(process, args, *more, **options)

    def _written_file(self, folder: Entry, word: Any) -> str | None:
        with suppress(OSError, ValueError):
            entry = self._union.find(os.path.join(folder.path, os.fsdecode(word)))
            if stat.S_ISREG(entry.mode) and entry.stored != entry.path:
                return entry.stored
        return None

    def _find(self, path: Any, folder: int | None = None, follow: bool = True) -> Entry:
        name = os.fsdecode(path)
        if folder is not None and not os.path.isabs(name):
            name = os.path.join(self._path_of_open_folder(folder), name)
        return self._union.find(name, follow)

    def _find_for(self, function: Function, path: Any, options: dict[str, Any]) -> Entry:
        follow = function.__name__ not in _ON_THE_LINK_ITSELF and options.get("follow_symlinks", True)
        return self._find(path, options.pop("dir_fd", None), follow)

    def _find_folder(self, path: Any) -> Entry:
        if isinstance(path, int):
            return self._find(self._path_of_open_folder(path))
        return self._find(os.curdir if path is None else path)

    def _path_of_open_folder(self, descriptor: int) -> str:
        if not stat.S_ISDIR((status := os.fstat(descriptor)).st_mode):
            raise failure(errno.ENOTDIR)
        if (path := self._open_folders.get((status.st_dev, status.st_ino))) is None:
            raise PermissionError(errno.EPERM, "devtypes refused to use a folder that Python did not open")
        return path


def _is_open_for_writing(descriptor: int) -> bool:
    """Return whether a descriptor can be written to, which means that its file is a copy."""
    try:
        os.write(descriptor, b"")
    except OSError:
        return False
    return True
