"""Rules that refuse the writes that were not redirected, for where the operating system cannot refuse them."""

import os
import shutil
import sys
from collections.abc import Mapping
from typing import Any

from devtypes._containment import refusals
from devtypes._containment.redirect import WRITING_FLAGS
from devtypes._containment.union import Union

_OPTIONS_THAT_SKIP_STARTUP = set("EIS")


def rules(union: Union, inherited: Mapping[str, str]) -> dict[str, refusals.Rule]:
    """Return audit-hook rules that refuse changes to the user's files, and the start of other programs.

    A child is allowed if it is this Python and has the variables `inherited`, which make it redirect too.
    """

    def changing(*paths: Any) -> str | None:
        for path in paths:
            if isinstance(path, str | bytes | os.PathLike) and _is_users(union, name := os.fsdecode(path)):
                return f"a change to {name} that could not be redirected"
        return None

    def is_contained(command: list[str], environment: Mapping[Any, Any]) -> bool:
        program = shutil.which(command[0]) if command else None
        if program is None or not os.path.samefile(program, sys.executable) or _skips_startup(command[1:]):
            return False
        return all(environment.get(name) == value for name, value in inherited.items())

    of_one_path = ("remove", "mkdir", "rmdir", "truncate", "chmod", "chown", "chflags", "utime", "setxattr")
    return {
        **{f"os.{name}": lambda path, *_: changing(path) for name in (*of_one_path, "removexattr")},
        **{f"os.{name}": lambda source, target, *_: changing(source, target) for name in ("rename", "link")},
        "os.symlink": lambda source, target, *_: changing(target),
        "open": lambda path, mode, flags: changing(path) if flags & WRITING_FLAGS else None,
        "socket.bind": lambda socket, address: changing(address) if address[:1] not in ("\0", b"\0") else None,
        **refusals.for_programs(is_contained),
    }


def _is_users(union: Union, path: str) -> bool:
    return path != os.devnull and not union.is_passed(os.path.abspath(path))


def _skips_startup(arguments: list[str]) -> bool:
    """Return whether Python's options keep it from running `sitecustomize`."""
    for word in arguments:
        if not word.startswith("-"):
            break
        if not word.startswith(("--", "-W", "-X", "-c", "-m")) and _OPTIONS_THAT_SKIP_STARTUP & set(word):
            return True
    return False
