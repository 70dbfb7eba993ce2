"""Route the command line to one command, importing no other."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from typing import NoReturn

from devtypes._core.errors import DevtypesError

# Each is a module of this package, with `add_arguments(parser)` and `main(options) -> int`.
_COMMANDS = {
    "audit": "Start here. Check the code, run its tests and probe the rest on a simulated GPU. This RUNS the code.",
    "annotate": "Write device annotations, from what the code proves and what a run saw.",
    "check": "Find device faults in Python files and notebooks, without running them.",
    "explain": "Describe a finding's code, with a wrong and a right example.",
    "probe": "Call the modules and functions of some files on a simulated GPU. Unlike check, this RUNS the code.",
    "report": "Merge the results that other commands have saved, and report on them as one.",
    "run": "Run an unchanged program on simulated GPUs.",
    "server": "Show findings and devices in an editor, as a language server.",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exit with the error on one line. argparse would bury it under the usage."""
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = _Parser(prog="devtypes", description="Find device mismatches before a GPU does.")
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if words[:1] == [name]:
            module = importlib.import_module(f"devtypes._cli.{name}")
            module.add_arguments(command)
            command.set_defaults(main=module.main)
            # argparse cannot tell the audit's own paths from those that follow "--", which are pytest's.
            if name == "audit" and "--" in words:
                command.set_defaults(pytest_arguments=words[words.index("--") + 1 :])
                words = words[: words.index("--")]
    options = parser.parse_args(words)
    if options.version:
        from importlib.metadata import version

        print("devtypes", version("devtypes"))
        return 0
    if options.command is None:
        parser.print_help(sys.stderr)
        return 2
    try:
        status: int = options.main(options)
    except DevtypesError as error:
        from devtypes._diagnostics.display import printable

        print(f"devtypes: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status
