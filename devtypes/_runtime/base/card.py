"""Defines the name, memory size and compute capability that a simulated NVIDIA GPU reports.

torch and the fake nvidia-smi must agree on these, and the latter imports no torch.
"""

import uuid

NAME = "Simulated GPU (devtypes)"
MEMORY = 80 * 2**30
CAPABILITY = 8, 0


def identifier(index: int) -> uuid.UUID:
    return uuid.UUID(int=index + 1)
