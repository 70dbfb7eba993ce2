"""Runs the calls that CPU tests make into a project on a simulated GPU, and leaves the tests on the CPU."""
