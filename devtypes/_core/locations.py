"""Gives the paths of devtypes' own files, in an installation or in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).parent.parent
BUILT_IN_STUBS = PACKAGE / "_stubs" if (PACKAGE / "_stubs").is_dir() else PACKAGE.parent / "stubs"
BOOT = PACKAGE / "_runtime" / "boot"
"""On PYTHONPATH, this folder makes a child Python join the run and the scratch folder of its parent."""
SCRATCH_VARIABLE = "DEVTYPES_SCRATCH"
"""The environment variable that tells a child where the scratch folder is."""
