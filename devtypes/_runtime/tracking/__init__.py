"""Tracks the device of each tensor, the line that chose it, and whose code is running."""
