"""Finds what an automatic fix needs from the analysis: an expression for the right device, and the tensor to move."""
