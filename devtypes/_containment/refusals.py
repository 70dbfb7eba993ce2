"""Refuses what contained code asks of Python, through an audit hook, and keeps a record of it."""

import errno
import os
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache
from typing import Any

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

Rule = Callable[..., str | None]
"""Takes the arguments of an audit event. Returns what is being refused, as in "starting git", or None to allow it."""

_active: dict[str, list[tuple[Rule, Callable[[str], object]]]] = {}


class RefusedError(PermissionError):
    """Contained code asked for something that devtypes does not let it do."""


def refuse(rules: Mapping[str, Rule], record: Callable[[str], object]) -> ExitStack:
    """Apply a rule to each of some audit events, until the returned stack closes. `record` is told what is refused."""
    _add_hook()
    undo = ExitStack()
    for event, rule in rules.items():
        _active.setdefault(event, []).append((rule, record))
        undo.callback(_active[event].remove, (rule, record))
    return undo


@cache
def _add_hook() -> None:
    """Add the audit hook, at most once. It cannot be removed and slows the simulator, so it is added when needed."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _active:
            for rule, record in _active[event]:
                if action := rule(*arguments):
                    record(action)
                    raise RefusedError(errno.EPERM, f"devtypes refused {action}")

    sys.addaudithook(hook)


def _words_of(line: str) -> list[str]:
    """Split a command line, as which Windows passes every command. Quotes keep "Program Files" together."""
    return [quoted or plain for quoted, plain in re.findall(r'"([^"]*)"|(\S+)', line)]


def for_programs(is_allowed: Callable[[list[str], Mapping[Any, Any]], bool]) -> dict[str, Rule]:
    """Return rules that refuse to start a program, unless `is_allowed` accepts its command and its environment."""

    def decide(command: Any, environment: Mapping[Any, Any] | None) -> str | None:
        is_line = isinstance(command, str | bytes | os.PathLike)
        words = _words_of(os.fsdecode(command)) if is_line else list(map(os.fsdecode, command))
        if is_allowed(words, os.environ if environment is None else environment):
            return None
        return f"starting {os.path.basename(words[0]) if words else 'a program'}"

    return {
        "subprocess.Popen": lambda executable, command, folder, environment: decide(command, environment),
        "os.exec": lambda path, command, environment: decide(command, environment),
        "os.posix_spawn": lambda path, command, environment: decide(command, environment),
        "os.spawn": lambda mode, path, command, environment: decide(command, environment),
        "os.system": lambda line: decide(line, {}),  # A shell may do anything with the rest of the line.
        "os.startfile": lambda path, operation: decide([path], {}),
        "pty.spawn": lambda command: decide(command, {}),
    }
