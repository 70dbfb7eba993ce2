"""Replaces the parts of torch that bypass function modes, such as `torch.cuda`, with simulated versions."""
