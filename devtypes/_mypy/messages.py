"""Reports a file's device findings to mypy as errors and notes."""

import os
from collections.abc import Collection

from mypy.errorcodes import UNUSED_IGNORE, ErrorCode, error_codes
from mypy.errors import ErrorInfo, Errors
from mypy.nodes import MypyFile

from devtypes._core.codes import CODES
from devtypes._diagnostics.display import printable
from devtypes._diagnostics.finding import Finding, Note
from devtypes._diagnostics.outcome import Outcome

_CATEGORY = "Devices"
_REMARK = ErrorCode("devtypes", "Notes on what devtypes inferred or did not check", _CATEGORY)


def register_codes(enabled: Collection[str] | None = None) -> dict[str, ErrorCode]:
    """Register devtypes' error codes, such as `device-mismatch`, with mypy, and return them by name.

    `enabled` are those that are on unless mypy's own settings say otherwise.
    """
    ours = {
        name: ErrorCode(name, code.summary, _CATEGORY, code.default if enabled is None else name in enabled)
        for name, code in CODES.items()
    }
    error_codes[UNUSED_IGNORE.code] = UNUSED_IGNORE  # mypy has a code of that name, which ours has just replaced.
    return ours


def send(outcome: Outcome, tree: MypyFile, errors: Errors, codes: dict[str, ErrorCode]) -> None:
    """Add a file's findings and notes to mypy's errors for the current module."""
    for finding, comments in outcome.ignored.items():
        for comment in comments:
            # mypy drops these itself, and so learns that the comment is in use.
            if not comment.ours and comment.line in tree.ignored_lines:
                errors.report(comment.line, 0, finding.message, codes[finding.code])
    for finding in outcome.findings:
        if errors.is_error_code_enabled(codes[finding.code]):
            _send_finding(finding, tree, errors, codes[finding.code])
    for note in outcome.revealed:
        send_note(note, errors)
    for note in (*outcome.gaps, *outcome.warnings):
        send_note(note, errors, prefix="devtypes: ")
    if outcome.error is not None:
        send_note(Note("", outcome.error.line or 1, 1, f"devtypes cannot check this file: {outcome.error}"), errors)


def send_note(note: Note, errors: Errors, prefix: str = "") -> None:
    """Add a note to mypy's errors for the current module."""
    # No comment is on line 0, so an ignore that is meant for something else cannot hide the note.
    errors.report(
        note.line, note.column - 1, printable(prefix + note.message), _REMARK, severity="note", origin_span=[0]
    )


def _send_finding(finding: Finding, tree: MypyFile, errors: Errors, code: ErrorCode) -> None:
    column, end_column = finding.column - 1, finding.end_column - 1
    severity = "note" if finding.confidence == "possible" else "error"  # A note leaves mypy's exit status alone.
    message = printable(finding.message)
    error = errors.report(
        finding.line, column, message, code, severity=severity, end_line=finding.end_line, end_column=end_column
    )
    group = [error]
    # As JSON, a note belongs to an error only by sharing its place. With context shown, `_keep_together` would show.
    plain = errors.options.output is None and not errors.options.show_error_context
    for related in finding.related:
        line, message = finding.line, related.message
        if plain and related.file == finding.file and related.line not in tree.ignored_lines:
            line = related.line
        elif (related.file, related.line) != (finding.file, finding.line):
            message = f"{os.path.relpath(related.file)}:{related.line}: {message}"
        note_column = column if line == finding.line else None
        group.append(errors.report(line, note_column, printable(message), code, severity="note", parent_error=error))
    if any(info.line != finding.line for info in group):
        _keep_together(group)


def _keep_together(group: list[ErrorInfo]) -> None:
    """Stop mypy from sorting an error's notes away from it.

    mypy sorts by line, but only within runs of one import context, so each message gets a context of its own.
    """
    for index, info in enumerate(group):
        info.import_ctx = [*info.import_ctx, ("", index)]
