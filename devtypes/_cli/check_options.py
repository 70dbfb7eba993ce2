"""The flags of `devtypes check`, and how they combine with a project's settings."""

import argparse
import dataclasses
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from devtypes._core.codes import CODES
from devtypes._core.settings import (
    COLORS,
    CONFIDENCES,
    FORMATS,
    Settings,
    SettingsError,
    load_settings,
    nearest_hint,
    read_settings,
)
from devtypes._project.patterns import pattern_for

_RELATIVE = re.compile(r"(\.\.?/)+")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", type=path_in, metavar="PATH", help="files and directories (default: the current one)")
    add("--config", type=path_in, metavar="FILE", help="read [tool.devtypes] from here, not the nearest pyproject.toml")

    add = parser.add_argument_group("what to check").add_argument
    add("--exclude", action="append", metavar="PATTERN", help="leave out what matches, as in .gitignore")
    add("--stdin-filename", type=path_in, metavar="NAME", help="check standard input, as if it were this file")
    add("--watch", "-w", action="store_true", help="check again whenever a file changes")
    add("--gitignore", action=argparse.BooleanOptionalAction, help="leave out what git ignores (default: yes)")
    add("--enable", action="extend", type=codes_in, metavar="CODE", help="also report this code")
    add("--disable", action="extend", type=codes_in, metavar="CODE", help="do not report this code")
    add("--min-confidence", choices=CONFIDENCES, help="report no finding that is less sure (default: likely)")
    add("--stubs", action="append", type=_directory, metavar="DIR", help="read further device stubs from here")
    add("--search-path", action="append", type=_directory, metavar="DIR", help="also look for imports here")
    add("--python", type=_environment, metavar="PATH", help="follow imports into this environment's packages")

    group = parser.add_argument_group("what to do about findings")
    group.add_argument(
        "--baseline", type=path_in, metavar="FILE", help="accept the findings in FILE; create it if absent"
    )
    add = group.add_mutually_exclusive_group().add_argument
    add("--update-baseline", action="store_true", help="make the baseline accept exactly the present findings")
    add("--fix", action="store_true", help="make the repairs that cannot change what a working program computes")
    add("--diff", action="store_true", help="print those repairs as a patch, and change nothing")
    group.add_argument(
        "--unsafe-fixes", action=argparse.BooleanOptionalAction, help="let --fix and --diff make all other repairs too"
    )

    add = parser.add_argument_group("output").add_argument
    add("--format", choices=FORMATS, help="default: text")
    add("--statistics", action="store_true", help="count the findings by code, in place of listing them")
    add("--color", choices=COLORS, help="colour and source excerpts (default: on a terminal)")
    add("--cache", action=argparse.BooleanOptionalAction, help="reuse results for unchanged files (default: yes)")
    add("--cache-dir", type=path_in, metavar="DIR", help="default: .devtypes_cache in the project's root")
    add(
        "--jobs", "-j", type=count_in, metavar="N", help="check in N processes (default: one a core, as the work needs)"
    )


def paths_for(options: argparse.Namespace) -> list[Path]:
    """The paths to check. "-" is standard input, for which this sets `stdin_filename`."""
    dash = path_in("-")
    if dash in options.paths:
        options.stdin_filename = options.stdin_filename or dash
    if options.watch and (options.stdin_filename or options.update_baseline):
        raise SettingsError("--watch goes neither with standard input nor with --update-baseline")
    if options.watch and options.fix:
        raise SettingsError("--watch does not go with --fix, which would rewrite files that are being edited")
    if options.stdin_filename is None:
        return options.paths or [Path.cwd()]
    if set(options.paths) - {dash, options.stdin_filename} or os.path.isdir(options.stdin_filename):
        raise SettingsError("standard input is checked by itself, under the name of a file")
    return [options.stdin_filename]


def settings_for(options: argparse.Namespace, paths: Sequence[Path]) -> Settings:
    """A flag that can be repeated adds to its setting; any other replaces it."""
    settings = read_settings(options.config) if options.config else load_settings(Path(os.path.commonpath(paths)))
    changes: dict[str, Any] = {}
    for field in dataclasses.fields(Settings):
        flag = getattr(options, field.name, None)
        if flag is not None:
            changes[field.name] = (*getattr(settings, field.name), *flag) if isinstance(flag, list) else flag
    if options.exclude:
        changes["exclude"] = (
            *settings.exclude,
            *(each for word in options.exclude for each in _patterns(word, settings)),
        )
    overruled = set(options.disable or ()).difference(options.enable or ())
    changes["enable"] = tuple(code for code in changes.get("enable", settings.enable) if code not in overruled)
    # Scripts deep in a named directory import the packages at its top.
    tops = [path for path in paths if os.path.isdir(path) and not os.path.exists(path / "__init__.py")]
    changes["search_path"] = (*changes.get("search_path", settings.search_path), *tops)
    return dataclasses.replace(settings, **changes)


def _patterns(word: str, settings: Settings) -> list[str]:
    """A word is a pattern from the project's root, and also the path that a shell completed it to."""
    sign, name = ("!", word[1:]) if word.startswith("!") else ("", word)
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if name and os.path.lexists(path):
        inside = Path(os.path.realpath(path.parent), path.name)  # The shell's working directory may hold a link.
        return [word, *(sign + pattern_for(each, settings.root) for each in (path, inside))]
    if relative := _RELATIVE.match(name):
        start = pattern_for(Path(os.path.abspath(relative[0])), settings.root)
        return [f"{sign}{start.removesuffix('/.')}/{name[relative.end() :]}"]
    return [word]


def path_in(word: str) -> Path:
    if not word:
        raise argparse.ArgumentTypeError("a path cannot be empty")
    return Path(os.path.abspath(word))


def count_in(word: str) -> int:
    if not word.isdecimal():
        raise argparse.ArgumentTypeError(f"{word} is not a whole number")
    return int(word)


def _environment(word: str) -> Path:
    """A bare "python3" is the one that the shell would run."""
    return path_in(word if os.path.lexists(word) else shutil.which(word) or word)


def _directory(word: str) -> Path:
    if not os.path.isdir(word):
        raise argparse.ArgumentTypeError(f"{word} is not a directory")
    return path_in(word)


def codes_in(word: str) -> list[str]:
    codes = word.replace(",", " ").split()
    for code in codes:
        if code not in CODES:
            raise argparse.ArgumentTypeError(f'there is no code "{code}"; {nearest_hint(code, CODES)}')
    return codes
