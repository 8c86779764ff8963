import errno
import io
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from speaker_trainers.audio import decoding, faults
from speaker_trainers.audio.decoding import UnusableAudio, decode
from trainers.audio_files import by_ffmpeg, by_sndfile, compressed_call, likeness, sphere, sweep

CODECS = {"MP3": ("mp3", "libmp3lame"), "M4A": ("ipod", "aac")}
FORMATS = ["WAV", "NIST", "FLAC", "OGG", "MP3", "M4A"]


def encode(samples, kind, rate=16_000, subtype=None):
    return by_ffmpeg(samples, *CODECS[kind], rate) if kind in CODECS else by_sndfile(samples, kind, rate, subtype)


def with_bytes(content, offset, replacement):
    return content[:offset] + replacement + content[offset + len(replacement) :]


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


_VOICE = sweep(12)
_HUM = 0.5 * np.sin(2 * np.pi * 50 * np.arange(len(_VOICE)) / 16_000)
_HISS = np.random.default_rng(0).normal(0, 0.02, (2, len(_VOICE)))
_REMARK = _VOICE * (np.abs(np.arange(len(_VOICE)) - 50_000) < 2_000)


@pytest.mark.parametrize(
    ("channels", "voice"),
    [
        pytest.param([_VOICE, -_VOICE], _VOICE, id="opposite"),
        pytest.param([_VOICE + _HISS[0], -0.7 * _VOICE + _HISS[1]], _VOICE, id="opposite, unequal and noisy"),
        pytest.param([_VOICE + _HUM, -_VOICE + _HUM], _VOICE, id="opposite under a louder hum"),
        pytest.param([_REMARK + _HISS[0], -_REMARK + _HISS[1]], _REMARK, id="a short remark"),
        pytest.param([0 * _VOICE, _VOICE, -_VOICE / 2, -_VOICE / 2], _VOICE, id="four that sum to nothing"),
        pytest.param([_VOICE, np.r_[_VOICE[:160_000], -_VOICE[160_000:]]], _VOICE, id="opposite towards the end"),
    ],
)
def test_channels_that_cancel_keep_their_speech(channels, voice):
    samples = decode(encode(np.column_stack(channels), "WAV", subtype="FLOAT")).samples
    assert samples @ voice / (voice @ voice) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    "other", [_VOICE[::-1], np.roll(_VOICE, 2), _HISS[0]], ids=["another voice", "a little later", "noise"]
)
def test_channels_that_do_not_cancel_give_their_mean(other):
    frames = np.column_stack([_VOICE, other]).astype(np.float32)
    assert np.array_equal(decode(encode(frames, "WAV", subtype="FLOAT")).samples, frames.mean(axis=1))


_BUZZ = sum(0.03 * np.sin(2 * np.pi * 130 * n * np.arange(48_000) / 16_000 + n * n) for n in range(1, 16))
_TONE = 0.4 * np.sin(2 * np.pi * 1000 * np.arange(48_000) / 16_000)
_NOISE = np.random.default_rng(1).normal(0, 0.15, (2, 48_000))


@pytest.mark.parametrize(
    ("channels", "kept"),
    [
        pytest.param([_BUZZ + _TONE, -_BUZZ + _TONE], [0], id="inverted under a louder tone"),
        pytest.param([_BUZZ + _NOISE[0], -_BUZZ + _NOISE[1]], [0], id="inverted under louder noise"),
        pytest.param([_NOISE[0], _BUZZ, _NOISE[1], -_BUZZ], [0, 1, 2], id="one inverted pair among four"),
        pytest.param([_BUZZ + _NOISE[0], _BUZZ + _NOISE[1]], [0, 1], id="noisy"),
        pytest.param([_NOISE[0], np.roll(_NOISE[0], 16)], [0, 1], id="microphones apart"),
        pytest.param([_BUZZ, _NOISE[0] / 10 - _BUZZ / 10], [0, 1], id="a faint inverted echo"),
    ],
)
def test_only_an_inverted_channel_is_left_out_of_the_mean(channels, kept):
    frames = np.column_stack(channels).astype(np.float32)
    assert np.allclose(decode(encode(frames, "WAV", subtype="FLOAT")).samples, frames[:, kept].mean(axis=1), atol=1e-6)


@pytest.mark.parametrize("codec", ["flac", "wavpack"])
def test_each_of_eight_channels_can_be_chosen(codec):
    frames = np.outer(sweep(), np.arange(1, 9) / 8)
    content = by_ffmpeg(frames, "matroska", codec)
    for channel in range(8):
        assert np.allclose(decode(content, channel=channel).samples, frames[:, channel], atol=0.01)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_truncated_file_is_refused_quietly(capfd, kind):
    content = encode(sweep(6), kind)
    with pytest.raises(UnusableAudio, match=r"truncated|undecodable"):
        decode(content[: len(content) * 3 // 4])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (encode(sweep(0.05), "WAV"), "empty"),
        (encode(np.zeros(8000), "WAV"), "silent"),
        (encode(np.full(8000, 0.2), "WAV"), "silent"),
        (encode(np.append(sweep(), np.nan), "WAV", subtype="FLOAT"), "non-finite"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer.*git lfs pull"),
        (compressed_call(), "shorten.*sph2pipe"),
        (sphere("unheard-of", bytes(range(256)) * 40), "undecodable"),
        (with_bytes(encode(sweep(), "WAV"), 20, b"\x99\x77"), "undecodable .unknown codec"),
        (encode(sweep(), "WAV", rate=1), "sample rate outside 4,000 to 384,000 Hz"),
        (encode(sweep(), "WAV", rate=10**6), "sample rate outside"),
        (by_ffmpeg(sweep(), "au", "pcm_s16be", rate=100), "sample rate outside"),
        (encode(np.column_stack([sweep(0.2)] * 65), "WAV"), "over 64 channels"),
        (b"RIFF" + bytes(2000), "undecodable"),
        (np.random.default_rng(0).bytes(20_000), "undecodable"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_audio_gives_its_reason(tmp_path, content, reason):
    (tmp_path / "clip.mp3").write_bytes(content)
    with pytest.raises(UnusableAudio, match=reason):
        decode(tmp_path / "clip.mp3")


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(("start", "end"), [(1, 5), (100, 101), (1e18, 2e18)])
def test_a_segment_past_the_end_gives_its_reason(kind, start, end):
    with pytest.raises(UnusableAudio, match="past the end"):
        decode(encode(sweep(), kind), start=start, end=end)


def test_a_clip_that_states_too_great_a_length_is_refused_unread():
    # Only two seconds follow this header, so reading on would give another reason.
    content = with_bytes(encode(sweep(), "FLAC"), 22, (7 * 3600 * 16_000).to_bytes(4, "big"))
    with pytest.raises(UnusableAudio, match="longer than 6 hours"):
        decode(content)
    assert decode(content, start=0.5, end=1).seconds == 0.5


def test_a_clip_that_states_no_length_is_refused_at_the_limit(monkeypatch):
    monkeypatch.setattr(decoding, "LONGEST_HOURS", 1 / 3600)
    with pytest.raises(UnusableAudio, match="longer than"):
        decode(by_ffmpeg(sweep(), "adts", "aac"))


def test_a_file_that_cannot_be_opened_is_no_verdict(tmp_path):
    with pytest.raises(FileNotFoundError):
        decode(tmp_path / "absent.wav")
    with pytest.raises(IsADirectoryError):
        decode(tmp_path)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("failure", [OSError(errno.EIO, "Input/output error"), MemoryError(), KeyboardInterrupt()])
def test_a_read_that_fails_once_is_no_verdict_whenever_it_does(monkeypatch, capfd, kind, failure):
    class Failing(io.BytesIO):
        reads = fails_at = 0

        def readinto(self, buffer):
            Failing.reads += 1
            if Failing.reads == Failing.fails_at:
                raise failure
            return super().readinto(buffer)

    content = encode(sweep(), kind)
    monkeypatch.setattr(Path, "open", lambda *_: Failing(content))
    decode(Path("clip"))
    for number in range(1, Failing.reads + 1):
        Failing.reads, Failing.fails_at = 0, number
        with pytest.raises(type(failure)):
            decode(Path("clip"))
    assert capfd.readouterr() == ("", "")


def test_a_lack_of_memory_is_no_verdict(monkeypatch):
    def fail(*_, **__):
        raise MemoryError

    monkeypatch.setattr(soundfile.SoundFile, "read", fail)
    with pytest.raises(MemoryError):
        decode(encode(sweep(), "FLAC"))


def test_ffmpeg_is_believed_about_memory_only_when_it_is_short(monkeypatch):
    def fail(*_, **__):
        raise av.error.MemoryError(errno.ENOMEM, "Cannot allocate memory")

    content = encode(sweep(), "MP3")
    monkeypatch.setattr(av, "open", fail)
    with pytest.raises(UnusableAudio, match="undecodable"):
        decode(content)
    monkeypatch.setattr(faults, "_SPARE_BYTES", 1 << 60)
    with pytest.raises(MemoryError):
        decode(content)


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
