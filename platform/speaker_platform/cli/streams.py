"""Keeps what libraries print out of the terminal."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO


@contextmanager
def output_to(log: Path) -> Iterator[TextIO]:
    """Redirects the descriptors themselves, which catches Ray's C++ too. Yields the real standard error."""
    sys.stdout.flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with log.open("ab") as file:
        for descriptor in saved:
            os.dup2(file.fileno(), descriptor)
    try:
        with open(saved[2], "w", encoding=sys.stderr.encoding, errors="replace", closefd=False) as terminal:
            yield terminal
    finally:
        for stream in (sys.stdout, sys.stderr):
            # The log may be on a full disk.
            with suppress(OSError):
                stream.flush()
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)
