"""Reads and parses source files on demand, and finds the file behind an import."""

import contextlib
import json
import os
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from devtypes._core.sources import SourceError, parse
from devtypes._source.recording import WHOLE
from devtypes._static.source.index import Source
from devtypes._static.source.reads import Reads, kind_of

# Enough for the modules that a package's files share, and a bound on memory in a large one.
_KEPT_CHARACTERS = 8_000_000


class Trees:
    """Caches the most recently used files in parsed form. A resident process keeps them from one check to the next."""

    def __init__(self) -> None:
        self._parsed: OrderedDict[Path, tuple[str, Source]] = OrderedDict()
        self._kept = 0

    def parse(self, path: Path, text: str) -> Source:
        old_text, source = self._parsed.get(path, ("", None))
        if source is None or text != old_text:
            source = Source(path, text)
            self._parsed[path] = text, source
            self._kept += len(text) - len(old_text)
        self._parsed.move_to_end(path)
        while self._kept > _KEPT_CHARACTERS and len(self._parsed) > 1:
            self._kept -= len(self._parsed.popitem(last=False)[1][0])
        return source

    def recent(self, path: Path) -> Source | None:
        if path not in self._parsed:
            return None
        self._parsed.move_to_end(path)
        return self._parsed[path][1]


class Sources:
    """Loads source files on demand for one snapshot of the file system, and records what was read since `begin`."""

    def __init__(self, search_paths: Sequence[Path], read: Callable[[Path], str], trees: Trees | None = None) -> None:
        self._search_paths = list(search_paths)
        self._read = read
        self._trees = trees or Trees()
        self._current: set[Path] = set()
        """The files whose kept trees are of this moment."""
        self._kinds: dict[str, str] = {}
        self._found: dict[tuple[Path, str], tuple[Path | None, dict[str, str]]] = {}
        self._roots: dict[Path, tuple[list[Path], dict[str, str]]] = {}
        self._loaded: dict[Path, Source | None] = {}
        self._probes: dict[str, str] = {}

    def load(self, path: Path, text: str | None = None) -> Source:
        """Return the parsed file at `path`, or the parsed `text` in its place."""
        if text is not None and not self._is_on_disk(path, text):
            return Source(path, text)
        source = self._loaded.setdefault(path, None)
        if source is None:
            source = self._trees.recent(path) if path in self._current else None
            source = self._loaded[path] = source or self._trees.parse(path, self._read(path) if text is None else text)
            self._current.add(path)
            source.asked = set()
        return source

    def try_load(self, path: Path) -> Source | None:
        """Return the parsed file at `path`, or None if it cannot be read.

        A broken file is reported when it is checked itself.
        """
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
        """Return the folders in which an absolute import in `importer` is looked for."""
        directory = importer.parent
        if directory not in self._roots:
            root, probes = directory, dict[str, str]()
            while root != root.parent and self.probe(root / "__init__.py", probes) == "file":
                root = root.parent
            self._roots[directory] = [root, *(path for path in self._search_paths if path != root)], probes
        roots, probes = self._roots[directory]
        self._probes |= probes
        return roots

    def find(self, directory: Path, name: str) -> Path | None:
        """Return the file of the module `name` in `directory`, or its folder if it has no file, or None."""
        if (directory, name) not in self._found:
            folder, probes = directory / name, dict[str, str]()
            places = ((folder / "__init__.py", "file"), (directory / f"{name}.py", "file"), (folder, "directory"))
            found = next((path for path, kind in places if self.probe(path, probes) == kind), None)
            self._found[directory, name] = found, probes
        found, probes = self._found[directory, name]
        self._probes |= probes
        return found

    def probe(self, path: Path, probes: dict[str, str] | None = None) -> str:
        """Return whether `path` is a "file", a "directory" or neither (""), and record that it was asked.

        Every look at the file system goes through here, to be recorded.
        """
        name = os.fspath(path)
        if name not in self._kinds:
            self._kinds[name] = kind_of(name)
        kind = (self._probes if probes is None else probes)[name] = self._kinds[name]
        return kind

    def begin(self) -> None:
        """Start recording the files and paths that the next analysis reads."""
        self._loaded, self._probes = {}, {}

    def take_reads(self, checked: Path, shown: Iterable[str] = ()) -> Reads:
        """Stop recording, and return what the analysis of `checked` has read.

        Its result cites lines of the files `shown`, so it depends on the whole of those.
        """
        loaded, probes, whole = self._loaded, self._probes, set(shown)
        self.begin()
        files: dict[str, str | None] = {}
        for path, source in loaded.items():
            if path == checked:
                continue
            if source is None or WHOLE in source.asked or str(path) in whole:
                files[str(path)] = None
            else:
                files[str(path)] = json.dumps([(asked, source.answer(asked)) for asked in sorted(source.asked)])
        return Reads(files, probes)

    def still_answers(self, path: Path, answers: str) -> bool:
        """Return whether an edited file still gives the same results for the lookups that a cached analysis made in it.

        `answers` holds those lookups, as `take_reads` recorded them.
        """
        source = self.try_load(path)
        self.begin()
        recorded = (pair for line in answers.split("\n") for pair in json.loads(line))
        return source is not None and all(source.answer(tuple(asked)) == old for asked, old in recorded)
