"""Stand-ins for the parts of torch that need a CUDA driver."""
