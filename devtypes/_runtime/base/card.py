"""What a simulated NVIDIA GPU says of itself. torch and nvidia-smi must agree, and the latter imports no torch."""

import uuid

NAME = "Simulated GPU (devtypes)"
MEMORY = 80 * 2**30
CAPABILITY = 8, 0


def identifier(index: int) -> uuid.UUID:
    return uuid.UUID(int=index + 1)
