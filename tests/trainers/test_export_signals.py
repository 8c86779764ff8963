"""The graph's front end and features against NumPy's."""

import numpy as np
import onnx
import pytest

from speaker_trainers.arrays import interpolate, quantiles
from speaker_trainers.audio import speech
from speaker_trainers.audio.decoding import Audio
from speaker_trainers.audio.preprocessing import preprocess
from speaker_trainers.config import AudioConfig, Extraction
from speaker_trainers.config.feature_kinds import FRAME_KINDS
from speaker_trainers.export.graph import xp as ndonnx  # This way, telemetry is off before it loads ONNX Runtime.
from speaker_trainers.export.signals import Clip, SymbolicSignal, preprocessed
from speaker_trainers.features.extraction import EXTRACTORS
from speaker_trainers.features.spectral import Signal
from speaker_trainers.onnx_runtime import open_session
from trainers.voices import voice

SOUND = voice(1.23).samples + 0.02


def recorded(function):
    """The function of one vector, run as a graph."""
    x = ndonnx.argument(shape=("length",), dtype=ndonnx.float32)
    session = open_session(ndonnx.build({"x": x}, {"y": function(x)}).SerializeToString())
    return lambda values: session.run(None, {"x": np.asarray(values, np.float32)})[0]


@pytest.mark.parametrize(
    "settings",
    [
        {"speech_only": True, "normalize_level": True},
        {"speech_only": True, "sample_rate": 8000},
        {"sample_rate": 22_050},
        {"silence_threshold": 0.1, "pre_emphasis": 0.97, "low_pass_hz": 3000, "normalize_energy": True},
    ],
)
@pytest.mark.parametrize("stretches", [[], [[0.0, 0.311], [0.85, 1.23]]])
def test_the_front_end_is_the_same(settings, stretches):
    config, stretches = AudioConfig(**settings), np.reshape(stretches, (-1, 2))
    audio = Audio(SOUND, 16_000)
    vars(audio)["speech"] = speech.Speech(stretches, 1.0)
    graph = recorded(lambda x: preprocessed(Clip(x, audio.seconds, ndonnx.asarray(stretches), 1.0), config))
    found, expected = graph(SOUND), preprocess(audio, config)
    # soxr resamples in stages, and drops what the first of them makes before the clip's start.
    np.testing.assert_allclose(found[:8], expected[:8], atol=1e-3)
    np.testing.assert_allclose(found[8:], expected[8:], atol=2e-5)


@pytest.mark.parametrize("kind", [kind for kind in FRAME_KINDS if kind != "mfcc"])
def test_each_feature_is_the_same(kind):
    extraction = Extraction(audio=AudioConfig(), kind=kind)
    graph = recorded(lambda x: EXTRACTORS[kind](SymbolicSignal(x, 16_000), extraction))
    for samples in (SOUND, SOUND[:100], 0 * SOUND):
        np.testing.assert_allclose(graph(samples), EXTRACTORS[kind](Signal(samples, 16_000), extraction), atol=5e-3)


def test_speech_is_found_in_the_same_places():
    detector = onnx.load_from_string(speech.detector_file())
    peak = recorded(lambda x: Clip.of(x, detector).peak)
    np.testing.assert_allclose(peak(SOUND), speech.find_speech(SOUND, 16_000).peak, atol=1e-5)

    graph, random, counts = recorded(lambda x: speech.stretches_of(x, 30.0)), np.random.default_rng(0), set()
    for runs in range(1, 60):
        probabilities = random.random(runs, np.float32).repeat(random.integers(1, 40, runs))
        expected = speech.stretches_of(probabilities, 30.0)
        np.testing.assert_array_equal(graph(probabilities), expected)
        counts.add(len(expected))
    assert counts > {0, 1, 2, 3}


def test_interpolation_and_quantiles_are_numpys():
    x, at, values = np.random.default_rng(0).normal(size=41).astype(np.float32), [-1, 0.1, 0.1, 2], [3, -1, 4, 0]
    for run in (lambda function: function, recorded):
        np.testing.assert_allclose(run(lambda x: interpolate(x, at, values))(x), np.interp(x, at, values), atol=1e-6)
        np.testing.assert_allclose(run(lambda x: quantiles(x, [0, 0.33, 1]))(x), np.quantile(x, [0, 0.33, 1]), 1e-6)
