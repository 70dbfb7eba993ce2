"""The types of value that an option takes. Each reads a value from the command line and from TOML alike."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from devtypes._core.hardware import parse_size


@dataclass(frozen=True)
class ValueType:
    """How an option's value is written and checked."""

    metavar: str
    """The value's name in a usage line. It is empty for a switch, which takes no value."""
    read: Callable[[object, Path], object]
    """Check a value and convert it, with relative paths starting at the given folder. It raises ValueError."""
    from_word: Callable[[str], object] = str
    """Turn a word of the command line into the value that TOML would give."""
    choices: Collection[str] = ()
    is_list: bool = False
    """Whether the setting is a list, and the flag may be repeated."""
    has_commas: bool = False
    """Whether one word of the command line may hold several items."""

    def read_setting(self, value: object, root: Path) -> object:
        """Validate and convert an option's value from TOML. A list of one item may be written as that item."""
        if not self.is_list:
            return self.read(value, root)
        return tuple(self.read(item, root) for item in (value if isinstance(value, list) else [value]))

    def read_flag(self, given: bool | str | list[str]) -> object:
        """Validate and convert the value that argparse has collected for a command-line flag."""
        if isinstance(given, bool):
            return given
        if isinstance(given, str):
            value = self.read(self.from_word(given), Path.cwd())
            return Path(os.path.abspath(value)) if isinstance(value, Path) else value
        words = " ".join(given).replace(",", " ").split() if self.has_commas else given
        return tuple(self.read_flag(word) for word in words)


def nearest_hint(word: str, choices: Iterable[str]) -> str:
    """Return 'did you mean "..."?' with the choice that is closest to a misspelt word."""
    from difflib import get_close_matches  # Only errors need it.

    return f'did you mean "{get_close_matches(word.lower().replace("_", "-"), list(choices), 1, 0)[0]}"?'


def text(metavar: str) -> ValueType:
    """Return a parser for an option whose value is any non-empty text."""
    return ValueType(metavar, _read_text)


def path(metavar: str) -> ValueType:
    """Return a parser for an option whose value is a path, which need not exist."""
    return ValueType(metavar, _read_path)


def function_in_file() -> ValueType:
    """Return a parser for an option written as "FILE:FUNCTION", which gives the file's path and the function's name."""

    def read(value: object, root: Path) -> tuple[Path, str]:
        file, _, name = _read_text(value, root).rpartition(":")
        if not file or not name.isidentifier():
            raise ValueError(f'must be a file and a function, as in "tests/probing.py:arguments", not {value!r}')
        if not os.path.isfile(root / file):
            raise ValueError(f"names {root / file}, which is not a file")
        return Path(os.path.abspath(root / file)), name

    return ValueType("FILE:FUNCTION", read)


def list_of(item: ValueType, has_commas: bool = False) -> ValueType:
    """Return a parser for an option whose value is a list, each element of which is parsed by `item`."""
    return replace(item, is_list=True, has_commas=has_commas)


def one_of(choices: Collection[str], metavar: str = "") -> ValueType:
    """Return a parser for an option whose value is one of `choices`. With a `metavar`, the usage does not list them."""

    def read(value: object, root: Path) -> str:
        word = _read_text(value, root)
        if word not in choices:
            raise ValueError(f'cannot be "{word}"; {nearest_hint(word, choices)}')
        return word

    return ValueType(metavar, read) if metavar else ValueType("{" + ",".join(choices) + "}", read, choices=choices)


def whole_number(least: int = 0) -> ValueType:
    """Return a parser for an option whose value is a whole number, `least` or more."""

    def read(value: object, root: Path) -> int:
        if type(value) is not int or value < least:
            raise ValueError(f"must be a whole number, {least} or more, not {value!r}")
        return value

    return ValueType("N", read, _as_number)


def number(metavar: str, is_allowed: Callable[[float], bool], allowed: str) -> ValueType:
    """Return a parser for an option whose value is a number that passes `is_allowed`. `allowed` describes that test."""

    def read(value: object, root: Path) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float) or not is_allowed(value):
            raise ValueError(f"must be a number {allowed}, not {value!r}")
        return value

    return ValueType(metavar, read, _as_number)


def _as_number(word: str) -> object:
    """Return the number that a word spells, or else the word, for the error to quote."""
    for convert in (int, float):
        try:
            return convert(word)
        except ValueError:
            continue
    return word


def _read_switch(value: object, root: Path) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"must be true or false, not {value!r}")
    return value


def _read_text(value: object, root: Path) -> str:
    if value == "":
        raise ValueError("cannot be empty")
    if not isinstance(value, str) or "\0" in value:
        raise ValueError(f"must be text, not {value!r}")
    return value


def _read_path(value: object, root: Path) -> Path:
    return root / _read_text(value, root)


def _read_directory(value: object, root: Path) -> Path:
    directory = _read_path(value, root)
    if not os.path.isdir(directory):
        raise ValueError(f"names {directory}, which is not a directory")
    return directory


def _find_program(word: str) -> str:
    """Return the word if it is a path, and otherwise the program that a shell would run for it, such as "python3"."""
    return word if os.path.lexists(word) else shutil.which(word) or word


SWITCH = ValueType("", _read_switch)
DIRECTORY = ValueType("DIR", _read_directory)
ENVIRONMENT = ValueType("PATH", _read_path, _find_program)
SIZE = ValueType("SIZE", lambda value, root: parse_size(value))
