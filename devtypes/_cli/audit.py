"""`devtypes audit`: the static checks, the tests and the probe, with one report."""

import argparse
import os
import sys
from pathlib import Path

from devtypes._audit.auditing import Audit
from devtypes._audit.fixing.search import prove_fixes
from devtypes._audit.scope import Scope
from devtypes._cli.flags import absolute_path, add_flags
from devtypes._cli.printing import show
from devtypes._core.errors import DevtypesError
from devtypes._diagnostics.outcome import Outcome
from devtypes._project.configuration import configure
from devtypes._project.engine import tune_process
from devtypes._report import termination
from devtypes._report.fixing import Fixed
from devtypes._report.formats.text import wants_color
from devtypes._report.pipeline import Pipeline
from devtypes._runtime.launch import children


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.usage = "devtypes audit [options] [PATH ...] [-- PYTEST_ARGUMENT ...]"
    parser.epilog = "It imports your files and runs your tests, with your rights. Audit only code that you would run."
    help_text = "Check, probe and report only these files and directories. Default: the current directory."
    parser.add_argument("paths", nargs="*", type=absolute_path, metavar="PATH", help=help_text)
    parser.set_defaults(pytest_arguments=[])
    add_flags(parser, "audit")


def main(options: argparse.Namespace) -> int:
    """Audit the project. Return 0 if all is clean, 1 on findings, and 2 if something could not be checked."""
    tune_process()
    settings = configure("audit", vars(options), Path(os.path.commonpath(options.paths or [Path.cwd()])))
    pipeline = Pipeline("audit", settings)
    audit = Audit(Scope(options.paths, options.pytest_arguments, settings), pipeline.accepting_baseline)
    children.start_afresh()

    def prove(outcomes: list[Outcome]) -> Fixed:
        return prove_fixes(audit, outcomes)

    for_people = sys.stderr if pipeline.prints_for_programs else sys.stdout
    try:
        with termination.on_termination(termination.interrupt):
            conclusion = pipeline.conclude(audit.run(), None, wants_color(settings.color, for_people), prove)
    except OSError as error:
        raise DevtypesError(str(error)) from None
    status = show(conclusion, for_people, sys.stdout)
    if isinstance(audit.interruption, termination.Terminated):
        termination.die_of(audit.interruption.number)
    return status if audit.interruption is None else 130
