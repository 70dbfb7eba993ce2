"""One module for each value of `--format`.

Each has `write(outcomes, stream, failures)`. The failures say why the command could not do all that it was asked to.
"""
