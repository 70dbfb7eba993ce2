"""Find the `# type: ignore[code]` and `# devtypes: ignore[code]` comments of a source."""

import contextlib
import io
import re
import tokenize
from dataclasses import dataclass

from devtypes._diagnostics.finding import Finding

_COMMENT = re.compile(r"#\s*(type|devtypes):\s*ignore(?:\s*\[([^\]#]*)\]|(?![\w-]|\s*\[))")


@dataclass(frozen=True)
class Ignore:
    line: int
    codes: frozenset[str]
    """Empty for every code."""
    ours: bool
    """Whether it is addressed to devtypes, and not to type checkers at large."""


class Ignores:
    """A comment covers findings that touch its line. On a line of its own, above all code, it covers the file.

    A formatter that wraps a statement moves its comment to the first line or the last. From there it covers the whole
    statement, unless it is a bare `# type: ignore`, which may well be meant for something else.
    """

    def __init__(self, text: str) -> None:
        self._on_line: dict[int, list[Ignore]] = {}
        self._on_file: list[Ignore] = []
        if _COMMENT.search(text):
            # The tokenizer is stricter than the parser in places. The comments before such a place still count.
            with contextlib.suppress(tokenize.TokenError, SyntaxError):
                self._read(text)

    def covering(self, finding: Finding) -> list[Ignore]:
        """The comments that silence a finding."""
        nearby = [each for line in range(finding.line, finding.end_line + 1) for each in self._on_line.get(line, ())]
        return [each for each in nearby + self._on_file if not each.codes or finding.code in each.codes]

    def _read(self, text: str) -> None:
        above_code, first_line = True, None
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            line = token.start[0]
            if token.type == tokenize.COMMENT:
                for tool, codes in _COMMENT.findall(token.string):
                    ignore = Ignore(line, frozenset(codes.replace(",", " ").split()), tool == "devtypes")
                    (self._on_file if above_code else self._on_line.setdefault(line, [])).append(ignore)
            elif token.type == tokenize.NEWLINE:
                self._spread(first_line or line, line)
                first_line = None
            elif token.type != tokenize.NL:
                above_code, first_line = False, first_line or line

    def _spread(self, first: int, last: int) -> None:
        at_ends = [each for line in (first, last) for each in self._on_line.get(line, ()) if each.codes or each.ours]
        for ignore in at_ends if first != last else ():
            for line in range(first, last + 1):
                if line != ignore.line:
                    self._on_line.setdefault(line, []).append(ignore)
