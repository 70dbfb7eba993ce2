"""Loads a command's settings from `[tool.devtypes]` in pyproject.toml, and applies command-line flags over them."""

import dataclasses
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from devtypes._core.hardware import Accelerator
from devtypes._core.options import OPTIONS, SettingsError
from devtypes._core.values import nearest_hint

_BY_KEY = {option.key: option for option in OPTIONS if option.key is not None}
_REPLACED_LISTS = ("packages",)
"""The lists whose flag replaces the setting. Every other list's flag adds to it."""


@dataclasses.dataclass(frozen=True)
class Settings:
    """The value of each option that `options.py` describes. Paths are absolute; None leaves the choice to a command."""

    root: Path
    """The directory that relative paths and patterns start from."""
    flags: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)
    """The values that came from the command line, by the names of their fields."""

    # Findings.
    exclude: tuple[str, ...] = ()
    enable: tuple[str, ...] = ()
    disable: tuple[str, ...] = ()
    disabled_guesses: tuple[str, ...] = ()
    min_confidence: str = "likely"
    min_coverage: float | None = None
    baseline: Path | None = None
    update_baseline: bool = False
    fix: bool = False
    diff: bool = False
    unsafe_fixes: bool = False

    # Output.
    format: str = "text"
    output: Path | None = None
    html: Path | None = None
    save: Path | None = None
    statistics: bool = False
    color: str = "auto"
    verbose: bool = False

    # The project.
    config: Path | None = None
    gitignore: bool = True
    stubs: tuple[Path, ...] = ()
    search_path: tuple[Path, ...] = ()
    python: Path | None = None
    packages: tuple[str, ...] = ()
    only: Literal["devices"] | None = None
    cache: bool = True
    cache_dir: Path | None = None
    jobs: int | None = None

    # Auditing.
    tests: bool = True
    scripts: tuple[str, ...] = ()

    # Checking.
    stdin_filename: Path | None = None
    watch: bool = False

    # Probing.
    inputs: tuple[str, ...] = ()
    only_classes: tuple[str, ...] = ()
    probe_arguments: tuple[Path, str] | None = None
    timeout: float = 60
    memory_limit: int = 4 * 2**30

    # Running.
    on: str | None = None
    accelerator: Accelerator | None = None
    gpus: int | None = None
    real: bool = False
    default_gpu: int | None = None
    gpu_memory: int | None = None
    keep_going: bool = False
    max_batches: int | None = None
    scenarios: tuple[str, ...] = ()
    """Those that the user has chosen. With none, the default ones run."""
    allow_writes: bool = False
    strict: bool = False
    transfers: str | None = None
    syncs: str | None = None
    frameworks: str | None = None
    report: bool = False

    def with_flags(self, flags: Mapping[str, Any]) -> "Settings":
        """Return a copy with command-line flags applied. A repeatable flag adds to its setting; others replace it."""
        changes = dict(flags)
        for name, value in flags.items():
            if isinstance(value, tuple) and name not in _REPLACED_LISTS:
                changes[name] = (*getattr(self, name), *value)
        # Enabling a code overrides disabling it, except where a flag disables what only a setting enables.
        overruled = set(flags.get("disable", ())).difference(flags.get("enable", ()))
        changes["enable"] = tuple(code for code in changes.get("enable", self.enable) if code not in overruled)
        return dataclasses.replace(self, flags=flags, **changes)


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


def _read_table(file: Path, required: bool) -> dict[str, Any] | None:
    """Return a file's `[tool.devtypes]` table, or None if it has none."""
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
        if key not in _BY_KEY:
            raise SettingsError(f'{file}: [tool.devtypes] has no setting "{key}"; {nearest_hint(key, _BY_KEY)}')
        option = _BY_KEY[key]
        try:
            values[option.attribute] = option.value.read_setting(value, file.parent)
        except ValueError as error:
            raise SettingsError(f'{file}: [tool.devtypes] "{key}" {error}') from None
    values["exclude"] = tuple(map(_anchored, values.get("exclude", ())))
    return Settings(root=file.parent, **values)


def _anchored(pattern: str) -> str:
    """Turn the gitignore pattern "./name", which matches nothing, into "/name", which matches `name` in the root."""
    return pattern.replace("./", "/", 1) if pattern.startswith(("./", "!./")) else pattern
