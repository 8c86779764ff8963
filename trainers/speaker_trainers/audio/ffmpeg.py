"""Reading with FFmpeg, for every file that libsndfile does not take."""

from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any

import av
import numpy as np
import soxr

from speaker_trainers.audio.faults import UnusableAudio, blame_content
from speaker_trainers.audio.headers import mp3_states_length
from speaker_trainers.audio.source import SECONDS_READ_THROUGH, SourceFile, block_frames

# Only formats that hold their own sound. With no protocol allowed either, none can open another file or a URL.
_FORMATS = (
    "aac,aa,ac3,act,adx,aiff,amr,ape,asf,ast,au,avi,avr,bit,caf,dsf,dss,dts,dtshd,dv,eac3,epaf,flac,flv,gsm,iff,"
    "ilbc,ircam,lc3,loas,matroska,mlp,mmf,mov,mp3,mpc,mpc8,mpeg,mpegts,mxf,nistsphere,nsp,nut,ogg,oma,pvf,qcp,qoa,rm,"
    "shn,sox,spdif,tak,truehd,tta,voc,vqf,w64,wav,wtv,wv,wve,xwma"
)
# FFmpeg guesses the length of the others from their size.
_STATE_LENGTH = {"ape", "au", "flac", "mov", "nistsphere", "tta", "wv"}
# A seek lands on a known sample in the first, and up to half a second from where it claims in the second. The rest are
# right to a few milliseconds, which is accepted only where decoding up to there would take long.
_SEEK_EXACTLY = {"aac", "flac", "mov", "mp3", "nistsphere"}
_SEEK_WRONGLY = {"avi", "mpeg", "rm"}
# A compressed frame leans on those before it.
_SECONDS_OF_RUN_UP = 1.0
_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
# PyAV checks some values itself.
_FAILURES = (av.FFmpegError, ValueError, OverflowError, RuntimeError)


class FfmpegTrack:
    """A `Track` that FFmpeg decodes: the first sound stream of any file that libsndfile does not take."""

    def __init__(self, file: SourceFile) -> None:
        self._file = file
        self._open()
        self.rate, self.channels = self._stream.rate, self._stream.channels
        self._format = self._container.format.name.split(",")[0]
        self._tick = float(self._stream.time_base or 0)
        self._last_tick = 0
        self.seconds = self._stated_seconds()

    def close(self) -> None:
        self._container.close()

    def blocks(self, start: float, end: float | None) -> Iterator[np.ndarray]:
        frames, begins = self._frames_from(start)
        first = max(round((start - begins) * self.rate), 0)
        last = None if end is None else round((end - begins) * self.rate)
        done = 0
        try:
            for block in _gathered(frames, self.rate, last):
                stop = None if last is None else max(last - done, 0)
                wanted = block[max(first - done, 0) : stop]
                if len(wanted):
                    yield wanted
                done += len(block)
                if last is not None and done >= last:
                    return
        except _FAILURES:
            raise blame_content("undecodable") from None
        reached = begins + done / self.rate
        if self._format == "mov":
            # A phone that drops some sound leaves a gap in the times, which the stated length includes.
            reached = max(reached, (self._last_tick - (self._stream.start_time or 0)) * self._tick)
        if self.seconds and reached < 0.99 * self.seconds - 0.15:
            raise blame_content("truncated")

    def _open(self) -> None:
        self._file.seek(0)
        options = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
        try:
            self._container = av.open(self._file, "r", options=options, metadata_errors="ignore")
        except _FAILURES:
            raise blame_content("undecodable") from None
        sounds = self._container.streams.audio
        known = [stream for stream in sounds if stream.codec_context and stream.rate > 0 and stream.channels > 0]
        if not known:
            self.close()
            raise blame_content("undecodable (unknown codec)" if sounds else "undecodable (no sound track)")
        self._stream = known[0]

    def _stated_seconds(self) -> float | None:
        position = self._file.tell()
        is_stated = mp3_states_length(self._file) if self._format == "mp3" else self._format in _STATE_LENGTH
        self._file.seek(position)
        if is_stated and self._stream.duration:
            return self._stream.duration * self._tick
        return None

    def _frames_from(self, start: float) -> tuple[Iterator[av.AudioFrame], float]:
        """Frames that begin at or before `start`, and the second at which they do."""
        if not self._seeks_to(start):
            return self._frames(), 0.0
        try:
            origin = self._time_of_first_sample()
            self._container.seek(int((origin + start - _SECONDS_OF_RUN_UP) / self._tick), stream=self._stream)
            frames = self._frames()
            first = next(frames, None)
            if first and first.time is not None and first.time - origin <= start:
                return chain([first], frames), first.time - origin
        except (*_FAILURES, UnusableAudio):
            pass  # Not every format can seek, and a streamed file has no index.
        self.close()
        self._open()
        return self._frames(), 0.0

    def _seeks_to(self, start: float) -> bool:
        """Otherwise the file is decoded from its beginning, which is always right."""
        is_adpcm = self._stream.codec_context.name.startswith(("adpcm", "g72"))
        if not self._tick or self._format in _SEEK_WRONGLY or (is_adpcm and self._format in ("wav", "w64")):
            return False
        return start > (_SECONDS_OF_RUN_UP if self._format in _SEEK_EXACTLY else SECONDS_READ_THROUGH)

    def _time_of_first_sample(self) -> float:
        # Containers state it for MP3 and AAC, but often leave out the samples that another decoder drops at first.
        if self._stream.codec_context.name in ("mp3float", "aac"):
            return (self._stream.start_time or 0) * self._tick
        first = next(self._frames(), None)
        return (first.time or 0.0) if first else 0.0

    def _frames(self) -> Iterator[av.AudioFrame]:
        good_bytes = bad_bytes = 0
        try:
            for packet in self._container.demux(self._stream):
                try:
                    frames = packet.decode()
                except av.FFmpegError as error:
                    # Tags and padding lie between frames, so a player goes on too.
                    if isinstance(error, MemoryError):
                        raise
                    bad_bytes += packet.size
                else:
                    good_bytes += packet.size
                    if packet.pts is not None:
                        self._last_tick = packet.pts + (packet.duration or 0)
                    yield from frames
        except _FAILURES as error:
            # A recorder that was stopped leaves half a packet at the end.
            if isinstance(error, MemoryError) or self._file.tell() < self._file.size:
                raise blame_content("truncated or damaged") from None
        if bad_bytes > good_bytes:
            raise blame_content("undecodable")


def _gathered(frames: Iterator[av.AudioFrame], rate: int, enough: int | None) -> Iterator[np.ndarray]:
    """Frames joined into blocks at `rate`. One ends early at `enough` frames, so that no more are decoded."""
    done = 0
    # Recordings that were joined end to end may differ in all three.
    for (_, layout, own_rate), run in groupby(frames, lambda frame: (frame.format.name, frame.layout, frame.rate)):
        if layout.nb_channels <= 0 or not rate / 100 < own_rate < rate * 100:
            raise UnusableAudio("undecodable")
        size, waiting = block_frames(own_rate, layout.nb_channels), av.AudioFifo()
        for frame in run:
            # The queue refuses timestamps that leave a gap.
            frame.pts = None
            waiting.write(frame)
            if waiting.samples >= size or (enough is not None and done + waiting.samples >= enough):
                block = _take_floats(waiting, rate)
                done += len(block)
                yield block
        if waiting.samples:
            block = _take_floats(waiting, rate)
            done += len(block)
            yield block


def _take_floats(waiting: av.AudioFifo, rate: int) -> np.ndarray:
    """Empties the queue into [frames, channels], with full scale at 1."""
    frame: Any = waiting.read()
    kind, channels = np.dtype(_SAMPLE_TYPES[frame.format.packed.name]), frame.layout.nb_channels
    if frame.format.is_planar:
        block = np.stack([np.frombuffer(plane, kind, frame.samples) for plane in frame.planes]).T
    else:
        block = np.frombuffer(frame.planes[0], kind, frame.samples * channels).reshape(-1, channels).copy()
    with np.errstate(all="ignore"):
        block = block.astype(np.float32, copy=False)
    if kind.kind == "u":
        block -= 128
    if kind.kind != "f":
        block /= 2.0 ** (8 * kind.itemsize - 1)
    return block if frame.rate == rate else soxr.resample(block, frame.rate, rate)
