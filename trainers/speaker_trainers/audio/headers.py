"""What a file's header says that neither decoding library will tell."""

import re
from collections.abc import Iterator
from typing import Literal

from speaker_trainers.audio.faults import UnusableAudio
from speaker_trainers.audio.source import SourceFile

# A program that streams a file writes a size near 2 or 4 GB in place of the one that it does not know yet.
_UNKNOWN_SIZE = 0x7E000000
_UNKNOWN_LONG_SIZE = 1 << 62
_MP3_IN_WAV = b"\x55\x00"
_WAVE64_DATA = b"data\xf3\xac\xd3\x11"
_WAVE64_CHUNK_HEADER = 24
_AU_UNKNOWN_SIZE = b"\xff" * 4
# The chunks that hold the samples in WAV and AIFF, and the size that each has with no samples in it.
_SAMPLE_CHUNKS = {b"data": 0, b"SSND": 8}
_FIRST_BYTES = 1024
_MOST_CHUNKS = 100
_LONGEST_OGG_PAGE = 65_307
_CHUNK_OR_TAG = re.compile(rb"\0?(ID3|TAG|APET|LIST|RIFF|id3 )")


def read_first_bytes(file: SourceFile) -> bytes:
    """Enough to tell the format. Names the files that users take for audio and that have a remedy of their own."""
    first = file.read_at(0, _FIRST_BYTES)
    # Programs that tag MP3 files put the same tag in front of WAV files, where neither library expects it.
    if (tag_size := _id3_size(first)) and file.read_at(tag_size, 4) == b"RIFF":
        file.skip(tag_size)
        first = file.read_at(0, _FIRST_BYTES)
    if not first:
        raise UnusableAudio("empty file")
    if first.startswith(b"version https://git-lfs."):
        raise UnusableAudio("Git LFS pointer (fetch the audio with `git lfs pull`)")
    if first.startswith(b"NIST") and b"law,embedded-shorten" in first:
        raise UnusableAudio("shorten-compressed mu-law SPHERE (convert it with sph2pipe)")
    return first


def is_cut_short(present: int, promised: int) -> bool:
    return present < 0.99 * promised and promised < _UNKNOWN_SIZE


def check_stated_size(file: SourceFile, first: bytes) -> None:
    """Refuses a file of plain samples that is shorter than it says, and supplies a size that was never written."""
    if first.startswith(b"RIFF"):
        _check_chunk_sizes(file, first, "little")
    elif first.startswith((b"RIFX", b"FORM")):
        _check_chunk_sizes(file, first, "big")
    elif first.startswith(b".snd"):
        start, size = int.from_bytes(first[4:8], "big"), int.from_bytes(first[8:12], "big")
        if _goes_on(file, start, size):
            file.replace(8, _AU_UNKNOWN_SIZE)
    elif first.startswith(b"RF64"):
        if _is_unknown_long_size(file, first[20:28]):
            for name, start, _ in _chunks(file):
                if name == b"data":
                    file.replace(28, (file.size - start).to_bytes(8, "little"))
    elif first.startswith(b"riff"):
        _check_wave64_size(file, first)


def holds_mp3(file: SourceFile, first: bytes) -> bool:
    """Whether this is a WAV file with MP3 inside."""
    if not first.startswith(b"RIFF"):
        return False
    start = next((start for name, start, _ in _chunks(file) if name == b"fmt "), None)
    return start is not None and file.read_at(start, 2) == _MP3_IN_WAV


def is_chained_ogg(file: SourceFile, first: bytes) -> bool:
    """Whether an Ogg file ends with another stream than it began with, as recordings joined end to end do."""
    if not first.startswith(b"OggS"):
        return False
    tail = file.read_at(max(file.size - _LONGEST_OGG_PAGE, 0), _LONGEST_OGG_PAGE)
    last_page = tail.rfind(b"OggS\0")
    serial_number = tail[last_page + 14 : last_page + 18]
    return last_page >= 0 and len(serial_number) == 4 and serial_number != first[14:18]


def mp3_states_length(file: SourceFile) -> bool:
    """Without a first frame that states it, FFmpeg's length is a guess from the bit rate."""
    first_frame = file.read_at(_id3_size(file.read_at(0, 10)), 64)
    return re.search(b"Xing|Info|VBRI", first_frame) is not None


def _id3_size(first: bytes) -> int:
    """The bytes that a tag takes at the start of a file. It states them seven bits to a byte."""
    if not first.startswith(b"ID3"):
        return 0
    return 10 + sum(byte << 7 * (3 - place) for place, byte in enumerate(first[6:10]))


def _chunks(file: SourceFile, order: Literal["little", "big"] = "little") -> Iterator[tuple[bytes, int, int]]:
    """The name, the content's start and the size of each chunk of a WAV or AIFF file, up to that of the samples."""
    position = 12
    for _ in range(_MOST_CHUNKS):
        header = file.read_at(position, 8)
        if len(header) < 8:
            return
        name, size = header[:4], int.from_bytes(header[4:], order)
        yield name, position + 8, size
        if name in _SAMPLE_CHUNKS:
            return
        position += 8 + size + size % 2


def _check_chunk_sizes(file: SourceFile, first: bytes, order: Literal["little", "big"]) -> None:
    for name, start, size in _chunks(file, order):
        if name not in _SAMPLE_CHUNKS:
            continue
        present = file.size - start
        if is_cut_short(present, size):
            raise UnusableAudio("truncated")
        # Some recorders leave a size of 0, and some that of their first buffer, here and for the whole file.
        ends_with_data = int.from_bytes(first[4:8], order) + 8 <= start + size + 1
        if (size <= _SAMPLE_CHUNKS[name] or ends_with_data) and _goes_on(file, start, size):
            file.replace(4, min(file.size - 8, 0xFFFFFFFF).to_bytes(4, order))
            file.replace(start - 4, min(present, 0xFFFFFFFF).to_bytes(4, order))


def _check_wave64_size(file: SourceFile, first: bytes) -> None:
    """Its sizes count the chunks' own headers."""
    is_unknown = _is_unknown_long_size(file, first[16:24])
    if (chunk := first.find(_WAVE64_DATA)) < 0:
        return
    size = int.from_bytes(first[chunk + 16 : chunk + _WAVE64_CHUNK_HEADER], "little")
    ends_with_data = int.from_bytes(first[16:24], "little") <= chunk + size
    if is_unknown or (ends_with_data and _goes_on(file, chunk, size)):
        file.replace(16, file.size.to_bytes(8, "little"))
        file.replace(chunk + 16, (file.size - chunk).to_bytes(8, "little"))


def _goes_on(file: SourceFile, start: int, size: int) -> bool:
    """Whether far more follows than the stated size, and is neither a tag nor the zeros that pad a disk's block."""
    if file.size - start <= 2 * size:
        return False
    start += size
    rest = file.read_at(start, 1 << 16)
    is_padding = start + len(rest) == file.size and not any(rest)
    return not is_padding and not _CHUNK_OR_TAG.match(rest)


def _is_unknown_long_size(file: SourceFile, field: bytes) -> bool:
    """Wave64 and RF64, the forms for over 4 GB, state the whole file's size in 64 bits. Refuses a shorter file."""
    size = int.from_bytes(field, "little")
    if size == 0 or size >= _UNKNOWN_LONG_SIZE:
        return True
    if file.size < 0.99 * size:
        raise UnusableAudio("truncated")
    return False
