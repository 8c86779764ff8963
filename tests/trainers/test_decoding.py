import io

import av
import numpy as np
import pytest
import soundfile

from speaker_trainers.audio.decoding import UnusableAudio, decode

CODECS = {"MP3": ("mp3", "libmp3lame"), "M4A": ("ipod", "aac")}
FORMATS = ["WAV", "NIST", "FLAC", "OGG", "MP3", "M4A"]


def sweep(seconds=2.0, rate=16_000):
    """No two stretches are alike, so a segment cut in the wrong place does not match."""
    time = np.arange(round(seconds * rate)) / rate
    return (0.4 * np.sin(2 * np.pi * (200 + 60 * time) * time)).astype(np.float32)


def encode(samples, kind, rate=16_000, subtype=None):
    file = io.BytesIO()
    if kind not in CODECS:
        soundfile.write(file, samples, rate, format=kind, subtype=subtype)
        return file.getvalue()
    channels = np.ascontiguousarray(np.atleast_2d(samples.T))
    layout = "mono" if len(channels) == 1 else "stereo"
    with av.open(file, "w", format=CODECS[kind][0]) as container:
        stream = container.add_stream(CODECS[kind][1], rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(channels, format="fltp", layout=layout)
        frame.rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def likeness(decoded, original):
    length = min(len(decoded), len(original))
    return np.corrcoef(decoded[:length], original[:length])[0, 1]


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(("rate", "channels"), [(8_000, 1), (44_100, 2)])
def test_reads_by_content_whatever_the_name(tmp_path, capfd, kind, rate, channels):
    original = sweep(rate=rate)
    path = tmp_path / "clip.WAV"
    path.write_bytes(encode(np.column_stack([original] * channels), kind, rate))
    audio = decode(path)
    assert (audio.rate, audio.samples.dtype, audio.samples.ndim) == (rate, np.float32, 1)
    assert audio.seconds == pytest.approx(2, abs=0.13)
    assert likeness(audio.samples, original) > 0.99
    assert np.array_equal(decode(path.read_bytes()).samples, audio.samples)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW"])
def test_every_bit_depth_has_one_scale(subtype):
    assert np.allclose(decode(encode(sweep(), "WAV", subtype=subtype)).samples, sweep(), atol=0.02)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(("start", "end"), [(0.5, 1.5), (4.25, 5.0), (5.0, None), (None, 1.0)])
def test_segments_are_cut_in_the_right_place(kind, start, end):
    original = sweep(6)
    samples = decode(encode(original, kind), start=start, end=end).samples
    wanted = original[round((start or 0) * 16_000) : round((end or 6) * 16_000)]
    assert len(samples) == pytest.approx(len(wanted), abs=0 if end else 1024)
    assert likeness(samples, wanted) > 0.99


def test_one_channel_or_the_mean_of_all():
    content = encode(np.column_stack([sweep(), np.zeros(32_000)]), "WAV", subtype="FLOAT")
    assert np.allclose(decode(content).samples, sweep() / 2)
    assert np.allclose(decode(content, channel=0).samples, sweep())
    with pytest.raises(UnusableAudio, match="silent"):
        decode(content, channel=1)
    with pytest.raises(UnusableAudio, match="no channel 2"):
        decode(content, channel=2)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_truncated_file_is_refused_quietly(capfd, kind):
    content = encode(sweep(6), kind)
    with pytest.raises(UnusableAudio, match=r"truncated|undecodable"):
        decode(content[: len(content) * 3 // 4])
    assert capfd.readouterr() == ("", "")


def test_a_streamed_wav_with_no_length_is_not_truncated():
    content = bytearray(encode(sweep(), "WAV"))
    content[4:8] = content[40:44] = b"\xff\xff\xff\xff"
    assert decode(bytes(content)).seconds == 2


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (encode(sweep(0.05), "WAV"), "empty"),
        (encode(np.zeros(8000), "WAV"), "silent"),
        (encode(np.full(8000, 0.2), "WAV"), "silent"),
        (encode(np.append(sweep(), np.nan), "WAV", subtype="FLOAT"), "non-finite"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer.*git lfs pull"),
        (b"RIFF" + bytes(2000), "undecodable"),
        (np.random.default_rng(0).bytes(20_000), "undecodable"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_audio_gives_its_reason(tmp_path, content, reason):
    (tmp_path / "clip.mp3").write_bytes(content)
    with pytest.raises(UnusableAudio, match=reason):
        decode(tmp_path / "clip.mp3")


def test_missing_files_and_segments_give_their_reason(tmp_path):
    with pytest.raises(FileNotFoundError):
        decode(tmp_path / "absent.wav")
    with pytest.raises(IsADirectoryError):
        decode(tmp_path)
    with pytest.raises(UnusableAudio, match="past the end"):
        decode(encode(sweep(), "WAV"), start=1, end=5)


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile real.mp3\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nreal.mp3\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(tmp_path, monkeypatch, playlist):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "real.mp3").write_bytes(encode(sweep(), "MP3"))
    (tmp_path / "list.m3u8").write_text(playlist)
    with pytest.raises(UnusableAudio, match="undecodable"):
        decode(tmp_path / "list.m3u8")
