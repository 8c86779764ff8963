"""Reading with libsndfile, which takes a twentieth of FFmpeg's time for a short WAV file and half for FLAC."""

import re
from collections.abc import Iterator

import numpy as np
import soundfile

from speaker_trainers.audio.faults import UnusableAudio, blame_content
from speaker_trainers.audio.headers import holds_mp3, is_chained_ogg, is_cut_short
from speaker_trainers.audio.source import SECONDS_READ_THROUGH, SourceFile, block_frames

# It is not offered every file, because its MP3 decoder writes to the terminal and guesses lengths.
_MAGIC = (b"RIFF", b"RIFX", b"RF64", b"NIST", b"fLaC", b"OggS", b"FORM")
# What it reports for a file that does not state its length is far above this.
_MOST_FRAMES = 1 << 40


class SndfileTrack:
    """A `Track` of WAV, SPHERE, AIFF, FLAC, Vorbis or Opus."""

    def __init__(self, sound: soundfile.SoundFile) -> None:
        self._sound, self.close = sound, sound.close
        self.rate: int = sound.samplerate
        self.channels: int = sound.channels
        self.seconds: float | None = sound.frames / sound.samplerate

    def blocks(self, start: float, end: float | None) -> Iterator[np.ndarray]:
        sound = self._sound
        first = round(min(start * self.rate, sound.frames))
        last = sound.frames if end is None else round(min(end * self.rate, sound.frames))
        try:
            if first and sound.seekable():
                sound.seek(first)
            else:
                for _ in self._read(first):
                    pass  # GSM and some other telephone codecs can only be read from the start.
            yield from self._read(last - first)
        except soundfile.SoundFileError:
            raise blame_content("truncated or damaged") from None

    def _read(self, frames: int) -> Iterator[np.ndarray]:
        step = block_frames(self.rate, self.channels)
        # NumPy converts the commonest samples faster than libsndfile does, to the same values.
        as_integers = self._sound.subtype == "PCM_16"
        for done in range(0, frames, step):
            wanted = min(step, frames - done)
            block = self._sound.read(wanted, dtype="int16" if as_integers else "float32", always_2d=True)
            if len(block) < wanted:
                raise blame_content("truncated")
            yield block * np.float32(2**-15) if as_integers else block


def open_with_sndfile(file: SourceFile, first_bytes: bytes, start: float) -> SndfileTrack | None:
    """None for a file that is better left to FFmpeg: one that libsndfile cannot read, or would read only part of."""
    if not first_bytes.startswith(_MAGIC) or holds_mp3(file, first_bytes) or is_chained_ogg(file, first_bytes):
        return None
    file.seek(0)
    try:
        sound = soundfile.SoundFile(file, "r")
    except soundfile.SoundFileError:
        return None
    if _is_truncated(sound, first_bytes):
        sound.close()
        raise UnusableAudio("truncated")
    needs_ffmpeg_to_seek = sound.subtype == "GSM610" and start > SECONDS_READ_THROUGH
    if needs_ffmpeg_to_seek or not 0 < sound.frames < _MOST_FRAMES:
        sound.close()
        return None
    return SndfileTrack(sound)


def _is_truncated(sound: soundfile.SoundFile, first_bytes: bytes) -> bool:
    """libsndfile reads what there is of a truncated file, and tells only its log."""
    if first_bytes.startswith(b"NIST"):
        promised = re.search(rb"sample_count -i (\d+)", first_bytes)
        return promised is not None and is_cut_short(sound.frames * sound.channels, int(promised[1]))
    log = sound.extra_info
    if sizes := re.search(r"(?:data|SSND) : (\d+) \(should be (\d+)\)", log):
        return is_cut_short(int(sizes[2]), int(sizes[1]))
    # A recorder that never closed its Ogg stream leaves whole pages. A broken copy ends within one.
    return "lacks an end-of-stream bit" in log and "Junk after the last page" in log
