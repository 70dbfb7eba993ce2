"""Holds the replacements for parts of torch that every kind of simulated GPU needs."""
