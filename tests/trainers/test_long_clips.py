"""Clips that go through decoding, preprocessing and features in pieces."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import soundfile
import xxhash

from speaker_trainers.audio import pieces
from speaker_trainers.audio.decoding import Audio, decode
from speaker_trainers.audio.preprocessing import preprocess
from speaker_trainers.config import Alteration, AudioConfig, Extraction
from speaker_trainers.config.feature_kinds import FRAME_KINDS
from speaker_trainers.features import spectral
from speaker_trainers.features.extraction import EXTRACTORS
from trainers.audio_files import by_sndfile, sweep

SOUND = sweep(12) * np.linspace(0.1, 1, 192_000, dtype=np.float32) + np.float32(0.01)
SOUND += np.random.default_rng(0).normal(0, 0.01, len(SOUND)).astype(np.float32)


@pytest.fixture
def shrink_pieces(monkeypatch):
    def shrink():
        monkeypatch.setattr(pieces, "PIECE_SAMPLES", 20_001)
        monkeypatch.setattr(pieces, "_MOST_BYTES_IN_MEMORY", 5_000)
        monkeypatch.setattr(spectral, "_FRAMES_OF_A_PIECE", 400)

    return shrink


def test_a_clip_in_a_temporary_file_keeps_its_samples_and_their_digest(shrink_pieces):
    shrink_pieces()
    audio = decode(by_sndfile(SOUND, subtype="FLOAT"))
    assert audio.digest() == xxhash.xxh3_128_hexdigest(SOUND.tobytes())
    assert np.array_equal(audio.samples, SOUND)


@pytest.mark.skipif(sys.platform != "linux", reason="writes to /dev/full")
def test_a_full_temporary_folder_is_named_and_is_no_verdict(shrink_pieces, monkeypatch):
    shrink_pieces()
    monkeypatch.setattr(pieces.tempfile, "TemporaryFile", partial(open, "/dev/full", "wb"))
    with pytest.raises(OSError, match="set TMPDIR"):
        decode(by_sndfile(SOUND))


@pytest.mark.parametrize(
    "settings",
    [{"sample_rate": 22_050}, {"silence_threshold": 0.2, "pre_emphasis": 0.97}, {"low_pass_hz": 900}],
    ids=lambda settings: next(iter(settings)),
)
def test_preprocessing_in_pieces_leaves_no_seam(shrink_pieces, settings):
    config = AudioConfig(**settings, normalize_energy=True)
    whole = preprocess(Audio(SOUND, 16_000), config)
    shrink_pieces()
    np.testing.assert_allclose(preprocess(Audio(SOUND, 16_000), config), whole, atol=1e-5)


def test_an_altered_copy_in_pieces_has_its_length(shrink_pieces):
    shrink_pieces()
    altered = preprocess(Audio(SOUND, 16_000), AudioConfig(), Alteration(kind="speed", amount=1.25))
    assert len(altered) == pytest.approx(len(SOUND) / 1.25, abs=10)


@pytest.mark.parametrize("kind", [kind for kind in FRAME_KINDS if kind in EXTRACTORS])
def test_features_in_pieces_leave_no_seam(shrink_pieces, kind):
    extraction = Extraction(kind=kind, audio=AudioConfig(), mel_bins=40)
    whole = EXTRACTORS[kind](spectral.Signal(SOUND, 16_000), extraction)
    shrink_pieces()
    # Pieces are rounded to float16, and the steps of pitch are differences of such numbers.
    rounding = 0.02 if kind == "pitch" else 1e-3
    np.testing.assert_allclose(EXTRACTORS[kind](spectral.Signal(SOUND, 16_000), extraction), whole, 1e-3, rounding)


_PEAK_MEMORY = """
import re, sys
from pathlib import Path
from speaker_trainers.audio.decoding import decode
from speaker_trainers.audio.preprocessing import preprocess
from speaker_trainers.config import AudioConfig
from speaker_trainers.features.spectral import Signal, log_spectrogram

for path in sys.argv[1:]:
    audio = decode(Path(path))
    audio.digest()
    log_spectrogram(Signal(preprocess(audio, AudioConfig(pre_emphasis=0.97)), 16_000), None)
    print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_a_clips_length(tmp_path):
    for minutes in (25, 75):
        with soundfile.SoundFile(tmp_path / f"{minutes}.wav", "w", 16_000, 1, "PCM_U8") as file:
            for _ in range(minutes * 5):
                file.write(SOUND)
    command = [sys.executable, "-c", _PEAK_MEMORY, tmp_path / "25.wav", tmp_path / "75.wav"]
    shorter, longer = map(int, subprocess.run(command, capture_output=True, check=True).stdout.split())
    # In kilobytes. The further samples alone are 190 MB.
    assert longer - shorter < 100_000
