"""Finds where one voice gives way to another, from spectrum and pitch alone: no torch, and no trained weights.

The spectrum also describes the microphone and the room. So one person who changes telephones is two voices, and two
people of the same pitch at one microphone are usually one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
import soxr

from speaker_trainers.arrays import neighbourhoods
from speaker_trainers.audio.decoding import Audio
from speaker_trainers.audio.speech import Speech

# The telephone band, which every recording has, in frames of 40 ms.
_RATE, _FRAME, _HOP, _FFT_SIZE = 8_000, 320, 160, 512
_FRAMES_PER_SECOND = _RATE // _HOP
_HERTZ = np.fft.rfftfreq(_FFT_SIZE, 1 / _RATE)
_LOWEST_HZ, _HIGHEST_HZ, _MEL_BINS, _CEPSTRA = 100, 3_800, 32, 20
_LOWEST_PITCH, _HIGHEST_PITCH, _HIGHEST_HARMONIC = 60, 450, 1_600
_LEAST_VOICING, _PITCH_MEDIAN_FRAMES = 0.5, 15
# Added to each variance, so that a steady sound or a handful of frames still has an inverse covariance.
_LEAST_VARIANCE = 0.02

# A turn can begin every this many frames, and has at least so many.
_STEP_FRAMES, _SHORTEST_TURN_FRAMES = 8, 60
# How a voice varies is measured within runs of this many frames, which seldom hold two voices.
_RUN_FRAMES = 75
# The squared error that a change of voice must save. A change is likelier in a pause.
_COST_OF_A_CHANGE, _COST_IN_A_PAUSE = 350.0, 250.0

# How far apart two turns of one speaker can lie. For the cepstra it is a squared Mahalanobis distance: a steady part,
# and a part from the words that were said, which is divided by the number of frames.
_STEADY_GAP, _GAP_FROM_WORDS, _PITCH_GAP_OCTAVES = 2.0, 550.0, 0.55
# Other voices count as a speaker from this share of the speech. Under the least seconds it may be a laugh or a cough.
_OTHERS_SHARE, _LEAST_OTHERS_SECONDS, _CERTAIN_OTHERS_SECONDS = 0.1, 2.0, 60.0


@dataclass(frozen=True)
class Voice:
    """The statistics of some frames of cepstra and pitch. Adding two gives those of both together."""

    frames: int
    sums: np.ndarray
    products: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray) -> "Voice":
        return cls(len(features), features.sum(axis=0), features.T @ features)

    def __add__(self, other: "Voice") -> "Voice":
        return Voice(self.frames + other.frames, self.sums + other.sums, self.products + other.products)

    def distance(self, other: "Voice") -> float:
        """As a multiple of what one speaker reaches: above 1, these are two."""
        gap = self.sums / self.frames - other.sums / other.frames
        spectral = gap[:-1] @ np.linalg.solve(_pooled_covariance([self, other])[:-1, :-1], gap[:-1])
        allowed = _STEADY_GAP + _GAP_FROM_WORDS * (1 / self.frames + 1 / other.frames)
        return float(spectral / allowed + (gap[-1] / _PITCH_GAP_OCTAVES) ** 2)


@dataclass(frozen=True)
class Turn:
    """The speech of one voice, until another voice speaks."""

    # [stretches, 2]: the start and end of each, in seconds.
    stretches: np.ndarray
    voice: Voice


class SpeakerTally:
    """Groups the turns of a recording by voice, a few minutes at a time, to tell whether several people speak."""

    def __init__(self) -> None:
        self._voices: list[Voice] = []

    def add(self, turns: Iterable[Turn]) -> None:
        for voice in sorted((turn.voice for turn in turns), key=lambda each: -each.frames):
            distances = [voice.distance(known) for known in self._voices]
            if distances and min(distances) <= 1:
                self._voices[int(np.argmin(distances))] += voice
            else:
                self._voices.append(voice)

    @property
    def has_several(self) -> bool:
        total = sum(voice.frames for voice in self._voices) / _FRAMES_PER_SECOND
        return self.is_certain or self._others_seconds >= max(_LEAST_OTHERS_SECONDS, _OTHERS_SHARE * total)

    @property
    def is_certain(self) -> bool:
        """Whether there are several, whatever the rest of the recording holds."""
        return self._others_seconds >= _CERTAIN_OTHERS_SECONDS

    @property
    def _others_seconds(self) -> float:
        return sum(sorted(voice.frames for voice in self._voices)[:-1]) / _FRAMES_PER_SECOND


def find_turns(audio: Audio, speech: Speech) -> list[Turn]:
    """In order. Together they hold all of `speech`, of which there must be some. For a few minutes of audio."""
    times = np.concatenate([np.arange(start, end, 1 / _FRAMES_PER_SECOND) for start, end in speech.stretches])
    spectra = _spectra(audio, times)
    features = np.column_stack([_cepstra(spectra), _pitch(spectra)])
    changes = _changes(features, follows_pause=np.isin(times, speech.stretches[:, 0]))
    turns = []
    for (start, end), own in zip(pairwise([0, *times[changes], np.inf]), np.split(features, changes), strict=True):
        stretches = speech.stretches.clip(start, end)
        turns.append(Turn(stretches[stretches[:, 1] > stretches[:, 0]], Voice.of(own)))
    return turns


def _changes(features: np.ndarray, follows_pause: np.ndarray) -> np.ndarray:
    """The frames where a new voice begins: the partition with the least squared error plus cost of its changes."""
    count = len(features)
    if count < 2 * _SHORTEST_TURN_FRAMES:
        return np.empty(0, int)
    within = _pooled_covariance([Voice.of(run) for run in np.array_split(features, count // _RUN_FRAMES)])
    whitened = (features - features.mean(axis=0)) @ np.linalg.inv(np.linalg.cholesky(within)).T
    places = np.union1d(np.flatnonzero(follows_pause), [*range(0, count, _STEP_FRAMES), count])
    costs = np.where(np.append(follows_pause, True)[places], _COST_IN_A_PAUSE, _COST_OF_A_CHANGE)

    # Giving the frames between two places a mean of their own saves the square of their sum, over their number.
    sums = np.vstack([np.zeros(len(within)), whitened.cumsum(axis=0)])[places]
    squares = np.square(sums).sum(axis=1)
    lengths = places[:, None] - places
    savings = (squares[:, None] + squares - 2 * sums @ sums.T) / lengths.clip(min=1)
    savings[lengths < _SHORTEST_TURN_FRAMES] = -np.inf

    best, previous = np.zeros(len(places)), np.zeros(len(places), int)
    for end in range(1, len(places)):
        totals = best[:end] + savings[end, :end]
        previous[end] = totals.argmax()
        best[end] = totals[previous[end]] - costs[end]
    changes, place = [], previous[-1]
    while place:
        changes.append(places[place])
        place = previous[place]
    return np.array(changes[::-1], int)


def _pooled_covariance(voices: Sequence[Voice]) -> np.ndarray:
    scatter = np.sum([each.products - np.outer(each.sums, each.sums) / each.frames for each in voices], axis=0)
    return np.asarray(scatter / sum(each.frames for each in voices) + _LEAST_VARIANCE * np.eye(len(scatter)))


def _spectra(audio: Audio, times: np.ndarray) -> np.ndarray:
    """[frames, frequencies]: the magnitudes of the frames that begin at `times`."""
    samples = audio.samples / np.abs(audio.samples).max()
    samples = np.pad(soxr.resample(samples, audio.rate, _RATE, quality="LQ"), (0, 2 * _FRAME), mode="edge")
    frames = np.lib.stride_tricks.sliding_window_view(samples, _FRAME)[(times * _RATE).astype(int)]
    frames = (frames - frames.mean(axis=1, keepdims=True)) * np.hanning(_FRAME).astype(np.float32)
    return np.asarray(np.abs(np.fft.rfft(frames, _FFT_SIZE)))


def _cepstra(spectra: np.ndarray) -> np.ndarray:
    """Without the first, which is the level."""
    energies = np.square(spectra) @ _mel_filters()
    logarithms = np.log(energies + 1e-5 * energies.mean(axis=1, keepdims=True) + 1e-20)
    # The orthonormal discrete cosine transform.
    angles = np.pi * np.outer(np.arange(_MEL_BINS) + 0.5, np.arange(1, _CEPSTRA + 1)) / _MEL_BINS
    return np.asarray(logarithms @ (np.cos(angles) * np.sqrt(2 / _MEL_BINS)).astype(np.float32))


def _pitch(spectra: np.ndarray) -> np.ndarray:
    """In octaves, from each frame's autocorrelation. Unvoiced frames take it from their neighbours."""
    # A power below 2 flattens the spectrum, so that a strong formant is not taken for the pitch.
    band = slice(*np.searchsorted(_HERTZ, [_LOWEST_PITCH, _HIGHEST_HARMONIC]))
    lags = np.arange(_RATE // _HIGHEST_PITCH, _RATE // _LOWEST_PITCH)
    harmonics = spectra[:, band] ** 1.3
    cosines = np.cos(2 * np.pi * np.outer(_HERTZ[band], lags) / _RATE).astype(np.float32)
    strengths = harmonics @ cosines / (harmonics.sum(axis=1, keepdims=True) + 1e-20)
    # The window weakens long lags. Undoing only half of that keeps a period ahead of its multiples.
    strengths *= 1 + 3.5 * (lags / _FRAME) ** 2
    voiced = np.flatnonzero(strengths.max(axis=1) > _LEAST_VOICING)
    if not len(voiced):
        return np.zeros(len(spectra))
    octaves = np.log2(_RATE / lags[strengths[voiced].argmax(axis=1)])
    steadied = np.median(neighbourhoods(octaves, _PITCH_MEDIAN_FRAMES), axis=-1)
    return np.interp(np.arange(len(spectra)), voiced, steadied)


@cache
def _mel_filters() -> np.ndarray:
    """[frequencies, bins]. Triangles of equal width on the Mel scale."""
    edges, width = np.linspace(np.log1p(_LOWEST_HZ / 700), np.log1p(_HIGHEST_HZ / 700), _MEL_BINS + 2, retstep=True)
    return np.asarray((1 - np.abs(np.log1p(_HERTZ / 700)[:, None] - edges[1:-1]) / width).clip(min=0), np.float32)
