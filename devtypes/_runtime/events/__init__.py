"""Holds what goes wrong in a run as data, and raises, logs, counts or records it."""
