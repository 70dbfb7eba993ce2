"""Where devtypes' own files are, in an installation or in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).parent.parent
BUILT_IN_STUBS = PACKAGE / "_stubs" if (PACKAGE / "_stubs").is_dir() else PACKAGE.parent / "stubs"
