"""Reading files, and the search for the file behind an import."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path

from devtypes._core.sources import SourceError, parse
from devtypes._static.source.index import Source

# Enough for the modules that a package's files share, and a bound on memory in a large one.
_KEPT_CHARACTERS = 8_000_000


class Sources:
    """Reads and parses files on demand, and keeps the recently used ones."""

    def __init__(self, search_paths: Sequence[Path], read: Callable[[Path], str]) -> None:
        self._search_paths = list(search_paths)
        self._read = read
        self._parsed: OrderedDict[Path, Source] = OrderedDict()
        self._kept = 0
        self._found: dict[tuple[Path, str], tuple[Path | None, list[str]]] = {}
        self._roots: dict[Path, list[Path]] = {}

    def load(self, path: Path, text: str | None = None) -> Source:
        """Parse `path`, or `text` in its place."""
        known = self._parsed.get(path)
        if known is not None and (text is None or text == known.text):
            self._parsed.move_to_end(path)
            return known
        if text is not None and not self._is_on_disk(path, text):
            return Source(path, text)
        source = self._parsed[path] = Source(path, self._read(path) if text is None else text)
        self._kept += len(source.text) - (len(known.text) if known else 0)
        while self._kept > _KEPT_CHARACTERS and len(self._parsed) > 1:
            self._kept -= len(self._parsed.popitem(last=False)[1].text)
        return source

    def try_load(self, path: Path) -> Source | None:
        """Parse a file that another imports. One that is broken is reported when it is checked itself."""
        try:
            return self.load(path)
        except (OSError, ValueError, SyntaxError, RecursionError):
            return None
        except (MemoryError, SystemError):
            with contextlib.suppress(SourceError):  # The file is too deep, or else memory has really run out.
                parse(self._read(path))
                raise MemoryError from None
            return None

    def _is_on_disk(self, path: Path, text: str) -> bool:
        try:
            return self._read(path) == text
        except (OSError, ValueError, SyntaxError):
            return False

    def roots(self, importer: Path) -> list[Path]:
        """Where an absolute import in `importer` is looked for."""
        directory = importer.parent
        if directory not in self._roots:
            root = directory
            while root != root.parent and (root / "__init__.py").is_file():
                root = root.parent
            self._roots[directory] = [root, *(path for path in self._search_paths if path != root)]
        return self._roots[directory]

    def find(self, directory: Path, name: str) -> tuple[Path | None, list[str]]:
        """The file of module `name` in `directory`, or its folder if it has none; and the paths that decide it."""
        key = (directory, name)
        if key not in self._found:
            folder = directory / name
            files = [folder / "__init__.py", directory / f"{name}.py"]
            try:
                found = next((file for file in files if file.is_file()), folder if folder.is_dir() else None)
            except OSError:
                found = None
            self._found[key] = (found, [str(file) for file in files])
        return self._found[key]
