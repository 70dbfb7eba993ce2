"""Declare a command's flags from the table of options."""

import argparse
import os
from pathlib import Path

from devtypes._core.options import GROUPS, Command


def add_flags(parser: argparse.ArgumentParser, command: Command) -> None:
    """Add a command's flags to its parser, grouped under their help headings."""
    for heading, options in GROUPS.items():
        group = parser.add_argument_group(heading)
        for option in options:
            for names, details in option.declarations(command) if command in option.commands else ():
                group.add_argument(*names, **details)


def absolute_path(word: str) -> Path:
    """Return a command-line word as an absolute path, and refuse an empty one."""
    if not word:
        raise argparse.ArgumentTypeError("a path cannot be empty")
    return Path(os.path.abspath(word))
