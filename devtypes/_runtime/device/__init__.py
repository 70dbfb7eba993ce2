"""What a simulated device accepts, and how it computes."""
