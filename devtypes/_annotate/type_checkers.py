"""Runs mypy and pyright on a copy of the project, to learn whether new annotations would give new errors.

A checker reads more of a function once it has a type in its signature, and only it can tell what it then finds.
"""

import ast
import json
import os
import shutil
import subprocess
import sysconfig
import time
import warnings
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from devtypes._annotate.objections import Objection, quoted_names
from devtypes._source.syntax import Definition, last_name
from devtypes._static.inferred import RESULT

NAMES = ("mypy", "pyright")
_SETTINGS = ("pyproject.toml", "pyrightconfig.json", "mypy.ini", ".mypy.ini", "setup.cfg")
_SIGNATURE = b"<signature>"
_ABOUT_RESULTS = (
    *("return", "return-value", "no-any-return", "empty-body", "override"),
    *("reportReturnType", "reportIncompatibleMethodOverride"),
)
"""The errors that a function's result type alone may have caused."""


class CheckerFailed(Exception):
    """Raised with the reason why a type checker gave no list of errors."""


class _Error(NamedTuple):
    file: str
    line: int
    code: str
    message: str


def find(name: str) -> str | None:
    """Return the program of a type checker, from the PATH or from beside this Python, or None if it is not there."""
    return shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts"))


class Mirror:
    """A folder that looks like the project: the files to annotate are copies, and all else is a link."""

    def __init__(self, folder: Path, root: Path, originals: Mapping[Path, bytes]) -> None:
        self.folder, self._top = folder, Path(os.path.commonpath([root, *(path.parent for path in originals)]))
        self._written: dict[Path, bytes] = {}
        self._clock = 0
        self.root = self.copy_of(root)
        folders = {root, *(up for path in (root, *originals) for up in path.parents if up.is_relative_to(self._top))}
        for original in folders:
            self.copy_of(original).mkdir(parents=True, exist_ok=True)
        self.show(originals)  # Before any link is made, so that nothing is ever written through one.
        for entry in (entry for original in folders for entry in original.iterdir()):
            if os.path.lexists(self.copy_of(entry)):
                continue
            if entry.name in _SETTINGS and entry.is_file():
                shutil.copyfile(entry, self.copy_of(entry))  # A checker would take a link's target for the root.
            else:
                self._link(entry)

    def _link(self, entry: Path) -> None:
        try:
            self.copy_of(entry).symlink_to(entry, entry.is_dir())
        except OSError:  # Windows lets few users make links.
            if entry.is_file() and entry.suffix in (".py", ".pyi"):
                shutil.copyfile(entry, self.copy_of(entry))

    def copy_of(self, path: Path) -> Path:
        """Return where a path of the project is in the mirror."""
        return self.folder / (self._top.name or "top") / path.relative_to(self._top)

    def show(self, contents: Mapping[Path, bytes]) -> None:
        """Give the files to annotate these contents."""
        self._clock = max(self._clock + 1, int(time.time()))  # mypy tells a change by the whole second.
        for path, content in contents.items():
            if self._written.get(path) != content:
                self.copy_of(path).write_bytes(content)
                os.utime(self.copy_of(path), (self._clock, self._clock))
                self._written[path] = content


def errors(name: str, program: str, mirror: Mirror, contents: Mapping[Path, bytes]) -> list[Objection]:
    """Return what a type checker, with the project's own settings, reports in files with these contents."""
    mirror.show(contents)
    trees = {path: tree for path, content in contents.items() if (tree := _parsed(content)) is not None}
    originals = {os.path.realpath(mirror.copy_of(path)): path for path in trees}
    found: dict[Hashable, Objection] = {}
    for number, error in enumerate((_mypy if name == "mypy" else _pyright)(program, mirror, list(originals))):
        path = originals.get(os.path.realpath(mirror.root / error.file))
        if path is not None and (objection := _objection(name, error, path, trees[path], contents[path])) is not None:
            # mypy says a thing once a line, and so more often in a signature that has been broken into several.
            is_in_signature = isinstance(objection.identity, tuple) and _SIGNATURE in objection.identity
            found[(objection.identity, error.message) if is_in_signature else number] = objection
    return list(found.values())


def _parsed(content: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(content)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _mypy(program: str, mirror: Mirror, files: list[str]) -> Iterator[_Error]:
    by_module = {_module_name(Path(file)): file for file in reversed(files)}  # mypy refuses two of one name.
    listing = mirror.folder / "files for mypy.txt"
    listing.write_text("\n".join(sorted(by_module.values())), "utf-8")
    for line in _output([program, "--output=json", f"@{listing}"], mirror.root).splitlines():
        if line.startswith("{") and (error := json.loads(line))["severity"] == "error":
            yield _Error(error["file"], error["line"], error["code"], error["message"])


def _module_name(file: Path) -> tuple[str, ...]:
    names = [] if file.stem == "__init__" else [file.stem]
    while ((file := file.parent) / "__init__.py").exists() and file.name:
        names.append(file.name)
    return tuple(names)


def _pyright(program: str, mirror: Mirror, files: list[str]) -> Iterator[_Error]:
    output = _output([program, "--outputjson", "-"], mirror.root, "\n".join(files))
    try:
        report, _ = json.JSONDecoder().raw_decode(output, output.index('{\n    "version"'))
    except ValueError:
        raise CheckerFailed("it printed no report") from None
    for error in report["generalDiagnostics"]:
        if error["severity"] != "information" and "range" in error:
            yield _Error(error["file"], error["range"]["start"]["line"] + 1, error.get("rule", ""), error["message"])


def _output(command: list[str], folder: Path, given: str = "") -> str:
    """Run a checker and return what it prints. Both exit with 1 for errors, and with more if they could not check."""
    # pyright asks the first Python on the PATH where the packages are. Its wrapper would ask PyPI for a newer version.
    path = os.pathsep.join([os.path.dirname(command[0]), os.environ.get("PATH", "")])
    environment = os.environ | {"PATH": path, "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, input=given.encode(), capture_output=True, check=False
        )
    except OSError as error:
        raise CheckerFailed(error.strerror or str(error)) from None
    output, complaints = (stream.decode(errors="replace").strip() for stream in (done.stdout, done.stderr))
    if done.returncode not in (0, 1) or (done.returncode and not output):
        raise CheckerFailed(f"it exited with {done.returncode}: {(complaints or output).rpartition(chr(10))[2]}")
    return output


def _objection(checker: str, error: _Error, path: Path, tree: ast.Module, content: bytes) -> Objection | None:
    """Return the objection that an error is, or None if it is only that the checker cannot find devtypes."""
    names, function = [], None
    for node in _definitions_around(tree, error.line):
        names.append(node.name)
        if isinstance(node, Definition):
            function = node
            break
    line = b"".join(content.splitlines()[error.line - 1 : error.line]).strip()
    if function is None and line.startswith((b"import devtypes", b"from devtypes ")):
        return None
    # The lines that tags change are known by their kind, and the others by their text.
    is_signature = function is not None and error.line < max(function.body[0].lineno, function.lineno + 1)
    place = _SIGNATURE if is_signature else line if function else line.partition(b":")[0].partition(b" import ")[0]
    used = (last_name(node) for node in ast.walk(function or tree) if isinstance(node, (ast.Name, ast.Attribute)))
    return Objection(
        (path, ".".join(names), place, error.code),
        str(path),
        ".".join(names),
        f"{checker} would report: {error.message.splitlines()[0]}",
        quoted_names(error.message),
        frozenset(used),
        result=RESULT if error.code in _ABOUT_RESULTS else "",
    )


def _definitions_around(tree: ast.Module, line: int) -> Iterator[Definition | ast.ClassDef]:
    """Yield the classes and functions that a line is in, the outermost first."""
    for node in ast.walk(tree):
        if isinstance(node, (Definition, ast.ClassDef)):
            first = min(part.lineno for part in (node, *node.decorator_list))
            if first <= line <= (node.end_lineno or line):
                yield node
