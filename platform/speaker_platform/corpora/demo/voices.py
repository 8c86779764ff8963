"""Source-filter voices: glottal pulses through the resonances of a vocal tract.

Gender and height set the pitch and the tract's length. Age moves the pitch and adds tremor, breath and
slowness. A dialect shifts each vowel and has its own melody. Every speaker departs a little from all of these.
"""

from dataclasses import dataclass

import numpy as np

RATE = 16_000
# The first three formants, in Hz, of six vowels of an adult man.
_VOWELS = np.array(
    [[280, 2250, 2950], [520, 1850, 2500], [670, 1700, 2400], [720, 1100, 2450], [560, 860, 2400], [310, 900, 2250]]
)
_BANDWIDTHS = np.array([70, 100, 150, 220])
_FOURTH_FORMANT = 3500


@dataclass(frozen=True)
class Voice:
    pitch: float
    formants: np.ndarray
    melody: float
    tremor: float
    breath: float
    dullness: float
    syllable_seconds: float


def draw_voice(rng: np.random.Generator, *, female: bool, age: float, height_cm: float, dialect: int) -> Voice:
    def own(spread: float) -> float:
        return float(np.exp(rng.normal(0, spread)))

    # Voices age at their own pace, so age can be estimated but never read off.
    worn = float(np.clip((age + rng.normal(0, 4) - 20) / 50, 0, 1.2))
    tract = (1.13 if female else 1.0) * (170 / height_cm) ** 0.5 * (1 - 0.04 * worn) * own(0.015)
    turn = 2 * np.pi * dialect / 8
    accent = 1 + np.array([0.16 * np.cos(turn), 0.13 * np.sin(turn), 0.05 * (-1) ** dialect])
    vowels = _VOWELS * accent * np.exp(rng.normal(0, 0.02, _VOWELS.shape))
    return Voice(
        pitch=(215 - 40 * worn if female else 112 + 18 * worn) * own(0.09),
        formants=tract * np.column_stack([vowels, np.full(len(vowels), _FOURTH_FORMANT)]),
        melody=0.12 * np.cos(2 * turn) + rng.normal(0, 0.02),
        tremor=(0.004 + 0.03 * worn) * own(0.15),
        breath=0.01 * 12**worn * own(0.15),
        dullness=float(np.clip(0.86 + 0.08 * worn + rng.normal(0, 0.008), 0.8, 0.98)),
        syllable_seconds=(0.16 + 0.08 * worn) * own(0.06),
    )


def speak(voice: Voice, seconds: float, rng: np.random.Generator) -> np.ndarray:
    """A babble of vowels with pauses between them, over a faint room noise."""
    time = np.arange(round(seconds * RATE)) / RATE
    contour = voice.melody * (2 * time / seconds - 1) + 0.04 * np.sin(rng.uniform(3, 7) * time + rng.uniform(0, 6))
    pitch = voice.pitch * np.exp(contour + voice.tremor * np.sin(2 * np.pi * 5.5 * time) + rng.normal(0, 0.03))
    pulses = np.diff(np.floor(np.cumsum(pitch) / RATE), prepend=0)
    source = pulses - pulses.mean() + voice.breath * rng.standard_normal(len(time))

    samples = np.zeros(len(time))
    vowels = rng.permutation(len(voice.formants))
    start, syllable = round(0.02 * RATE), 0
    while start < len(time) - 0.03 * RATE:
        end = min(start + round(voice.syllable_seconds * rng.uniform(0.7, 1.3) * RATE), len(time))
        vowel = _through_tract(source[start:end], voice.formants[vowels[syllable % len(vowels)]], voice.dullness)
        envelope = np.sin(np.linspace(0, np.pi, end - start, endpoint=False)) ** 0.5
        samples[start:end] = envelope * vowel / vowel.std() * rng.uniform(0.6, 1)
        start, syllable = end + round(rng.uniform(0.01, 0.06) * RATE), syllable + 1
    samples *= rng.uniform(0.3, 0.7) / np.abs(samples).max(initial=1e-9)
    return samples + 3e-4 * rng.standard_normal(len(time))


def _through_tract(source: np.ndarray, formants: np.ndarray, dullness: float) -> np.ndarray:
    # Imported here, since it takes most of a second and only the first use of the demo needs it.
    from scipy.signal import lfilter

    poles = np.exp((-np.pi * _BANDWIDTHS + 2j * np.pi * formants) / RATE)
    return lfilter([1.0, -0.7], np.poly([*poles, *poles.conj(), dullness]).real, source)
