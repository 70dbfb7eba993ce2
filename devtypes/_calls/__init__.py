"""Checks the arguments and results of annotated functions as they are called, for `@devchecked` and the import hook."""
