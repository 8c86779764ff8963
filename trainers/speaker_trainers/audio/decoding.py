"""Audio files to mono samples. The format is told by content, since TIMIT's `.WAV` files are not WAV."""

import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile

SHORTEST_SECONDS = 0.1
# About three steps of 16-bit audio: dither, and nothing else, lies below it.
SILENCE_PEAK = 1e-4
# Segment times are rounded by the tools that write them; Kaldi allows the same overshoot.
_OVERSHOOT_SECONDS = 0.5
# Programs that stream a WAV file write a size near 2 or 4 GB in place of the one they do not know yet.
_UNKNOWN_SIZE = 0x7FFF0000
_SOUNDFILE_MAGIC = (b"RIFF", b"RIFX", b"RF64", b"NIST", b"fLaC", b"OggS", b"FORM")
# Only self-contained formats, and no protocol at all: a playlist must not make FFmpeg open another file or a URL.
_FFMPEG_OPTIONS = {"format_whitelist": "mp3,mov,aac,matroska,ogg,flac,wav,nistsphere", "protocol_whitelist": "none"}


class UnusableAudio(Exception):
    """The message is a short reason, the same for every clip with that fault."""


class NoSound(UnusableAudio):
    """Silent, or too short to tell."""

    def __init__(self, reason: str, goes_on: bool) -> None:
        super().__init__(reason)
        self.goes_on = goes_on


@dataclass(frozen=True)
class Audio:
    samples: np.ndarray
    rate: int
    # Whether the recording has more after the part that was asked for.
    goes_on: bool = False

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


def decode(
    source: Path | bytes,
    *,
    start: float | None = None,
    end: float | None = None,
    channel: int | None = None,
    may_end_early: bool = False,
) -> Audio:
    """Decode `start` to `end` seconds of one `channel`, counted from 0, or of the mean of all."""
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            frames, rate, goes_on = _read_frames(file, start or 0.0, end)
    except FileNotFoundError:
        raise UnusableAudio("missing file") from None
    except OSError as error:
        raise UnusableAudio(f"unreadable file ({error.strerror})") from None

    if end is not None and not may_end_early and len(frames) / rate < end - (start or 0.0) - _OVERSHOOT_SECONDS:
        raise UnusableAudio("truncated (the segment runs past the end of the recording)")
    if len(frames) < SHORTEST_SECONDS * rate:
        raise NoSound(f"empty (under {SHORTEST_SECONDS} s)", goes_on)
    if channel is not None:
        if not 0 <= channel < frames.shape[1]:
            raise UnusableAudio(f"no channel {channel}")
        frames = frames[:, [channel]]
    if not np.isfinite(frames).all():
        raise UnusableAudio("non-finite samples")
    samples = frames[:, 0] if frames.shape[1] == 1 else frames.mean(axis=1)
    if np.ptp(samples) < 2 * SILENCE_PEAK:
        raise NoSound("silent", goes_on)
    return Audio(np.ascontiguousarray(samples, dtype=np.float32), rate, goes_on)


def _read_frames(file: BinaryIO, start: float, end: float | None) -> tuple[np.ndarray, int, bool]:
    header = file.read(1024)
    if not header:
        raise UnusableAudio("empty file")
    # MP3 stays away from libsndfile, whose decoder writes to the terminal and guesses lengths.
    holds_mp3 = header.startswith(b"RIFF") and header[20:22] == b"\x55\x00"
    if header.startswith(_SOUNDFILE_MAGIC) and not holds_mp3:
        file.seek(0)
        try:
            sound = soundfile.SoundFile(file)
        except soundfile.SoundFileError:
            pass  # FFmpeg knows more codings, such as shorten in SPHERE.
        else:
            with sound:
                return _read_with_soundfile(sound, header, start, end)
    file.seek(0)
    return _read_with_ffmpeg(file, start, end)


def _read_with_soundfile(
    sound: soundfile.SoundFile, header: bytes, start: float, end: float | None
) -> tuple[np.ndarray, int, bool]:
    if _is_cut_short(sound, header):
        raise UnusableAudio("truncated")
    first = min(round(start * sound.samplerate), sound.frames)
    last = sound.frames if end is None else min(round(end * sound.samplerate), sound.frames)
    try:
        if first:
            sound.seek(first)
        frames = sound.read(max(last - first, 0), dtype="float32", always_2d=True)
    except (soundfile.SoundFileError, ValueError, MemoryError):
        raise UnusableAudio("truncated or damaged") from None
    if len(frames) < last - first:
        raise UnusableAudio("truncated")
    return frames, sound.samplerate, last < sound.frames


def _is_cut_short(sound: soundfile.SoundFile, header: bytes) -> bool:
    """libsndfile reads what there is of a truncated file, and tells only its log."""
    if sound.format == "NIST":
        promised = re.search(rb"sample_count -i (\d+)", header)
        return promised is not None and sound.frames * sound.channels < int(promised[1])
    sizes = re.search(r"(?:data|SSND) : (\d+) \(should be (\d+)\)", sound.extra_info)
    if sizes:
        return int(sizes[2]) < 0.99 * int(sizes[1]) and int(sizes[1]) < _UNKNOWN_SIZE
    return "lacks an end-of-stream bit" in sound.extra_info


def _read_with_ffmpeg(file: BinaryIO, start: float, end: float | None) -> tuple[np.ndarray, int, bool]:
    import av

    blocks: list[np.ndarray] = []
    begins, goes_on = 0.0, False
    try:
        with av.open(_Nameless(file), "r", options=_FFMPEG_OPTIONS, metadata_errors="ignore") as container:
            stream = container.streams.audio[0]
            rate, tick = stream.rate, float(stream.time_base or 0)
            origin = (stream.start_time or 0) * tick
            promised = (stream.duration or 0) * tick if _states_length(file, container.format.name) else 0.0
            # A second early, because a compressed frame leans on those before it.
            if start > 1:
                container.seek(int((origin + start - 1) / tick), stream=stream)
            as_float = av.AudioResampler(format="fltp", rate=rate)
            for packet in container.demux(stream):
                try:
                    decoded = packet.decode()
                except av.InvalidDataError:
                    continue  # Tags and padding between frames; real losses show in the length below.
                for frame in decoded:
                    if not blocks and start > 1:
                        begins = (frame.time or 0) - origin
                    blocks += [part.to_ndarray() for part in as_float.resample(frame)]
                if end is not None and decoded and (decoded[-1].time or 0) - origin > end:
                    goes_on = True
                    break
        frames = np.concatenate(blocks, axis=1).T
    except (av.FFmpegError, IndexError, ValueError, ZeroDivisionError):
        raise UnusableAudio("undecodable") from None
    if not goes_on and begins + len(frames) / rate < 0.99 * promised - 0.15:
        raise UnusableAudio("truncated")
    last = None if end is None else max(round((end - begins) * rate), 0)
    return frames[max(round((start - begins) * rate), 0) : last], rate, goes_on


def _states_length(file: BinaryIO, container: str) -> bool:
    """Without a header that states it, FFmpeg's length is a guess from the bit rate."""
    if container != "mp3":
        return container != "aac"
    position = file.tell()
    file.seek(0)
    tag = file.read(10)
    file.seek(10 + sum(byte << 7 * (3 - place) for place, byte in enumerate(tag[6:])) if tag[:3] == b"ID3" else 0)
    first_frame = file.read(64)
    file.seek(position)
    return re.search(b"Xing|Info|VBRI", first_frame) is not None


class _Nameless:
    """Hides a file's name, from whose ending FFmpeg would guess the format."""

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.seek, self.tell = file.read, file.seek, file.tell
