"""Turns the failures that the interpreter meets into diagnoses, and decides which of them to report."""
