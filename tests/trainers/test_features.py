"""Preprocessing and features against SciPy and librosa, on synthetic voices."""

import subprocess
import sys

import librosa
import numpy as np
import pytest
import scipy.signal
import scipy.stats
import torch

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.audio.preprocessing import preprocess
from speaker_trainers.config import Alteration, AudioConfig, TrialConfig
from speaker_trainers.features.derived import JoinedParts
from speaker_trainers.features.extraction import extract
from speaker_trainers.features.spectral import mel_filters
from trainers.voices import voice

RATES = (8_000, 16_000, 22_050)


def features_of(clip, *, padding=0, **features):
    """[width, frames], as a network gets them from the cache."""
    audio = {"sample_rate": clip.rate}
    config = TrialConfig.model_validate({"audio": audio, "features": features, "tasks": {"age": {}}})
    cached = extract(clip, config.extractions())
    frames = len(cached[0])
    padded = [torch.from_numpy(np.pad(each, ((0, padding), (0, 0)), constant_values=7))[None] for each in cached]
    mask = (torch.arange(frames + padding) < frames).float()[None, :, None]
    return JoinedParts(config.features, [each.shape[1] for each in cached])(padded, mask)[0, :frames].T.numpy()


def framing(clip, fft_size, window=None):
    window = window or int(clip.rate * 0.025)
    return {
        "y": clip.samples,
        "n_fft": fft_size,
        "win_length": window,
        "hop_length": clip.rate // 100,
        "window": "hamming",
    }


def librosa_mel(clip, bins):
    size = mel_filters(clip.rate, bins)[0]
    power = librosa.feature.melspectrogram(**framing(clip, size), sr=clip.rate, n_mels=bins, htk=True, norm=None)
    return librosa.power_to_db(power, top_db=None)


def pitch_of(samples):
    return np.fft.rfftfreq(len(samples), 1 / 16_000)[np.abs(np.fft.rfft(samples)).argmax()]


def test_resampling_matches_scipy():
    clip = voice(0.5, rate=44_100)
    smooth = Audio(scipy.signal.sosfiltfilt(scipy.signal.butter(8, 0.2, output="sos"), clip.samples), clip.rate)
    resampled = preprocess(smooth, AudioConfig(sample_rate=22_050))
    np.testing.assert_allclose(
        resampled[100:-100], scipy.signal.resample_poly(smooth.samples, 1, 2)[100:-100], atol=1e-3
    )


def test_the_four_steps_match_scipy_in_their_order():
    clip = voice(0.5)
    speech = clip.samples[np.abs(scipy.stats.zscore(clip.samples)) >= 0.075]
    emphasised = scipy.signal.lfilter([1, -0.97], 1, speech)
    expected = scipy.stats.zscore(scipy.signal.lfilter(*scipy.signal.butter(10, 4000, fs=16_000), emphasised))
    config = AudioConfig(silence_threshold=0.075, pre_emphasis=0.97, low_pass_hz=4000, normalize_energy=True)
    assert len(speech) < len(clip.samples)
    np.testing.assert_allclose(preprocess(clip, config), expected, atol=1e-4)


def test_no_step_is_on_by_default():
    clip = voice(0.2)
    np.testing.assert_array_equal(preprocess(clip, AudioConfig()), clip.samples)


@pytest.mark.parametrize("rate", RATES)
def test_spectrogram_matches_librosa(rate):
    clip = voice(0.5, rate=rate)
    found = features_of(clip, kind="spectrogram")
    power = np.abs(librosa.stft(**framing(clip, 2 * (len(found) - 1)))) ** 2
    np.testing.assert_allclose(found, librosa.power_to_db(power, top_db=None), atol=0.05)


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("bins", [64, 128, 224])
def test_log_mel_matches_librosa_and_has_no_empty_filter(rate, bins):
    clip = voice(0.5, rate=rate)
    np.testing.assert_allclose(features_of(clip, kind="mel", mel_bins=bins), librosa_mel(clip, bins), atol=0.05)
    assert mel_filters(rate, bins)[1].max(axis=0).min() > 0.2


@pytest.mark.parametrize("count", [13, 40, 64])
def test_mfccs_and_deltas_match_librosa_whatever_the_padding(count):
    clip = voice(0.5)
    mfcc = librosa.feature.mfcc(S=librosa_mel(clip, 64), n_mfcc=count)
    deltas = [librosa.feature.delta(mfcc, order=order, mode="nearest") for order in (1, 2)]
    np.testing.assert_allclose(
        features_of(clip, padding=9, mfcc_count=count, deltas=2), np.vstack([mfcc, *deltas]), atol=0.05
    )


@pytest.mark.filterwarnings("ignore:n_fft")
@pytest.mark.parametrize("rate", RATES)
def test_chroma_tonnetz_and_contrast_match_librosa(rate):
    clip = voice(0.5, rate=rate)
    frames = {**framing(clip, 2048, 2048), "sr": rate}
    chroma = librosa.feature.chroma_stft(**frames, tuning=0)
    contrast = librosa.feature.spectral_contrast(**frames, n_bands=5 if rate == 8_000 else 6)
    np.testing.assert_allclose(features_of(clip, kind="chroma"), chroma, atol=1e-3)
    np.testing.assert_allclose(features_of(clip, kind="tonnetz"), librosa.feature.tonnetz(chroma=chroma), atol=1e-3)
    np.testing.assert_allclose(features_of(clip, kind="contrast"), contrast, atol=0.05)


@pytest.mark.parametrize("rate", [*RATES, 12_800, 13_000, 48_000])
def test_joined_features_lie_side_by_side(rate):
    clip, parts = voice(0.1, rate=rate), ["contrast", "mfcc", "mel", "chroma", "tonnetz", "spectrogram"]
    expected = np.vstack([features_of(clip, kind=part) for part in parts])
    np.testing.assert_array_equal(features_of(clip, kind="+".join(parts)), expected)


@pytest.mark.parametrize(
    ("kind", "amount", "length", "pitch"), [("speed", 1.25, 0.8, 1.25), ("stretch", 1.25, 0.8, 1), ("pitch", 12, 1, 2)]
)
def test_alterations_change_length_and_pitch_as_named(kind, amount, length, pitch):
    tone = Audio(np.sin(2 * np.pi * 200 * np.arange(16_000) / 16_000).astype(np.float32), 16_000)
    altered = preprocess(tone, AudioConfig(), Alteration(kind=kind, amount=amount))
    assert len(altered) == pytest.approx(16_000 * length, abs=2)
    assert pitch_of(altered) == pytest.approx(200 * pitch, rel=0.02)


def test_noise_has_its_ratio_and_repeats():
    clip, noise = voice(1), Alteration(kind="noise", amount=15)
    noisy = preprocess(clip, AudioConfig(), noise)
    assert 10 * np.log10(clip.samples.var() / (noisy - clip.samples).var()) == pytest.approx(15, abs=0.2)
    np.testing.assert_array_equal(noisy, preprocess(clip, AudioConfig(), noise))


def test_spectral_preparation_and_saving_need_no_torch():
    program = """
import sys, numpy as np
import speaker_trainers.inference.description
from speaker_trainers.audio.decoding import Audio
from speaker_trainers.config import TrialConfig
from speaker_trainers.features.extraction import extract
config = TrialConfig(features={"kind": "mfcc+chroma"}, augmentation={"pitch_semitones": 1}, tasks={"age": {}})
extract(Audio(np.random.rand(4000).astype("float32"), 16000), config.all_extractions())
print("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"
