"""Find the `# type: ignore[code]` and `# devtypes: ignore[code]` comments of a source."""

import contextlib
import io
import re
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from devtypes._core.codes import UNUSED_IGNORE
from devtypes._diagnostics.finding import Finding

_COMMENT = re.compile(r"""(?<!["'`])#\s*(type|devtypes):\s*ignore(?:\s*\[([^\]#]*)\]|(?![\w-]|\s*\[))""")
_DIRECTIVES = re.compile(r"(#\s*(noqa\b|(type|devtypes|ruff|flake8|pylint|mypy|pyright|pyre|fmt|isort):)[^#]*)*")
"""What may come before an ignore on a line of its own. Anything else is prose, or code that is commented out."""


@dataclass(frozen=True)
class Ignore:
    """One `# devtypes: ignore` or `# type: ignore` comment: its position and the error codes that it silences."""

    line: int
    codes: frozenset[str]
    """Empty for every code."""
    ours: bool
    """Whether it is addressed to devtypes, and not to type checkers at large."""
    start: int
    end: int
    """With `start`, its characters on the line, counted from 0."""


class Ignores:
    """The ignore comments of one file, and the lines that each covers.

    A comment covers findings that touch its line. On a line of its own, above all code, it covers the file.

    A formatter that wraps a statement moves its comment to the first line or the last. From there it covers the whole
    statement, unless it is a bare `# type: ignore`, which may well be meant for something else.
    """

    def __init__(self, text: str) -> None:
        self.reach: dict[Ignore, range] = {}
        """Each comment, with the lines of its statement, or of the file."""
        self._on_line: dict[int, list[Ignore]] = {}
        self._on_file: list[Ignore] = []
        if _COMMENT.search(text):
            # The tokenizer is stricter than the parser in places. The comments before such a place still count.
            with contextlib.suppress(tokenize.TokenError, SyntaxError):
                self._read(text)

    @classmethod
    def concerning(cls, text: str, findings: Sequence[Finding]) -> "Ignores":
        """Return a file's ignore comments, or none if a quick look shows that none can silence `findings`.

        Tokenizing costs as much as parsing.
        """
        codes = {finding.code for finding in findings}
        lines = {line for finding in findings for line in range(finding.line, finding.end_line + 1)}
        for number, line in enumerate(text.split("\n") if findings else (), 1):
            if "ignore" not in line:
                continue
            names_us = "devtypes" in line or any(code in line for code in codes)
            if names_us or number in lines or line.lstrip().startswith("#"):
                return cls(text)
        return cls("")

    def covering(self, finding: Finding) -> list[Ignore]:
        """Return the comments that silence a finding."""
        lines = range(finding.line, finding.end_line + 1)
        nearby = [ignore for line in lines for ignore in self._on_line.get(line, ())]
        is_ordinary = finding.code != UNUSED_IGNORE.name  # Or a bare comment would always silence its own finding.
        return [
            ignore
            for ignore in nearby + self._on_file
            if finding.code in ignore.codes or (is_ordinary and not ignore.codes)
        ]

    def _read(self, text: str) -> None:
        above_code, first_line, whole = True, None, range(1, text.count("\n") + 2)
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            line = token.start[0]
            if token.type == tokenize.COMMENT:
                for ignore in _in_comment(token):
                    self.reach[ignore] = whole if above_code else range(line, line + 1)
                    (self._on_file if above_code else self._on_line.setdefault(line, [])).append(ignore)
            elif token.type == tokenize.NEWLINE:
                self._spread(first_line or line, line)
                first_line = None
            elif token.type != tokenize.NL:
                above_code, first_line = False, first_line or line

    def _spread(self, first: int, last: int) -> None:
        """Let the comments at either end of a statement cover all of its lines."""
        lines = range(first, last + 1)
        self.reach |= {ignore: lines for line in lines for ignore in self._on_line.get(line, ())}
        at_ends = [ignore for line in (first, last) for ignore in self._on_line.get(line, ())] if first != last else []
        for ignore in (ignore for ignore in at_ends if ignore.codes or ignore.ours):
            for line in lines:
                if line != ignore.line:
                    self._on_line.setdefault(line, []).append(ignore)


def _in_comment(token: tokenize.TokenInfo) -> Iterator[Ignore]:
    """Yield the ignores within one comment token."""
    line, column = token.start
    stands_alone = not token.line[:column].strip()
    for match in _COMMENT.finditer(token.string):
        codes, ours = frozenset((match[2] or "").replace(",", " ").split()), match[1] == "devtypes"
        is_prose = not ours and not codes and token.string[match.end() :].lstrip()[:1].isalpha()
        if not stands_alone or (_DIRECTIVES.fullmatch(token.string, 0, match.start()) and not is_prose):
            yield Ignore(line, codes, ours, column + match.start(), column + match.end())
