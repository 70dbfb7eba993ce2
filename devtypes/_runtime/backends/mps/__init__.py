"""Replaces the parts of torch that need Apple's Metal with simulated versions."""
