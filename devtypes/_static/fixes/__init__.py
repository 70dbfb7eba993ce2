"""Finds what the rules need for a fix, and only the analysis knows: the right device, and the operand to move."""
