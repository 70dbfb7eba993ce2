"""The flags that say what becomes of a run's findings, and the printing of its conclusion."""

import argparse
import dataclasses
import sys

from devtypes._cli.check_options import codes_in, path_in
from devtypes._core.errors import DevtypesError
from devtypes._core.settings import CONFIDENCES, FORMATS, Settings
from devtypes._diagnostics.formats.text import wants_color
from devtypes._diagnostics.journal import Seen
from devtypes._project.runs import Conclusion, ReportOptions, RunReport


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("findings").add_argument
    add("--format", choices=FORMATS, help="default: text")
    add("--output", type=path_in, metavar="FILE", help="write the findings here")
    add(
        "--enable",
        action="extend",
        type=codes_in,
        metavar="CODE",
        help="report this code, though a setting disables it",
    )
    add("--disable", action="extend", type=codes_in, metavar="CODE", help="do not report this code")
    add("--min-confidence", choices=CONFIDENCES, help="report no finding that is less sure (default: likely)")
    add("--baseline", type=path_in, metavar="FILE", help="accept the findings in FILE; create it if absent")
    add("--update-baseline", action="store_true", help="add this run's findings to the baseline")
    add("--fix", action="store_true", help="afterwards, make the repairs that cannot change a run that works")
    add("--unsafe-fixes", action="store_true", help="with --fix, make the other repairs too")
    add("-v", "--verbose", action="store_true", help="list all that was not checked, however long")


def prepare(options: argparse.Namespace, settings: Settings) -> RunReport:
    if options.unsafe_fixes and not options.fix:
        raise DevtypesError("--unsafe-fixes has no effect without --fix")
    disable = (*settings.disable, *(options.disable or ()))
    enable = (*(code for code in settings.enable if code not in (options.disable or ())), *(options.enable or ()))
    asked = ReportOptions(**{field.name: getattr(options, field.name) for field in dataclasses.fields(ReportOptions)})
    settings = dataclasses.replace(settings, min_confidence=options.min_confidence or settings.min_confidence)
    return RunReport(dataclasses.replace(settings, enable=enable, disable=disable), asked)


def conclude(report: RunReport, seen: Seen, settings: Settings) -> Conclusion:
    """Print for people on standard error, which leaves standard output to the program and to other formats."""
    conclusion = report.conclude(seen, wants_color(settings.color, sys.stderr))
    print(conclusion.for_programs, end="", flush=True)
    print(conclusion.for_people, end="", file=sys.stderr, flush=True)
    return conclusion
