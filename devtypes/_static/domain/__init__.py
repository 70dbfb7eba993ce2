"""Defines the data that the abstract interpreter works on: abstract values, devices, joins and the state of a path."""
