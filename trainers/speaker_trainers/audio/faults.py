"""The verdict that audio cannot be used. It is remembered, so it must never come from a passing failure."""

import numpy as np

# More than a library allocates for any sound file.
_SPARE_BYTES = 128 << 20


class UnusableAudio(Exception):
    """A clip cannot be used, because of its content. The message is a short reason, the same for each such clip."""


class NoSound(UnusableAudio):
    """A clip is silent, or too short to tell."""


def blame_content(reason: str) -> UnusableAudio:
    """The verdict on a file that a library failed on. Raises MemoryError instead if memory is short.

    The library's own error does not tell: FFmpeg reports an absurd size in a damaged header as a lack of memory, and
    some decoders report a lack of memory as damage.
    """
    np.empty(_SPARE_BYTES, np.uint8)
    return UnusableAudio(reason)


def reason_for(error: OSError) -> str:
    """Why a file could not be read this time."""
    return "missing file" if isinstance(error, FileNotFoundError) else f"unreadable file ({error.strerror})"
