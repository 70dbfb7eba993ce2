"""The file that `--output` names. It never replaces anything but an earlier report."""

import json
import os
import re
import stat
from pathlib import Path

from devtypes._core.atomic import write_atomically
from devtypes._core.codes import CODES
from devtypes._core.errors import DevtypesError
from devtypes._core.settings import Settings
from devtypes._diagnostics.display import shown

_CODE_SUFFIXES = (".py", ".pyi", ".pyw", ".pyx", ".ipynb", ".sh", ".toml", ".cfg", ".ini", ".yaml", ".yml")
"""A file with such a name is source or settings even while it is empty, as `__init__.py` often is."""
_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
_HEAD_BYTES = 2**20
_CODE = "|".join(map(re.escape, CODES))
_FIRST_LINE = re.compile(
    rf"""(
        .*:\d+:\ (error|warning):\ .*\ \ \[({_CODE})\]$     # text
      | .*:\d+:\ note:\ Revealed\ device
      | devtypes:\ error:
      | No\ device\ errors\ found | Nothing\ was\ checked
      | ::(error|warning|notice)\ .*title=devtypes          # github
      | \ *\d+\ \ ({_CODE})\  | Devices\ were\ known\ in\   # statistics
    )""",
    re.VERBOSE,
)
_SARIF = re.compile(r'\s*\{\s*"\$schema":[^{]*\{\s*"tool":\s*\{\s*"driver":\s*\{\s*"name":\s*"devtypes"')
_GITLAB = re.compile(r'\s*\[\s*(\]\s*$|\{\s*"check_name":\s*"devtypes/)')
_SAVED = re.compile(r'\{"devtypes_results": \d')
_JSON_KEYS = ({"file", "line", "end_column", "code", "related"}, {"codes", "operations", "operations_known"})


class OutputError(DevtypesError):
    """The report cannot be written where the user asked."""


class OutputFile:
    """Where a report is to go. Making one raises OutputError if that would fail, or would destroy something."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._path, self._settings = path, settings
        self._refuse_if_precious()
        folder = Path(os.path.realpath(path)).parent
        if not self._is_stream() and not os.access(folder, os.W_OK):
            cause = "its directory is read-only" if os.path.isdir(folder) else "its directory does not exist"
            raise OutputError(f"cannot write {shown(path)}: {cause}")

    def start(self, unfinished_report: str) -> None:
        """Replace an earlier report at once, so that it cannot pass for that of a run which is killed."""
        if self._is_stream():
            return
        if unfinished_report:
            self.write(unfinished_report)
            return
        # JSON has no way to say that a run did not finish, and an empty file would say that it found nothing.
        try:
            if os.path.exists(self._path) and os.path.getsize(self._path):
                self.write("")  # This refuses a read-only file.
                os.unlink(os.path.realpath(self._path))
        except OSError as error:
            raise OutputError(f"cannot write {shown(self._path)}: {error.strerror}") from None

    def write(self, report: str) -> None:
        """Write the report in one step."""
        self._refuse_if_precious()  # The program may have saved a file of its own there since the start.
        data = report.encode("utf-8", "backslashreplace")
        try:
            if self._is_stream():
                with open(self._path, "ab") as stream:
                    stream.write(data)
            else:
                write_atomically(self._path, data)
        except OSError as error:
            raise OutputError(f"cannot write {shown(self._path)}: {error.strerror}") from None

    def _is_stream(self) -> bool:
        """Return whether the path is a pipe, a terminal or an open descriptor, which is written and not replaced."""
        try:
            mode = os.stat(self._path).st_mode
        except OSError:
            return False
        return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or os.fspath(self._path).startswith(_DESCRIPTORS)

    def _refuse_if_precious(self) -> None:
        if not self._is_stream() and (what := self._what_is_there()) is not None:
            raise OutputError(f"the findings would overwrite {shown(self._path)}, which is {what}; name another file")

    def _what_is_there(self) -> str | None:
        """Describe what a report would destroy, or return None if it would destroy nothing."""
        target = Path(os.path.realpath(self._path))
        for what, path in (("the baseline", self._settings.baseline), ("the settings", self._settings.config)):
            if path is not None and Path(os.path.realpath(path)) == target:
                return what
        if any(path.suffix.lower() in _CODE_SUFFIXES for path in (self._path, target)):
            return "named as source code or settings are"
        if not os.path.exists(target):
            return None
        if not os.path.isfile(target):
            return "not a regular file"
        if self._settings.format == "sarif" and target.suffix == ".sarif":
            return None
        try:
            with open(target, "rb") as file:
                head = file.read(_HEAD_BYTES).decode("utf-8-sig", "replace")
        except OSError as error:
            return f"unreadable ({error.strerror})"
        return None if _is_report(head) else "not an earlier report of devtypes"


def _is_report(head: str) -> bool:
    """Return whether a file that starts with `head` is empty, a devtypes report in any format, or saved results."""
    first_line = head.partition("\n")[0].removesuffix("\r")
    if _SAVED.match(head):
        return True
    if not head.strip() or _FIRST_LINE.match(first_line[:10_000]) or _SARIF.match(head) or _GITLAB.match(head):
        return True
    try:
        row = json.loads(first_line)
    except (ValueError, RecursionError):
        return False
    return isinstance(row, dict) and any(keys <= row.keys() for keys in _JSON_KEYS)
