"""Changes of voice within a channel, and different people on different channels."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speaker_trainers.audio.decoding import Audio, decode
from speaker_trainers.audio.sides import find_sides
from speaker_trainers.audio.speech import Speech
from speaker_trainers.audio.turns import SpeakerTally, find_turns
from speaker_trainers.inference import listening
from speaker_trainers.inference.ensemble import Ensemble
from speaker_trainers.inference.recordings import predict_recordings
from trainers.audio_files import by_sndfile
from trainers.voices import voice

RATE = 16_000


def several(*windows):
    tally = SpeakerTally()
    for audio in windows:
        tally.add(find_turns(audio, Speech.throughout(audio.seconds)))
    return tally.has_several


def joined(*clips):
    return Audio(np.concatenate([clip.samples for clip in clips]), RATE)


def test_a_change_of_voice_is_found_without_a_pause_and_at_any_level():
    audio = joined(voice(4, pitch=110), voice(3, pitch=220), voice(5, pitch=110))
    for samples in (audio.samples, audio.samples * 0.01 + 0.05):
        turns = find_turns(Audio(samples, RATE), Speech.throughout(12))
        np.testing.assert_allclose([turn.stretches[0] for turn in turns], [[0, 4], [4, 7], [7, 12]], atol=0.2)


def test_a_second_speaker_needs_more_than_a_moment_but_may_come_in_another_window():
    low, high = voice(10, pitch=110), voice(4, pitch=220)
    assert several(joined(low, high)) and several(low, high)
    assert not several(low, voice(10, pitch=110, seed=1))
    assert not several(joined(low, voice(1.4, pitch=220)))


@given(st.sets(st.integers(0, 800), min_size=2, max_size=12), st.sampled_from([4_000, 11_025, 16_000]))
def test_turns_hold_all_the_speech_once_and_in_order(hundredths, rate):
    stretches = np.array(sorted(hundredths)[: len(hundredths) // 2 * 2]).reshape(-1, 2) / 100
    samples = np.r_[voice(4, pitch=100, rate=rate).samples, voice(4, pitch=160, rate=rate).samples]
    found = np.concatenate([turn.stretches for turn in find_turns(Audio(samples, rate), Speech(stretches, 1))])
    assert np.diff(found).sum() == pytest.approx(np.diff(stretches).sum())
    assert (np.diff(found.ravel()) >= 0).all()


def test_real_speakers_are_told_apart_at_one_microphone(shared_data):
    folders = sorted((shared_data / "timit-sample").glob("dr[1-4]-*"))
    people = [joined(*map(decode, sorted(folder.glob("*.wav"))[:3])) for folder in folders]
    assert not any(several(each) for each in people)
    # Each region has a woman, then a man.
    assert sum(several(joined(*people[first : first + 2])) for first in range(0, 8, 2)) >= 3


def talker(seed, spans, seconds=20):
    """Noise that swells at the pace of syllables within `spans`."""
    random, time = np.random.default_rng(seed), np.arange(seconds * RATE) / RATE
    syllables = np.interp(time, np.arange(0, seconds, 0.15), random.random(len(np.arange(0, seconds, 0.15))) ** 2)
    return 0.1 * random.standard_normal(len(time)) * syllables * (np.searchsorted(np.ravel(spans), time) % 2)


A, B = talker(0, [(0, 6), (12, 16)]), talker(1, [(6, 12), (16, 20)])
HISS = np.random.default_rng(2).normal(0, 0.002, (4, len(A)))


def sides(*channels):
    samples = (np.array(channels) + HISS[: len(channels)]).T.astype(np.float32)
    return find_sides([samples[start:end] for start, end in pairwise([0, 777, 100_000, None])], RATE)


@pytest.mark.parametrize(
    ("channels", "expected"),
    [
        ((A, B), [0, 1]),
        ((A, B / 10), [0, 1]),
        ((talker(0, [(0, 20)]), talker(1, [(0, 20)])), [0, 1]),
        ((A / 2, 0 * A, B, A), [2, 3]),
        ((A + B, A + B), []),
        ((A, -A / 5), []),
        ((A, np.roll(A, RATE // 10)), []),
        ((A, 0 * A), []),
        ((A, HISS[3] * 30), []),
    ],
    ids=["call", "quiet side", "both at once", "four", "dual mono", "inverted", "delayed", "silent", "hiss"],
)
def test_only_channels_with_sounds_of_their_own_are_sides(channels, expected):
    assert [side.channel for side in sides(*channels)] == expected


def test_crosstalk_is_silenced_and_a_clean_side_is_left_as_it_is():
    assert [len(side.crosstalk) for side in sides(A, B)] == [0, 0]
    leaky = A + B / 6
    first, _ = sides(leaky, B + A / 6)
    heard = first.without_crosstalk(Audio(leaky[2 * RATE :], RATE), start=2).samples
    np.testing.assert_array_equal(heard[: 3 * RATE], leaky[2 * RATE : 5 * RATE])
    assert heard[5 * RATE : 9 * RATE].std() < leaky[7 * RATE : 11 * RATE].std() / 5


def test_people_who_talk_at_once_are_seldom_taken_for_each_others_crosstalk():
    calls = [np.c_[talker(seed, [(0, 4)], 4), talker(seed + 100, [(0, 4)], 4)] for seed in range(20)]
    found = [side for call in calls for side in find_sides([call + HISS[:2, : len(call)].T], RATE)]
    # By their smooth levels alone, 18 would be.
    assert len(found) == 40 and sum(len(side.crosstalk) > 0 for side in found) <= 8
    late = sides(A + np.roll(B, RATE // 20) / 6, B)
    assert [len(side.crosstalk) > 0 for side in late] == [True, False]


@pytest.mark.parametrize(("version", "heard"), [(1, list(range(11))), (2, [0, 1, 2, 3, 4, 6, 9])])
def test_a_long_recording_is_sampled_evenly_unless_the_model_is_of_the_first_release(monkeypatch, version, heard):
    class Numbering:
        ensemble = Ensemble(format=version, targets={}, shares=[], calibration={}, synthetic=True, needs_speech=False)
        detector = None

        def outputs(self, clips, speakers):
            numbers.extend(own := [round(100 * float(clip.samples.mean())) for clip in clips])
            return {"number": np.array(own, float)[:, None]}

    monkeypatch.setattr(listening, "WINDOW_SECONDS", 1.0)
    numbers, samples = [], np.concatenate([voice(1).samples + number / 100 for number in range(11)])
    (result,) = predict_recordings(Numbering(), [listening.Recording(by_sndfile(samples, subtype="FLOAT"))])
    assert numbers == heard
    assert (result.outputs["number"], result.speech_seconds) == (pytest.approx([5]), pytest.approx(11))
