"""Real arguments for the probe to start from: those of tests, doctests, other calls, and the user."""
