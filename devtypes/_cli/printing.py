"""Print a finished report on standard output and standard error."""

import contextlib
import os
import sys
from typing import TextIO

from devtypes._diagnostics.display import encodable
from devtypes._report.pipeline import FINDINGS, NOT_CHECKED, Conclusion


def show(conclusion: Conclusion, for_people: TextIO, for_programs: TextIO) -> int:
    """Print the report, and return the exit status. If a stream takes no more, standard error gets the findings."""
    try:
        _write("".join(f"{note}\n" for note in conclusion.notes), sys.stderr)
        if conclusion.patch:
            sys.stdout.buffer.write(conclusion.patch)
            sys.stdout.flush()
        if conclusion.document is None:
            _write(conclusion.listing, for_people)
        else:
            _write(conclusion.document, for_programs)
        _write(conclusion.remarks, sys.stderr)
        _write(conclusion.summary, for_people)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python would complain again at exit.
        if isinstance(error, BrokenPipeError):  # As under `| head`.
            return max(conclusion.status, FINDINGS)
        problem = f"devtypes: error: cannot print the report: {error.strerror}\n"
        with contextlib.suppress(OSError):
            _write(conclusion.listing + conclusion.summary + problem, sys.stderr)
        return NOT_CHECKED
    return conclusion.status


def _write(text: str, stream: TextIO) -> None:
    stream.write(encodable(text, stream))
    stream.flush()
