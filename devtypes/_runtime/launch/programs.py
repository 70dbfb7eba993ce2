"""Turns what the user asks to run into a command line, or says why it cannot be run."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder

from devtypes._core.errors import DevtypesError

_PYTHON = (".py", ".pyw", ".pyc", ".pyz", ".zip")


def for_module(name: str, arguments: Sequence[str]) -> list[str]:
    sys.path.insert(0, os.getcwd())
    try:
        spec = _find(name)
        if spec is not None and spec.submodule_search_locations is not None:
            spec, name = _find(f"{name}.__main__"), f"{name}.__main__"
    finally:
        del sys.path[0]
    if spec is None:
        raise DevtypesError(f"cannot run it: No module named {name}")
    return [*interpreter(), "-m", name.removesuffix(".__main__"), *arguments]


def for_program(name: str, arguments: Sequence[str], may_search: bool) -> list[str]:
    """Return the command for a script, a notebook or another program. With `may_search`, look on the PATH too."""
    found = shutil.which(name)
    if may_search and found is not None and (not os.path.isfile(name) or not _is_python(name)):
        return [found, *arguments]
    if not os.access(name, os.R_OK):
        if may_search and not os.path.exists(name) and not name.endswith((*_PYTHON, ".ipynb")):
            raise DevtypesError(f"cannot run {name}: no such command")
        hint = f"; to run that command, write `devtypes run -- {name}`" if found else ""
        raise DevtypesError(
            f"cannot open {name}: {'permission denied' if os.path.exists(name) else 'no such file'}{hint}"
        )
    if name.lower().endswith(".ipynb"):
        return _for_notebook(name, arguments)
    if os.path.isdir(name) or _is_python(name):
        return [*interpreter(), "--", name, *arguments]
    if not os.access(name, os.X_OK):
        raise DevtypesError(f"cannot run {name}: it is not executable; name its interpreter, as in `-- sh {name}`")
    return [os.path.abspath(name), *arguments]


def _for_notebook(name: str, arguments: Sequence[str]) -> list[str]:
    if arguments:
        raise DevtypesError(f"a notebook takes no arguments; put devtypes's own options before {name}")
    if not all(map(importlib.util.find_spec, ("nbclient", "ipykernel"))):
        raise DevtypesError(
            'running a notebook needs nbclient and ipykernel: install devtypes with its "notebook" extra'
        )
    return [*interpreter(), "-P", "-m", "devtypes._runtime.launch.notebook", name]


def _is_python(name: str) -> bool:
    if name.endswith(_PYTHON) or not os.path.isfile(name):
        return name.endswith(_PYTHON)
    with open(name, "rb") as file:
        head = file.readline(200)
    return b"python" in head if head.startswith(b"#!") else not (name.endswith(".sh") or b"\0" in head)


def interpreter() -> list[str]:
    """Return the command for this Python with its options, less those that would keep a child out of the run."""
    options = sys.orig_argv[1 : -len(sys.argv)]
    return [sys.executable, *(option for option in options if option not in ("-m", "-c", "-I", "-E"))]


def _find(name: str) -> ModuleSpec | None:
    """Return a module's spec. The disk is searched first, since Python would import the packages above the module."""
    first, *rest = name.split(".")
    try:
        spec = importlib.util.find_spec(first) if first else None
        for part in rest:
            spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
            if spec is None:
                return importlib.util.find_spec(name)
    except (ImportError, ValueError, KeyError):
        return None
    return spec
