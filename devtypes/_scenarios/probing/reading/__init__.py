"""Reads the code that is probed: what can be called, and which of its lines handle tensors."""
