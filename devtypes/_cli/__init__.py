"""Implements the `devtypes` command and its subcommands."""
