"""What this machine's processor can do."""

from functools import cache
from pathlib import Path


@cache
def has_instructions(name: str) -> bool:
    """Whether Linux lists an instruction set with this in its name. False on other systems."""
    listing = Path("/proc/cpuinfo")
    return listing.exists() and name in listing.read_text()
