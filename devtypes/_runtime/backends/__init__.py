"""Stand-ins for the parts of torch that no function mode sees."""
