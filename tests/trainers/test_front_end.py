"""The default front end and the views, on a synthetic voice."""

import numpy as np
import pytest
import soxr

from speaker_platform.corpora.demo import RATE, draw_voice, speak
from speaker_trainers.audio.decoding import Audio
from speaker_trainers.audio.preprocessing import preprocess
from speaker_trainers.audio.speech import Speech
from speaker_trainers.audio.views import make_view
from speaker_trainers.config import Alteration, AudioConfig
from speaker_trainers.config.audio import VIEWS

DEFAULT = AudioConfig(speech_only=True, normalize_level=True)


def talking(seconds, seed=0):
    random = np.random.default_rng(seed)
    return speak(draw_voice(random, female=False, age=30, height_cm=175, dialect=0), seconds, random).astype("f4")


def hush(seconds):
    return 1e-3 * np.random.default_rng(0).standard_normal(seconds * RATE, np.float32)


def with_speech(samples, *stretches):
    """Audio in which the detector is taken to have found these."""
    audio = Audio(samples, RATE)
    vars(audio)["speech"] = Speech(np.array(stretches, float), 1.0)
    return audio


@pytest.mark.parametrize("rate", [8_000, 16_000, 44_100])
def test_gain_offset_and_resampling_beforehand_make_no_difference(rate):
    samples = soxr.resample(np.concatenate([hush(2), talking(3)]), RATE, rate)
    heard = preprocess(Audio(samples, rate), DEFAULT)
    assert heard.dtype == np.float32 and heard.std() == pytest.approx(0.05, rel=0.01)
    assert preprocess(Audio(samples * 0.03 + 0.05, rate), DEFAULT) == pytest.approx(heard, abs=1e-4)
    assert np.array_equal(preprocess(Audio(Audio(samples, rate).at_rate(RATE), RATE), DEFAULT), heard)


def test_room_tone_around_speech_is_not_heard():
    audio = Audio(np.concatenate([hush(10), talking(3), hush(10)]), RATE)
    assert len(preprocess(audio, DEFAULT)) / RATE == pytest.approx(3, abs=0.5)
    assert np.array_equal(preprocess(audio, AudioConfig()), audio.samples)


def test_a_clip_in_which_no_speech_is_found_is_heard_whole():
    audio = Audio(hush(2), RATE)
    assert audio.speech.seconds == 0 and len(preprocess(audio, DEFAULT)) == 2 * RATE


def test_an_edge_that_moves_leaves_the_other_frames_as_they_were():
    early, late = (preprocess(with_speech(talking(8), (start, 8)), DEFAULT) for start in (0.508, 0.54))
    assert 0 < len(early) - len(late) < RATE / 10 and (len(early) - len(late)) % 320 == 0
    # Far closer than the noise floor of 5e-4 would be if it moved.
    assert (early[-len(late) :] / early[-len(late) :].std() * late.std() - late).std() < 2e-5


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("seconds", "rate"), [(0.1, 8_000), (1.3, 22_050), (40, 16_000)])
def test_a_view_is_bounded_and_depends_on_its_clip_alone(view, seconds, rate):
    for seed in range(4):
        audio, speech = Audio(talking(1.3, seed)[: int(seconds * RATE)], RATE), Speech.throughout(seconds)
        audio = Audio(np.resize(audio.samples, int(seconds * RATE)), RATE)
        made = make_view(audio, speech, view, rate)
        assert min(seconds, 1) - 0.01 <= made.seconds <= min(seconds, 3 if view == "short" else 8) + 0.01
        assert np.isfinite(made.samples).all() and made.samples.any()
        assert np.array_equal(made.samples, make_view(Audio(audio.samples.copy(), RATE), speech, view, rate).samples)


def test_views_are_cut_from_the_speech():
    samples = np.concatenate([np.zeros(20 * RATE, "f4"), talking(2), np.zeros(20 * RATE, "f4"), talking(2, 1)])
    audio = with_speech(samples, (20, 22), (42, 44))
    short = make_view(audio, audio.speech, "short", RATE).samples
    assert (np.diff(short) != 0).mean() > 0.99


@pytest.mark.parametrize("view", VIEWS[1:])
def test_a_degraded_view_differs_from_its_clip_and_still_holds_it(view):
    # A clip of under two seconds is taken whole.
    for seed in range(5):
        samples = talking(1.9, seed)
        made = make_view(Audio(samples, RATE), Speech.throughout(1.9), view, RATE).samples
        assert 0.15 < np.corrcoef(samples, made)[0, 1] < (0.9999 if view == "telephone" else 0.996)


def test_the_telephone_view_has_nothing_above_its_band():
    made = make_view(Audio(hush(2), RATE), Speech.throughout(2), "telephone", RATE).samples
    power = np.abs(np.fft.rfft(made * np.hanning(len(made)))) ** 2
    assert power[int(0.52 * len(power)) :].sum() < 1e-6 * power.sum()


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_passes_through_the_front_end(view):
    heard = preprocess(Audio(talking(4) * 0.01, RATE), DEFAULT, Alteration(kind=view))
    assert heard.std() == pytest.approx(0.05, rel=0.01) and len(heard) < 3.1 * RATE
