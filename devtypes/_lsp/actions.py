"""Quick fixes: a finding's fix, and a comment that ignores it."""

import contextlib
import io
import re
import tokenize
from collections.abc import Iterator

from lsprotocol import types

from devtypes._core.sources import Source
from devtypes._diagnostics.finding import Finding
from devtypes._lsp.documents import Document

_OUR_CODES = re.compile(r"#\s*devtypes:\s*ignore\s*\[[^\]#]*(?=\])")
_LONGEST_TITLE = 60

_Change = tuple[int, int, int, int, str]
"""A span as in a finding, and its new text."""


def actions(
    document: Document, source: Source, finding: Finding, diagnostic: types.Diagnostic
) -> Iterator[types.CodeAction]:
    """Yield the quick fixes for a finding: its fix, if it has one, and an ignore comment."""

    def action(title: str, changes: list[_Change], is_preferred: bool = False) -> types.CodeAction:
        edits: dict[str, list[types.TextEdit]] = {}
        for line, column, end_line, end_column, text in changes:
            where = document.location(source, line, column, end_line, end_column)
            edits.setdefault(where.uri, []).append(types.TextEdit(where.range, text))
        edit = types.WorkspaceEdit(changes=edits)
        return types.CodeAction(title, types.CodeActionKind.QuickFix, [diagnostic], is_preferred, edit=edit)

    def column(line: int, offset: int) -> int:
        return len(source.lines[line - 1].encode()[:offset].decode()) + 1

    if (fix := finding.fix) is not None:
        changes = [
            (
                edit.line,
                column(edit.line, edit.offset),
                edit.end_line,
                column(edit.end_line, edit.end_offset),
                edit.text,
            )
            for edit in sorted(fix.edits)
        ]
        written = " ".join(" ".join(change[-1] for change in changes).split()).strip(", ")
        title = f'Fix {finding.code} with "{written}"' if 0 < len(written) <= _LONGEST_TITLE else f"Fix {finding.code}"
        yield action(title + ("" if fix.safe else " (may change results)"), changes, fix.safe)
    if (comment := _ignoring(source, finding)) is not None:
        yield action(f"Ignore {finding.code} here", [comment])


def _ignoring(source: Source, finding: Finding) -> _Change | None:
    """Return the edit that adds an ignore comment for a finding, if there is a place for one.

    It goes on the finding's first line that can take a comment, or else at the end of its statement.
    """
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        comment = None
        for token in tokenize.generate_tokens(io.StringIO(source.text + "\n").readline):
            line, start = token.start
            ends_a_line = token.type == tokenize.NEWLINE or (token.type == tokenize.NL and line <= finding.end_line)
            if ends_a_line and line >= finding.line:
                if comment and (ours := _OUR_CODES.search(comment.string)):
                    end = comment.start[1] + ours.end() + 1
                    return line, end, line, end, f", {finding.code}"
                return line, start + 1, line, start + 1, f"  # devtypes: ignore[{finding.code}]"
            comment = token if token.type == tokenize.COMMENT else None
    return None
