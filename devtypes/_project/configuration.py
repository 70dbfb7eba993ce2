"""Combine a command's flags with its project's settings. Every command gets its `Settings` here."""

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from devtypes._core.options import Command, SettingsError, flag_of, read_flags
from devtypes._core.settings import Settings, load_settings, read_settings
from devtypes._project.patterns import pattern_for
from devtypes._rules import guesses

_RELATIVE = re.compile(r"(\.\.?/)+")
_EXCLUSIVE = ("update-baseline", "fix", "diff")


def configure(command: Command, parsed: Mapping[str, Any], start: Path | None = None) -> Settings:
    """Return the settings of the project at `start`, as changed by the flags among a parser's results."""
    flags = read_flags(command, parsed)
    exclusive = [flag_of(command, name) for name in _EXCLUSIVE if name.replace("-", "_") in flags]
    if len(exclusive) > 1:
        raise SettingsError(f"{exclusive[0]} does not go with {exclusive[1]}")
    if "save" in flags and "fix" in flags:
        save, fix = flag_of(command, "save"), flag_of(command, "fix")
        raise SettingsError(f"{save} does not go with {fix}, after which the results would be out of date")
    project = read_settings(flags["config"]) if "config" in flags else load_settings(start)
    guesses.check_ids((*project.disabled_guesses, *flags.get("disabled_guesses", ())))
    patterns = (pattern for word in flags.get("exclude", ()) for pattern in _patterns_for(word, project.root))
    return dataclasses.replace(project.with_flags(flags), exclude=(*project.exclude, *patterns))


def _patterns_for(word: str, root: Path) -> list[str]:
    """Return the patterns for a word of `--exclude`, which may also be a path that a shell has completed."""
    sign, name = ("!", word[1:]) if word.startswith("!") else ("", word)
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if name and os.path.lexists(path):
        real_path = Path(os.path.realpath(path.parent), path.name)  # The shell's working directory may hold a link.
        return [word, sign + pattern_for(path, root), sign + pattern_for(real_path, root)]
    if relative := _RELATIVE.match(name):
        start = pattern_for(Path(os.path.abspath(relative[0])), root)
        return [f"{sign}{start.removesuffix('/.')}/{name[relative.end() :]}"]
    return [word]
