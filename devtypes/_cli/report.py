"""`devtypes report`: merge saved results, such as those of a CI's jobs, into one report."""

import argparse
import sys

from devtypes._cli.flags import absolute_path, add_flags
from devtypes._cli.printing import show
from devtypes._core.options import SettingsError
from devtypes._project.configuration import configure
from devtypes._report import saved
from devtypes._report.formats.text import wants_color
from devtypes._report.merging import merge_results
from devtypes._report.pipeline import Pipeline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.epilog = "Run it in the project, at the commit that the results were made from. It runs none of the code."
    parser.add_argument("files", nargs="+", type=absolute_path, metavar="FILE", help="Files that --save has written.")
    add_flags(parser, "report")


def main(options: argparse.Namespace) -> int:
    """Report. Return 0 if all is clean, 1 on findings, and 2 if some job could not check what it was asked to."""
    settings = configure("report", vars(options))
    for flag, target in (("--output", settings.output), ("--save", settings.save)):
        if target is not None and target.resolve() in {file.resolve() for file in options.files}:
            raise SettingsError(f"{flag} names one of the files to merge")
    pipeline = Pipeline("report", settings)
    results = merge_results([part for file in options.files for part in saved.load(file, settings)], settings)
    for_people = sys.stderr if pipeline.prints_for_programs else sys.stdout
    return show(pipeline.conclude(results, None, wants_color(settings.color, for_people)), for_people, sys.stdout)
