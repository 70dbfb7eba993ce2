"""Finds, parses and indexes the source files that the static analysis reads."""
