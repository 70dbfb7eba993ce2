"""One module for each value of `--format`, with a `write(outcomes, stream)`."""
