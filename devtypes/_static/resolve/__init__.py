"""Resolves the names, imports, classes and annotations of the program that is being analysed."""
