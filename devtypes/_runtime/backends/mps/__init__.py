"""Stand-ins for the parts of torch that need Metal."""
