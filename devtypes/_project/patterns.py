"""Patterns in the style of .gitignore, each set anchored at a directory."""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path

_END = "/\0"
"""pathspec lets a pattern match all that lies under a match, which git does not. No path holds this, so it pins."""
_UNESCAPED_SPACES = re.compile(r"(?<!\\) +$")
_SPECIAL = re.compile(r"[\\*?\[ ]")


class Patterns:
    """The patterns of one .gitignore file or `exclude` setting, which apply from `root` down."""

    def __init__(self, root: Path, lines: Iterable[str]) -> None:
        self.root = root
        self._rules: list[tuple[re.Pattern[str], bool, bool]] = []
        """Last first: what each matches, whether it leaves that out, and whether it is for directories only."""
        for line in reversed([line for line in lines if line.strip() and not line.startswith("#")]):
            with contextlib.suppress(ValueError, re.error):  # As in git, a malformed pattern matches nothing.
                self._add(_UNESCAPED_SPACES.sub("", line))

    def _add(self, line: str) -> None:
        from pathspec import GitIgnoreSpec  # A project without patterns starts faster without it.

        pattern = line.removeprefix("!").removesuffix("/")
        if pattern:
            pattern = ("" if "/" in pattern else "**/") + pattern + ("/*" if pattern.endswith("/**") else "")
            for compiled in GitIgnoreSpec.from_lines([pattern + _END]).patterns:
                if compiled.regex is not None:
                    self._rules.append((compiled.regex, not line.startswith("!"), line.endswith("/")))

    @classmethod
    def read(cls, root: Path, file: Path) -> "Patterns":
        """Read the patterns of a file. A file that is missing or unreadable has none."""
        try:
            text = file.read_text("utf-8-sig", "surrogateescape") if file.is_file() else ""
        except OSError:
            text = ""
        return cls(root, text.split("\n"))

    def __bool__(self) -> bool:
        return bool(self._rules)

    def verdict(self, path: Path, is_directory: bool = False) -> bool | None:
        """Return True if a pattern excludes this very path, False if a "!" pattern keeps it, and otherwise None."""
        if not self._rules or path == self.root:
            return None
        name = _name(path, self.root) + _END
        matching = (out for regex, out, only in self._rules if (is_directory or not only) and regex.match(name))
        return next(matching, None)

    def cover(self, path: Path, is_directory: bool = False) -> bool:
        """Return whether a path is excluded, by the nearest pattern for it or for a directory above it."""
        verdict = self.verdict(path, is_directory)
        for above in path.parents if self._rules else ():
            if verdict is not None or self.root.is_relative_to(above):
                break
            verdict = self.verdict(above, True)
        return bool(verdict)


def pattern_for(path: Path, root: Path) -> str:
    """Return the pattern that matches this path and no other."""
    return "/" + _SPECIAL.sub(r"\\\g<0>", _name(path, root))


def _name(path: Path, root: Path) -> str:
    """Return the name under which a path is matched.

    A path outside the root gets one that only unanchored patterns, and those of `pattern_for`, can match.
    """
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else f"..{path.as_posix()}"
