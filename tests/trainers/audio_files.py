"""Synthetic audio files, written by libsndfile and by the bundled FFmpeg."""

import io
from types import SimpleNamespace

import av
import numpy as np
import soundfile

_PCM = ["pcm_alaw", "pcm_mulaw"]
_TELEPHONE = ["adpcm_ima_wav", "adpcm_ms", "adpcm_yamaha", "g722", "g726"]
_CODECS_BY_CONTAINER = {
    "wav": ["pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_s64le", "pcm_f32le", "libmp3lame", *_PCM, *_TELEPHONE],
    "w64": ["pcm_u8", "pcm_s16le", "pcm_f64le", "adpcm_ms"],
    "aiff": ["pcm_s16be", "adpcm_ima_qt"],
    "au": ["pcm_s16be", *_PCM],
    "caf": ["pcm_s16le", "pcm_s24be", "alac"],
    "flac": ["flac"],
    "mp3": ["libmp3lame"],
    "mp2": ["mp2"],
    "ogg": ["libopus", "flac"],
    "adts": ["aac"],
    "ipod": ["aac", "alac"],
    "mp4": ["libopus", "libmp3lame"],
    "3gp": ["aac"],
    "ismv": ["aac"],
    "matroska": ["aac", "flac", "pcm_s16le"],
    "webm": ["libopus"],
    "asf": ["wmav1", "wmav2"],
    "avi": ["libmp3lame"],
    "flv": ["nellymoser"],
    "mpegts": ["aac"],
    "wv": ["wavpack"],
    "ac3": ["ac3"],
    "voc": ["pcm_s16le"],
    "sox": ["pcm_s32le"],
}
_RATES = {"g726": 8_000, "ac3": 48_000}
# These write a table of their packets at the start, so they refuse a pipe.
_NEED_A_FILE = {("caf", "alac"), ("ipod", "aac"), ("ipod", "alac"), ("mp4", "libopus"), ("mp4", "libmp3lame")}
_NEED_A_FILE |= {("3gp", "aac")}
# Container, codec, and whether it is written to a pipe.
FFMPEG_KINDS = [
    (container, codec, piped)
    for container, codecs in _CODECS_BY_CONTAINER.items()
    for codec in codecs
    for piped in (False, True)
    if not (piped and (container, codec) in _NEED_A_FILE)
]


def sweep(seconds=2.0, rate=16_000):
    """No two stretches are alike, so a segment cut in the wrong place does not match."""
    time = np.arange(round(seconds * rate)) / rate
    return (0.4 * np.sin(2 * np.pi * (200 + 60 * time) * time)).astype(np.float32)


def rate_for(codec):
    return _RATES.get(codec, 16_000)


def by_sndfile(samples, kind="WAV", rate=16_000, subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=kind, subtype=subtype)
    return file.getvalue()


def by_ffmpeg(samples, container, codec, rate=16_000, *, piped=False):
    file = io.BytesIO()
    channels = np.ascontiguousarray(np.atleast_2d(samples.T), np.float32)
    layout = {1: "mono", 2: "stereo", 8: "7.1"}[len(channels)]
    with av.open(SimpleNamespace(write=file.write) if piped else file, "w", format=container) as output:
        stream = output.add_stream(codec, rate=rate, layout=layout)
        if codec.startswith(("wma", "g726")):
            stream.bit_rate = 32_000
        frame = av.AudioFrame.from_ndarray(channels, format="fltp", layout=layout)
        frame.rate, frame.pts = rate, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def sphere(coding, content):
    fields = ["channel_count -i 1", "sample_count -i 8000", "sample_rate -i 8000", "sample_n_bytes -i 1"]
    lines = ["NIST_1A", "   1024", *fields, f"sample_coding -s{len(coding)} {coding}", "end_head", ""]
    return "\n".join(lines).encode().ljust(1024) + content


def compressed_call():
    """Only its header is that of a call from the LDC."""
    return sphere("ulaw,embedded-shorten-v2.00", b"ajkg\x02" + bytes(range(256)) * 16)


def likeness(decoded, original):
    length = min(len(decoded), len(original))
    return np.corrcoef(decoded[:length], original[:length])[0, 1]
