"""Runs the program's statements, expressions, calls and loops on abstract values."""
