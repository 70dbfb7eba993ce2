"""Redirects to the scratch folder the functions of libraries that open files from C, such as `torch.save`.

A library that is not in the table still reads the user's files. It sees no changes, and its writes are refused.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

from devtypes._containment.redirect import path_for_opening
from devtypes._containment.stand_ins import StandIns
from devtypes._containment.union import Union
from devtypes._core.imports import when_imported

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_READ, _REPLACE, _UPDATE = os.O_RDONLY, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, os.O_RDWR | os.O_CREAT


class _Parameter(NamedTuple):
    position: int
    name: str

    def value_in(self, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return args[self.position] if self.position < len(args) else options.get(self.name)


class _Opener(NamedTuple):
    """A function that opens a file from C."""

    function: str
    path: _Parameter
    flags: int = _READ
    """How it opens the file, as flags of `os.open`."""
    mode: _Parameter | None = None
    """A parameter that changes that: a mode such as "w", or true for writing in place."""


_OPENERS = {
    "torch": [
        _Opener("save", _Parameter(1, "f"), _REPLACE),
        _Opener("load", _Parameter(0, "f")),
        _Opener("from_file", _Parameter(0, "filename"), mode=_Parameter(1, "shared")),
        _Opener("jit.load", _Parameter(0, "f")),
        _Opener("jit.ScriptModule.save", _Parameter(1, "f"), _REPLACE),
        _Opener("jit.ScriptFunction.save", _Parameter(1, "filename"), _REPLACE),
        _Opener("export.save", _Parameter(1, "f"), _REPLACE),
        _Opener("export.load", _Parameter(0, "f")),
    ],
    "safetensors": [
        _Opener("serialize_file", _Parameter(1, "filename"), _REPLACE),
        _Opener("safe_open", _Parameter(0, "filename")),
    ],
    "tokenizers": [_Opener("Tokenizer.save", _Parameter(1, "path"), _REPLACE)],
    "h5py": [_Opener("File.__init__", _Parameter(1, "name"), mode=_Parameter(2, "mode"))],
    "cv2": [_Opener("imwrite", _Parameter(0, "filename"), _REPLACE), _Opener("imread", _Parameter(0, "filename"))],
}


def install(union: Union, stand_ins: StandIns) -> None:
    """Redirect the file functions of each known library to the scratch folder, now or when it is imported."""

    def patch(openers: list[_Opener], module: ModuleType) -> None:
        for opener in openers:
            *owners, name = opener.function.split(".")
            with suppress(AttributeError):  # Not every version has every function.
                stand_ins.around(reduce(getattr, owners, module), name, partial(_call, union, opener))
        stand_ins.replace_references()

    def patch_sqlite(module: ModuleType) -> None:
        stand_ins.around(module, "connect", partial(_connect, union))
        stand_ins.replace_references()

    for library, openers in _OPENERS.items():
        stand_ins.callback(when_imported(library, partial(patch, openers)))
    stand_ins.callback(when_imported("sqlite3", patch_sqlite))


def _call(union: Union, opener: _Opener, original: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    path = opener.path.value_in(args, options)
    if isinstance(path, str | bytes | os.PathLike):
        flags = _flags_of(opener.mode.value_in(args, options)) if opener.mode else opener.flags
        stored = _stored_path(union, os.fsdecode(path), flags)
        if opener.path.position < len(args):
            args = (*args[: opener.path.position], stored, *args[opener.path.position + 1 :])
        else:
            options[opener.path.name] = stored
    return original(*args, **options)


def _flags_of(mode: object) -> int:
    if not mode or mode == "r":
        return _READ
    return _REPLACE if mode == "w" else _UPDATE


def _stored_path(union: Union, path: str, flags: int) -> str:
    if flags == _READ and not union.has_changes():
        return path
    try:
        entry = union.find(path)
        if flags == _READ and entry.is_original and union.is_as_it_was(path, entry):
            return path  # Libraries choose a format by the file's ending, which the target of a link may lack.
        return path_for_opening(union, entry, flags)
    except OSError:  # The library should say in its own way that it cannot open the file.
        return os.path.join(union.written, os.urandom(8).hex(), os.path.basename(path))


def _connect(union: Union, original: Callable[..., Any], /, database: Any, *args: Any, **options: Any) -> Any:
    """Call `sqlite3.connect` on the scratch folder's copy of a database, so that the user's file stays unchanged."""
    from urllib.request import url2pathname

    name, query = os.fsdecode(database), None
    if options.get("uri") and name.startswith("file:"):
        address = urlsplit(name)
        name, query = url2pathname(address.path), address.query
    mode = parse_qs(query or "").get("mode", ["rwc"])[0]
    if name in ("", ":memory:") or mode == "memory":
        return original(database, *args, **options)
    stored = _stored_path(union, name, _READ if mode == "ro" else _UPDATE)
    for journal in (f"{name}-wal", f"{name}-journal"):  # These may hold the latest changes.
        if mode != "ro" and os.path.isfile(journal):
            union.for_changing(union.find(journal))
    return original(stored if query is None else f"{Path(stored).absolute().as_uri()}?{query}", *args, **options)
