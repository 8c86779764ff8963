"""Which files count as a corpus's audio, and Kaldi entries that need their command."""

import os

import numpy as np

from speaker_platform.corpora.folders import audio_files, describe_passed_over, find_audio
from speaker_platform.corpora.readers.kaldi import resolve_entry
from speaker_platform.corpora.readers.reader import Source
from speaker_platform.corpora.request import CorpusRequest
from trainers.audio_files import by_ffmpeg, by_sndfile, compressed_call, sweep


def test_a_folder_gives_audio_by_ending_or_content_and_counts_the_rest(root):
    browser = by_ffmpeg(sweep(), "webm", "libopus", piped=True)
    audio = {"a.WEBM": browser, "blob": browser, "broken.mp4": b"", "call.001": by_sndfile(sweep())}
    others = {"a.txt": b"one", "b.TXT": b"two", "list.m3u8": b"#EXTM3U\n#EXTINF:2,\na.WEBM\n"}
    others["noise.bin"] = np.random.default_rng(0).bytes(50_000)
    for name, content in (audio | others).items():
        (root / name).write_bytes(content)
    os.mkfifo(root / "pipe")
    found, passed_over = audio_files(root)
    assert found == [str(root / name) for name in audio]
    assert describe_passed_over(passed_over) == (
        "Passed over 5 files in which no audio was recognized: 2 .txt, 1 .m3u8, 1 .bin, 1 with no ending."
    )


def test_a_clip_is_preferred_to_the_video_that_it_was_taken_from(root):
    for name in ("1.mp4", "1.wav", "2.mp4"):
        (root / name).touch()
    assert find_audio(root, r"(?P<utterance>\d)", "1.wav")["path"].tolist() == [f"{root}/1.wav", f"{root}/2.mp4"]


def test_sph2pipe_runs_on_request_for_the_files_that_need_it(root, home, tmp_path):
    (root / "call.sph").write_bytes(compressed_call())
    (root / "plain.sph").write_bytes(by_sndfile(sweep(), "NIST"))

    def resolve(name, **options):
        source = Source(root, CorpusRequest(name="kaldi", **options), home)
        return resolve_entry(f"{tmp_path}/sph2pipe -f wav -p -c 2 {name} |", root / "wav.scp", source)

    assert "program that was not found" in resolve("call.sph", run_pipes=True)[2]
    # A stand-in, which prints what it was asked for.
    (tmp_path / "sph2pipe").write_text('#!/bin/sh\nprintf "%s " "$@"\n')
    (tmp_path / "sph2pipe").chmod(0o755)
    path, channel, problem = resolve("call.sph", run_pipes=True)
    assert ((root / path).read_text(), channel, problem) == (f"-f wav -p -c 2 {root}/call.sph ", "", "")
    assert resolve("call.sph") == ("call.sph", "1", "")
    assert resolve("plain.sph", run_pipes=True) == ("plain.sph", "1", "")
