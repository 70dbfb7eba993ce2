"""Parses and formats the names and memory sizes of simulated GPUs, for arguments, flags and settings alike."""

import re
from typing import Literal, get_args

Accelerator = Literal["cuda", "mps"]
ACCELERATORS: tuple[Accelerator, ...] = get_args(Accelerator)

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?) ?(?:([kmgt])(i?)b|b)", re.IGNORECASE | re.ASCII)
_PREFIXES = "kmgt"


def parse_size(size: object) -> int:
    """Return the bytes in "24GiB" or "500 MB". A number is bytes already. Anything else raises ValueError."""
    total = int(size) if type(size) is int or (type(size) is float and size.is_integer()) else 0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size.strip())):
        power = _PREFIXES.index(match[2].lower()) + 1 if match[2] else 0
        total = int(float(match[1]) * (1024 if match[3] else 1000) ** power)
    if not 0 < total < 2**63:
        raise ValueError(f'must be a size with its unit, such as "24GiB" or "500MB", not {size!r}')
    return total


def format_size(size: int) -> str:
    """Return a number of bytes as text, such as "1.50 GiB"."""
    power = sum(size >= 1024**exponent for exponent in (1, 2, 3))
    return f"{size / 1024**power:.2f} {_PREFIXES[power - 1].upper()}iB" if power else f"{size} bytes"
