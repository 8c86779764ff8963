"""A synthetic corpus in TIMIT's layout, for trying the platform with no download.

The voices are glottal pulses through the resonances of a vocal tract. Gender and height set the pitch and the tract's
length. Age moves the pitch and adds tremor, breath and slowness. A dialect shifts each vowel and has its own melody.
Every speaker departs a little from all of these.
"""

import shutil
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from string import ascii_uppercase

import numpy as np
import pandas as pd
import soundfile
from filelock import FileLock

RATE = 16_000
# The first three formants, in Hz, of six vowels of an adult man.
_VOWELS = np.array(
    [[280, 2250, 2950], [520, 1850, 2500], [670, 1700, 2400], [720, 1100, 2450], [560, 860, 2400], [310, 900, 2250]]
)
_BANDWIDTHS = np.array([70, 100, 150, 220])
_FOURTH_FORMANT = 3500

_MARKER = "SYNTHETIC-SPEECH.txt"
# Part of the folder's name: raise it when the voices change.
_VERSION = 1
_RECORDED = date(1986, 3, 1)
_HEADER = "; Synthetic speakers. None is a real person.\n;ID  Sex DR Use  RecDate   BirthDate  Ht    Race Edu\n"


@dataclass(frozen=True)
class Voice:
    """What makes one synthetic speaker sound like themselves in every clip."""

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


def generate_demo(
    folder: Path,
    *,
    speakers: int,
    clips_per_speaker: int = 10,
    seconds: tuple[float, float] = (1.5, 3.0),
    seed: int = 0,
) -> None:
    (folder / "DOC").mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).write_text("The speech in this folder is synthetic. Scores on it say nothing of real speech.\n")
    lines = [_write_speaker(folder, number, clips_per_speaker, seconds, seed) for number in range(speakers)]
    (folder / "DOC" / "SPKRINFO.TXT").write_text(_HEADER + "".join(lines))


def ensure_demo(parent: Path, *, speakers: int, clips_per_speaker: int) -> Path:
    """The demo of this size under `parent`. It appears whole or not at all."""
    folder = parent / f"demo-v{_VERSION}-{speakers}x{clips_per_speaker}"
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(parent / f".{folder.name}.lock"):
        if not folder.exists():
            partial = parent / f".{folder.name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            generate_demo(partial, speakers=speakers, clips_per_speaker=clips_per_speaker)
            partial.rename(folder)
    return folder


def is_synthetic(paths: pd.Series) -> bool:
    """Whether any of these files lies in a generated corpus, whichever reader listed it."""
    folders = {Path(folder) for folder in {path.rpartition("/")[0] for path in paths}}
    # A clip lies in ROOT/TRAIN/DR1/MAAA0.
    roots = {folder.parent.parent.parent for folder in folders if folder.parent.name.upper().startswith("DR")}
    return any((root / _MARKER).exists() for root in roots)


def _write_speaker(folder: Path, number: int, clips: int, seconds: tuple[float, float], seed: int) -> str:
    rng = np.random.default_rng([seed, number])
    # Cycles of 2, 16 and 5 speakers: both sides of the split get each gender and dialect, even in a small corpus.
    female, dialect, is_test = number % 2 == 1, number // 2 % 8, number % 5 == 4
    age = rng.uniform(20, 70)
    inches = round(rng.normal(65 if female else 70, 2.5))
    voice = draw_voice(rng, female=female, age=age, height_cm=2.54 * inches, dialect=dialect)

    name = "".join(ascii_uppercase[number // 26**place % 26] for place in (2, 1, 0)) + str(number // 26**3)
    sex = "F" if female else "M"
    directory = folder / ("TEST" if is_test else "TRAIN") / f"DR{dialect + 1}" / f"{sex}{name}"
    directory.mkdir(parents=True, exist_ok=True)
    for clip in range(1, clips + 1):
        samples = speak(voice, rng.uniform(*seconds), rng)
        # Through an open file, because libsndfile would sync each of thousands to disk.
        with (directory / f"SX{clip}.WAV").open("wb") as file:
            soundfile.write(file, samples, RATE, format="NIST", subtype="PCM_16")
    born = _RECORDED - timedelta(days=round(age * 365.25))
    use, height = "TST" if is_test else "TRN", f"{inches // 12}'{inches % 12:02}\""
    return f"{name}  {sex}  {dialect + 1}  {use}  {_RECORDED:%m/%d/%y}  {born:%m/%d/%y}  {height}  ???  ??\n"
