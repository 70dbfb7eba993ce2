"""`devtypes probe`: builds the modules that a project defines, finds inputs for them, and runs them on a GPU."""
