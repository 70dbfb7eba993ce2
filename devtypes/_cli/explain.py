"""`devtypes explain`: describe a code, or list them all."""

import argparse
import textwrap

from devtypes._core.codes import CODES, Code
from devtypes._core.errors import DevtypesError
from devtypes._core.values import nearest_hint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("code", nargs="?", metavar="CODE", help="such as device-mismatch; without it, list the codes")


def main(options: argparse.Namespace) -> int:
    """Print the description of one code, or the list of all."""
    if options.code is None:
        width = max(map(len, CODES))
        for code in CODES.values():
            print(f"{code.name:{width}}  {code.summary}{'' if code.default else ' Off by default.'}")
        return 0
    name = options.code.strip("[] ").lower()  # As pasted from a finding.
    if name not in CODES:
        raise DevtypesError(f'there is no code "{options.code}"; {nearest_hint(name, CODES)}')
    print(_describe(CODES[name]))
    return 0


def _describe(code: Code) -> str:
    paragraphs = [
        f"{code.name}: {code.summary}",
        textwrap.fill(code.explanation, 100),
        "Wrong:",
        textwrap.indent(code.wrong.rstrip(), "    "),
        "Right:",
        textwrap.indent(code.right.rstrip(), "    "),
        f"Silence one finding with `# devtypes: ignore[{code.name}]`.",
    ]
    if not code.default:
        paragraphs.append(f"It is off by default: turn it on with `--enable {code.name}`.")
    return "\n\n".join(paragraphs)
