import numpy as np
import pytest

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.config import TrialConfig
from speaker_trainers.features.extraction import extract
from speaker_trainers.features.pitch import REFERENCE_HZ
from trainers.voices import voice


def pitch_of(clip):
    sections = {"audio": {"sample_rate": clip.rate}, "features": {"kind": "pitch+mel"}, "tasks": {"age": {}}}
    pitch, mel = extract(clip, TrialConfig.model_validate(sections).extractions())
    assert len(pitch) == len(mel)
    return pitch.astype(float)


def hertz(semitones):
    return REFERENCE_HZ * 2 ** (semitones / 12)


@pytest.mark.parametrize("rate", [8000, 16_000, 22_050, 48_000])
@pytest.mark.parametrize("fundamental", [70, 125, 210, 340])
def test_a_steady_voice_has_its_own_pitch(rate, fundamental):
    median, low, high, voiced = pitch_of(voice(1.0, pitch=fundamental, rate=rate))[0, 3:]
    np.testing.assert_allclose(hertz(np.array([median, low, high])), fundamental, rtol=0.02)
    assert voiced > 0.8


def test_a_glide_is_followed_without_its_fundamental_as_on_a_telephone():
    true = np.linspace(100, 180, 16_000)
    phase = 2 * np.pi * true.cumsum() / 16_000
    found = pitch_of(Audio(sum(0.05 * np.sin(number * phase) for number in range(4, 12)).astype(np.float32), 16_000))
    np.testing.assert_allclose(hertz(found[5:95, 0]), true[::160][5:95], rtol=0.02)


def test_noise_and_silence_are_not_voiced_and_do_not_move_the_statistics():
    noise = np.random.default_rng(0).normal(0, 0.05, 16_000).astype(np.float32)
    found = pitch_of(Audio(np.concatenate([noise, voice(1.0, pitch=200).samples, 0 * noise]), 16_000))
    assert found[:95, 1].mean() < 0.4 and found[105:195, 1].mean() > 0.9 and not found[205:, 1].any()
    np.testing.assert_allclose(hertz(found[0, 3:6]), 200, rtol=0.02)
    assert found[0, 6] == pytest.approx(1 / 3, abs=0.04)
    assert not pitch_of(Audio(0 * noise, 16_000)).any()
