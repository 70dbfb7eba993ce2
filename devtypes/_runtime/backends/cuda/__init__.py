"""Replaces the parts of torch that need a CUDA driver with simulated versions."""
