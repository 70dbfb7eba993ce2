"""Where each tensor is, and which line put it there."""
