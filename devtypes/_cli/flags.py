"""Declare a command's flags from the table of options."""

import argparse
import os
from pathlib import Path

from devtypes._core.options import GROUPS, Command


def add_flags(parser: argparse.ArgumentParser, command: Command) -> None:
    """Add every flag that the table gives this command, under its heading."""
    for heading, options in GROUPS.items():
        group = parser.add_argument_group(heading)
        for option in options:
            for names, details in option.declarations(command) if command in option.commands else ():
                group.add_argument(*names, **details)


def absolute_path(word: str) -> Path:
    """Convert a positional argument that names a file or a directory."""
    if not word:
        raise argparse.ArgumentTypeError("a path cannot be empty")
    return Path(os.path.abspath(word))
