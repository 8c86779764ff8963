"""Every container and codec, whole or never finished, on synthetic sound."""

import os
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import scipy.signal
import soundfile
import soxr

from speaker_trainers.audio.decoding import UnusableAudio, decode
from trainers.audio_files import FFMPEG_KINDS, by_ffmpeg, by_sndfile, likeness, rate_for, sweep


def best_likeness(audio, original, rate):
    """Codecs delay the sound, and not every container says by how much."""
    samples = soxr.resample(audio.samples, audio.rate, rate)
    middle = original[rate // 2 : -rate // 2]
    lag = scipy.signal.correlate(samples, middle, "valid").argmax()
    assert samples[lag : lag + len(middle)].std() == pytest.approx(middle.std(), rel=0.1)
    return likeness(samples[lag:], middle)


@pytest.mark.parametrize(("container", "codec", "piped"), FFMPEG_KINDS)
def test_what_ffmpeg_writes_has_the_same_length_and_sound_whole_and_from_an_offset(capfd, container, codec, piped):
    rate = rate_for(codec)
    content = by_ffmpeg(sweep(4, rate), container, codec, rate, piped=piped)
    whole, part = decode(content), decode(content, start=2.25, end=3.5)
    assert whole.seconds == pytest.approx(4, abs=0.15)
    assert best_likeness(whole, sweep(4, rate), rate) > 0.97
    assert part.seconds == 1.25
    assert likeness(part.samples, whole.samples[round(2.25 * whole.rate) :]) > 0.99
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "kind",
    [("WAV", "GSM610"), ("WAV", "G721_32"), ("matroska", "flac"), ("avi", "libmp3lame"), ("wav", "adpcm_yamaha")],
    ids=" ".join,
)
def test_a_late_segment_is_found_whether_or_not_the_codec_can_seek(kind):
    sound = np.resize(sweep(7.3, 8_000), 66 * 8_000)
    content = by_sndfile(sound, kind[0], 8_000, kind[1]) if kind[0] == "WAV" else by_ffmpeg(sound, *kind, 8_000)
    whole = decode(content).samples
    for start in (1, 63):
        part = decode(content, start=start, end=start + 2).samples
        assert len(part) == 16_000
        assert likeness(part, whole[start * 8_000 :]) > 0.99


@pytest.mark.parametrize(
    ("whole_size", "data_size"),
    [(36, 0), (0, 0), (8, 0), (64_036, 0), (2084, 2048), (0x7FFFF024, 0x7FFFF000), (0xFFFFFFFF, 0xFFFFFFFF)],
)
def test_a_wav_whose_sizes_were_never_written_is_read_to_its_end(whole_size, data_size):
    finished = by_sndfile(sweep())
    content = bytearray(finished)
    content[4:8], content[40:44] = whole_size.to_bytes(4, "little"), data_size.to_bytes(4, "little")
    assert np.array_equal(decode(bytes(content)).samples, decode(finished).samples)
    assert np.array_equal(decode(bytes(content), start=1).samples, decode(finished, start=1).samples)


@pytest.mark.parametrize("updated", [False, True], ids=["no size", "the first buffer's size"])
@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT", "ULAW"])
@pytest.mark.parametrize("kind", ["WAV", "W64", "AIFF", "AU"])
def test_the_file_of_a_recorder_that_was_killed_is_read_to_its_end(tmp_path, kind, subtype, updated):
    with soundfile.SoundFile(path := tmp_path / "take", "w", 16_000, 1, subtype, format=kind) as file:
        file.write(sweep())
        content = path.read_bytes()
    if updated:
        beginning = by_sndfile(sweep()[:1024], kind, subtype=subtype)
        content = beginning + path.read_bytes()[len(beginning) :]
    assert np.array_equal(decode(content).samples, decode(path).samples)
    assert np.array_equal(decode(content, start=1).samples, decode(path, start=1).samples)


def test_an_rf64_whose_sizes_were_never_written_is_read_to_its_end():
    content = bytearray(by_sndfile(sweep(), "RF64"))
    content[20:44] = bytes(24)
    assert decode(bytes(content)).seconds == 2


@pytest.mark.parametrize("trailer", [bytes(20_000), b"ID3\x03" + b"cover" * 4000, b"LIST" + b"notes" * 4000], ids=len)
def test_what_follows_a_finished_wav_is_not_sound(trailer):
    assert decode(by_sndfile(sweep(0.25)) + trailer).seconds == 0.25


@pytest.mark.parametrize("codec", ["pcm_s16le", "libmp3lame"])
def test_a_tag_in_front_of_a_wav_changes_nothing(codec):
    content = by_ffmpeg(sweep(), "wav", codec)
    tag = b"ID3\x03\0\0\0\0\x01\x02" + bytes(130)
    assert np.array_equal(decode(tag + content).samples, decode(content).samples)


@pytest.mark.parametrize("subtype", ["VORBIS", "OPUS"])
def test_an_ogg_stream_that_was_never_closed_is_read(subtype):
    content = by_sndfile(sweep(12), "OGG", subtype=subtype)
    audio = decode(content[: content.rindex(b"OggS")])
    assert 9 < audio.seconds < 12
    assert likeness(audio.samples, sweep(12)) > 0.99


def test_ogg_streams_joined_end_to_end_are_all_read():
    assert decode(by_sndfile(sweep(2), "OGG") + by_sndfile(sweep(3), "OGG")).seconds == pytest.approx(5, abs=0.1)


def test_a_browser_recording_that_was_stopped_midway_is_read():
    content = by_ffmpeg(sweep(4), "webm", "libopus", piped=True)
    assert 3 < decode(content[:-1000]).seconds < 4


def test_an_mp4_with_a_gap_in_its_times_is_whole_until_it_is_cut(tmp_path):
    with av.open(path := tmp_path / "phone.mp4", "w", options={"movflags": "faststart"}) as output:
        stream = output.add_stream("aac", rate=16_000, layout="mono")
        for second in (0, 1, 4, 5):
            frame = av.AudioFrame.from_ndarray(sweep(1)[None], format="fltp", layout="mono")
            frame.rate, frame.pts = 16_000, second * 16_000
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    assert decode(path).seconds == pytest.approx(4, abs=0.15)
    with pytest.raises(UnusableAudio, match="truncated"):
        decode(path.read_bytes()[:-3000])


def test_recordings_of_different_kinds_joined_end_to_end_keep_their_speed():
    mono = by_ffmpeg(sweep(2), "adts", "aac")
    stereo = by_ffmpeg(np.column_stack([sweep(2, 32_000)] * 2), "adts", "aac", 32_000)
    assert decode(mono + stereo).seconds == pytest.approx(4, abs=0.25)


@pytest.mark.parametrize("kind", ["W64", "RF64", "AU", "AIFF"])
def test_a_rarer_format_that_states_its_length_is_refused_when_cut_short(kind):
    content = by_sndfile(sweep(6), kind)
    with pytest.raises(UnusableAudio, match="truncated"):
        decode(content[: len(content) // 2])


@pytest.mark.parametrize(
    ("cases", "seconds"),
    [(2000, 300), pytest.param(10**9, 600, marks=[pytest.mark.slow, pytest.mark.timeout(700)])],
    ids=["quick", "ten minutes"],
)
def test_no_damaged_file_gives_a_traceback_a_crash_or_a_hang(cases, seconds):
    run = subprocess.run(
        [sys.executable, "-m", "trainers.fuzz_decoder", "0", str(cases), str(seconds)],
        cwd=Path(__file__).parents[1],
        # Each thread's buffers would count towards the cap on memory.
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert (run.returncode, run.stderr) == (0, ""), f"in case {run.stdout.splitlines()[-1:]}"
    assert {"decoded", "undecodable", "truncated"} <= {line.split(maxsplit=1)[1] for line in run.stdout.splitlines()}
