"""Patterns in the style of .gitignore, each set anchored at a directory."""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path


class Patterns:
    def __init__(self, root: Path, lines: Iterable[str]) -> None:
        self.root = root
        self._spec = None
        if lines := [line for line in lines if line.strip() and not line.startswith("#")]:
            from pathspec import GitIgnoreSpec  # A project without patterns starts faster without it.

            sound = []
            for line in lines:
                with contextlib.suppress(ValueError, re.error):  # As in git, a malformed pattern matches nothing.
                    GitIgnoreSpec.from_lines([line])
                    sound.append(line)
            self._spec = GitIgnoreSpec.from_lines(sound)

    @classmethod
    def read(cls, root: Path, file: Path) -> "Patterns":
        try:
            text = file.read_text("utf-8-sig", "surrogateescape") if file.is_file() else ""
        except OSError:
            text = ""
        return cls(root, text.split("\n"))

    def __bool__(self) -> bool:
        return self._spec is not None

    def verdict(self, path: Path, is_directory: bool = False) -> bool | None:
        """True to leave a path out, False where a "!" pattern keeps it, None where no pattern speaks of it."""
        if self._spec is None or path == self.root:
            return None
        # Outside the root, only patterns that are anchored nowhere can match.
        name = path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else f"..{path.as_posix()}"
        return self._spec.check_file(name + "/" * is_directory).include
