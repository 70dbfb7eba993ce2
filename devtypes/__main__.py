"""Runs the `devtypes` command for `python -m devtypes`."""

import os
import sys

if __name__ == "__main__":
    if not sys.flags.safe_path:
        # -m puts the working directory here, where a checked file named json.py would be imported, and so run.
        sys.path[0] = os.path.dirname(sys.executable)

    from devtypes._cli.main import main

    sys.exit(main())
