"""Finds arguments with which a module can be built and called."""
