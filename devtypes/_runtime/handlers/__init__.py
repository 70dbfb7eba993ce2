"""Holds the handlers that run each intercepted torch call, check its operands' devices and place its results."""
