"""Holds the lowest layer: device specs, tags, errors, finding codes, settings and source files.

It imports nothing else of ours.
"""
