"""Finds the line to change for a fault of the running program, and makes its diagnosis for the rules."""
