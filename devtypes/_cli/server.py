"""Implements `devtypes server`, a language server on standard input and output."""

import argparse
import importlib.util

from devtypes._core.errors import DevtypesError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("--stdio", action="store_true", help="changes nothing; some editors pass it")


def main(options: argparse.Namespace) -> int:
    """Serve an editor until it says to exit."""
    if importlib.util.find_spec("pygls") is None:
        raise DevtypesError('the server needs pygls: install devtypes with its extra "server", or `pip install pygls`')
    from devtypes._lsp.server import serve

    return serve()
