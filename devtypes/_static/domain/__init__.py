"""Abstract values, devices, joins and state: plain data."""
