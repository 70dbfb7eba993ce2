"""Tells the user's frames from those of torch and other libraries, and names their lines."""

import enum
import functools
import inspect
import linecache
import marshal
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

from devtypes._core import private_names
from devtypes._core.locations import PACKAGE
from devtypes._source.instructions import Instruction, line_number


class Owner(enum.Enum):
    """Whose code a stack frame runs: the user's, a library's, or a wrapper's that only passes a torch call on."""

    USER = enum.auto()
    LIBRARY = enum.auto()
    FORWARDER = enum.auto()
    """Code that only passes a call on to the watcher, such as `torch.nn.functional`."""


_USER, _LIBRARY, _FORWARDER = Owner  # Looking a member up is slow on Python 3.11.
_DEVTYPES = str(PACKAGE) + os.sep
_STANDARD_LIBRARY = sysconfig.get_paths()["stdlib"] + os.sep
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_FORWARDERS = (
    *("torch.overrides", "torch.functional", "torch.nn.functional"),
    *private_names.TORCH_FORWARDING_MODULES,
    *("torch.cuda", "torch.cuda.streams", "torch.accelerator"),
)
_GENERATED = ("<frozen ", "<@beartype", "<devchecked", "<devtypes", "<eval_with_key>")
_OWN_REFERENCES = 3
"""The references to a frame's dict of variables from the frame, from its reader, and from `sys.getrefcount`."""


class Owners(dict[str, Owner]):
    """A cache that says, for each source file seen in a run, whether it is user, library or call-forwarding code."""

    def __init__(self, packages: Sequence[str] = ()) -> None:
        self.packages = packages
        """The packages that are the user's own code, wherever they are installed."""


_owners = Owners()


def use(owners: Owners) -> None:
    """Set the global cache that says which source files are the user's and which are a library's."""
    global _owners
    _owners = owners


def owner_of(frame: FrameType) -> Owner:
    """Return whether a stack frame runs the user's code, a library's, or a wrapper that only passes a torch call on."""
    file = frame.f_code.co_filename
    if (owner := _owners.get(file)) is None:
        owner = _owners[file] = _classify(file, str(frame.f_globals.get("__name__")))
    return owner


def is_ours(frame: FrameType) -> bool:
    """Return whether a frame runs devtypes' own code."""
    return frame.f_code.co_filename.startswith(_DEVTYPES)


def _classify(file: str, module: str) -> Owner:
    if file.startswith(_DEVTYPES) or module in _FORWARDERS:
        return Owner.FORWARDER
    if any(module == package or module.startswith(f"{package}.") for package in _owners.packages):
        return Owner.USER
    if module.partition(".")[0] == "torch" or file.startswith((_STANDARD_LIBRARY, *_GENERATED)):
        return Owner.LIBRARY
    is_installed = any(folder in file for folder in _INSTALLED) or os.path.dirname(file) == sysconfig.get_path(
        "scripts"
    )
    return Owner.LIBRARY if is_installed else Owner.USER


def author(skipped: int = 0) -> FrameType | None:
    """Return the stack frame that made the current torch call, skipping wrappers such as `torch.nn.functional`."""
    frame: FrameType | None = sys._getframe(1 + skipped)
    while frame is not None and owner_of(frame) is _FORWARDER:
        frame = frame.f_back
    return frame


def is_author_a_library(skipped: int = 0) -> bool:
    """Return whether a library, and not the user's code, made the torch call that is running now."""
    if _owners.get(sys._getframe(1 + skipped).f_code.co_filename) is _USER:
        return False
    frame = author(skipped + 1)
    return frame is not None and owner_of(frame) is _LIBRARY


Line = Instruction
"""A code object and an instruction's offset in it. Finding the line's number is left until an error needs it."""


PackedLine = tuple[bytes, int, Owner | None]
"""A line in a form that can be pickled for another process of the same interpreter."""
_dumps = functools.lru_cache(maxsize=256)(lambda code, file: marshal.dumps(code))  # Code compares without its file.
_loads = functools.lru_cache(maxsize=256)(marshal.loads)


def packed(line: Line | None) -> PackedLine | None:
    """Return a source location (a code object and an offset) in picklable form, or None if it has no such form."""
    if line is None:
        return None
    code, offset = line
    try:
        return _dumps(code, code.co_filename), offset, _owners.get(code.co_filename)
    except (TypeError, ValueError):
        return None  # Generated code may hold constants that cannot be written.


def unpacked(line: PackedLine | None) -> Line | None:
    """Rebuild a source location (a code object and an offset) from the picklable form that another process sent."""
    if line is None:
        return None
    data, offset, owner = line
    code: CodeType = _loads(data)
    if owner is not None:
        _owners.setdefault(code.co_filename, owner)
    return code, offset


def user_lines(skipped: int = 0) -> tuple[Line | None, Line | None]:
    """Return the user's innermost line on the stack, and the user's line that called its function, if one did.

    A thread with no user code, such as a DataLoader's worker, gives its innermost library line. `skipped` counts the
    frames above the caller's that are known to be devtypes' own, which saves building them.
    """
    frame: FrameType | None = sys._getframe(2 + skipped)
    fallback = None
    while frame is not None:
        owner = _owners.get(frame.f_code.co_filename) or owner_of(frame)
        if owner is _USER:
            above = frame.f_back
            if above is not None and (_owners.get(above.f_code.co_filename) or owner_of(above)) is _USER:
                return (frame.f_code, frame.f_lasti), (above.f_code, above.f_lasti)
            return (frame.f_code, frame.f_lasti), None
        if fallback is None and owner is _LIBRARY:
            fallback = (frame.f_code, frame.f_lasti)
        frame = frame.f_back
    return fallback, None


def user_frame(skipped: int = 0) -> FrameType | None:
    """Return the innermost frame that runs the user's code."""
    frame: FrameType | None = sys._getframe(1 + skipped)
    while frame is not None and (_owners.get(frame.f_code.co_filename) or owner_of(frame)) is not _USER:
        frame = frame.f_back
    return frame


def variables_of(frame: FrameType) -> dict[str, Any]:
    """Return a frame's variables, without keeping any of them alive.

    Before Python 3.13, reading them leaves a copy in the frame. That is emptied, unless the program holds it too, as
    the result of `locals()`.
    """
    copy = frame.f_locals
    variables = dict(copy)
    if type(copy) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED and sys.getrefcount(copy) <= _OWN_REFERENCES:
        copy.clear()
    return variables


def stack() -> Iterator[FrameType]:
    """Yield the frames of the user and of libraries, from the inside out."""
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(1)) if not is_ours(frame))


def is_users(line: Line) -> bool:
    """Return whether a line is in the user's own code."""
    return _owners.get(line[0].co_filename) is _USER


def is_users_file(file: str) -> bool:
    """Return whether a file that the run has met holds the user's own code."""
    return _owners.get(file) is _USER


def shortened(file: str) -> str:
    """Return a file's name relative to the working directory, if it lies under that."""
    try:
        return file.removeprefix(os.path.join(os.getcwd(), ""))
    except OSError:
        return file


def name_of(line: Line) -> str:
    """Return a line's file and number, as in "file.py:12"."""
    return f"{shortened(line[0].co_filename)}:{line_number(line)}"


def quote(line: Line) -> str:
    """Return a line's file and number, and its text if the source is at hand."""
    text = linecache.getline(line[0].co_filename, line_number(line)).strip()
    return f"{name_of(line)}: {text}" if text else name_of(line)
