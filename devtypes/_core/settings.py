"""The `[tool.devtypes]` table of a project's pyproject.toml. Each key is named as its flag is."""

import dataclasses
import os
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

from devtypes._core.codes import CODES
from devtypes._core.errors import DevtypesError
from devtypes._core.hardware import ACCELERATORS, Accelerator, parse_size

FORMATS = ("text", "json", "github", "sarif")
COLORS = ("auto", "always", "never")
CONFIDENCES = ("possible", "likely", "certain", "seen")
"""From least to most."""
LEVELS = ("allow", "log", "raise")


class SettingsError(DevtypesError):
    """A setting is unknown or has a wrong value, or its file cannot be read."""


@dataclasses.dataclass(frozen=True)
class Settings:
    """What a project asks for. Paths are absolute; None leaves the choice to the front end."""

    root: Path
    """The directory that relative paths and patterns start from."""

    # The static checkers.
    exclude: tuple[str, ...] = ()
    gitignore: bool = True
    enable: tuple[str, ...] = ()
    disable: tuple[str, ...] = ()
    stubs: tuple[Path, ...] = ()
    search_path: tuple[Path, ...] = ()
    python: Path | None = None
    baseline: Path | None = None
    min_confidence: str = "likely"
    disabled_guesses: tuple[str, ...] = ()
    unsafe_fixes: bool = False
    format: str = "text"
    color: str = "auto"
    cache: bool = True
    cache_dir: Path | None = None
    jobs: int | None = None

    # `devtypes run` and pytest.
    gpus: int | None = None
    accelerator: Accelerator | None = None
    gpu_memory: int | None = None
    strict: bool = False
    report: bool = False
    keep_going: bool = False
    max_batches: int | None = None
    allow_writes: bool = False
    default_gpu: int | None = None
    packages: tuple[str, ...] = ()
    only: Literal["devices"] | None = None
    transfers: str | None = None
    syncs: str | None = None
    frameworks: str | None = None


def load_settings(start: Path | None = None, default_root: Path | None = None) -> Settings:
    """Read the nearest `[tool.devtypes]` at or above `start` (the working directory), within its repository."""
    start = (start or Path.cwd()).absolute()
    project: Path | None = None
    for directory in (start, *start.parents):
        file = directory / "pyproject.toml"
        if os.path.isfile(file):
            project = project or directory
            table = _read_table(file, required=False)
            if table is not None:
                return _from_table(table, file)
        if os.path.exists(directory / ".git"):
            return Settings(root=project or directory)
    return Settings(root=project or default_root or Path.cwd())


def read_settings(file: Path) -> Settings:
    """Read the settings of one TOML file, which must have a `[tool.devtypes]` table."""
    table = _read_table(file, required=True)
    if table is None:
        raise SettingsError(f"{file}: there is no [tool.devtypes] table")
    return _from_table(table, file.absolute())


def nearest_hint(word: str, choices: Iterable[str]) -> str:
    """Say which of `choices` was probably meant."""
    from difflib import get_close_matches  # Only errors need it.

    return f'did you mean "{get_close_matches(word.lower().replace("_", "-"), list(choices), 1, 0)[0]}"?'


def _read_table(file: Path, required: bool) -> dict[str, Any] | None:
    try:
        content = file.read_bytes()
        # Another tool's broken file is not ours to complain of. UTF-16 has a zero byte beside each letter.
        if not required and b"devtypes" not in content.replace(b"\0", b""):
            return None
        tools = tomllib.loads(content.decode("utf-8-sig")).get("tool")
    except OSError as error:
        raise SettingsError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{file}: TOML must be saved as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{file}: invalid TOML: {error}") from None
    table = tools.get("devtypes") if isinstance(tools, dict) else None
    if table is not None and not isinstance(table, dict):
        raise SettingsError(f"{file}: tool.devtypes must be a table")
    return table


def _from_table(table: dict[str, Any], file: Path) -> Settings:
    values: dict[str, Any] = {}
    for key, value in table.items():
        if key not in _READERS:
            raise SettingsError(f'{file}: [tool.devtypes] has no setting "{key}"; {nearest_hint(key, _READERS)}')
        try:
            values["disabled_guesses" if key == "disable-guesses" else key.replace("-", "_")] = _READERS[key](
                value, file.parent
            )
        except ValueError as error:
            raise SettingsError(f'{file}: [tool.devtypes] "{key}" {error}') from None
    return Settings(root=file.parent, **values)


_Reader = Callable[[object, Path], object]


def _switch(value: object, root: Path) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"must be true or false, not {value!r}")
    return value


def _count(value: object, root: Path) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise ValueError(f"must be a whole number, 0 or more, not {value!r}")
    return value


def _text(value: object, root: Path) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError(f"must be text, not {value!r}")
    return value


def _pattern(value: object, root: Path) -> str:
    """To git, "./name" matches nothing. Whoever writes it means the root's own."""
    text = _text(value, root)
    return text.replace("./", "/", 1) if text.startswith(("./", "!./")) else text


def _path(value: object, root: Path) -> Path:
    return root / _text(value, root)


def _directory(value: object, root: Path) -> Path:
    path = _path(value, root)
    if not os.path.isdir(path):
        raise ValueError(f"names {path}, which is not a directory")
    return path


def _one_of(choices: Iterable[str]) -> _Reader:
    def read(value: object, root: Path) -> str:
        text = _text(value, root)
        if text not in choices:
            raise ValueError(f'cannot be "{text}"; {nearest_hint(text, choices)}')
        return text

    return read


def _list_of(read_item: _Reader) -> _Reader:
    def read(value: object, root: Path) -> tuple[object, ...]:
        return tuple(read_item(item, root) for item in (value if isinstance(value, list) else [value]))

    return read


_READERS: dict[str, _Reader] = {
    "exclude": _list_of(_pattern),
    "gitignore": _switch,
    "enable": _list_of(_one_of(CODES)),
    "disable": _list_of(_one_of(CODES)),
    "stubs": _list_of(_directory),
    "search-path": _list_of(_directory),
    "python": _path,
    "baseline": _path,
    "min-confidence": _one_of(CONFIDENCES),
    "disable-guesses": _list_of(_text),
    "allow-writes": _switch,
    "unsafe-fixes": _switch,
    "format": _one_of(FORMATS),
    "color": _one_of(COLORS),
    "cache": _switch,
    "cache-dir": _path,
    "jobs": _count,
    "gpus": _count,
    "accelerator": _one_of(ACCELERATORS),
    "gpu-memory": lambda value, root: parse_size(value),
    "strict": _switch,
    "report": _switch,
    "keep-going": _switch,
    "max-batches": _count,
    "default-gpu": _count,
    "packages": _list_of(_text),
    "only": _one_of(["devices"]),
    "transfers": _one_of(LEVELS),
    "syncs": _one_of(LEVELS),
    "frameworks": _one_of(LEVELS),
}
