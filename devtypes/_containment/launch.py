"""A script that has the kernel contain its process, and then becomes a command. With no command, it only tries.

Usage: python -I -S launch.py SCRATCH_AS_JSON [COMMAND...]. A fresh interpreter has one thread, as a namespace demands.
"""

import os
import signal
import sys


def main(description: str, *command: str) -> None:
    """Exit with status 2 and a message if the process cannot be contained or the command cannot start."""
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    from devtypes._containment.scratch import Scratch

    step = "keep the program from changing your files"
    try:
        Scratch.from_json(description).confine()
        if command:
            step = f"run {command[0]}"
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, which the command would inherit.
                signal.signal(number, signal.SIG_DFL)
            os.execvp(command[0], command)
    except OSError as error:
        print(f"devtypes: error: cannot {step}: {error.strerror}", file=sys.stderr)
        raise SystemExit(2) from None


if __name__ == "__main__":
    main(*sys.argv[1:])
