"""How many sounds without speech a model refuses, and how many real clips.

    python benchmarks/robustness/no_speech.py MODEL SPEECH_FOLDER... [--sounds FOLDER]

The 50 sounds are synthetic: 25 kinds, each drawn twice. `--sounds` adds a folder of recorded ones.
"""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from scipy import signal

from speaker_platform import api
from speaker_platform.corpora.folders import audio_files
from speaker_trainers.audio.decoding import decode
from speaker_trainers.audio.faults import UnusableAudio

RATE, SECONDS = 16_000, 8
TIME = np.arange(RATE * SECONDS) / RATE
Random = np.random.Generator


def noise(random: Random, slope: float = 0.0) -> np.ndarray:
    """Its power falls as the frequency to the power of `slope`."""
    spectrum = np.fft.rfft(random.standard_normal(len(TIME)))
    samples = np.fft.irfft(spectrum * np.arange(len(spectrum)).clip(min=20 * SECONDS) ** (-slope / 2))
    return samples / samples.std()


def band(samples: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.asarray(signal.sosfilt(signal.butter(2, [low, high], "band", fs=RATE, output="sos"), samples))


def tone(hertz: float | np.ndarray, harmonics: int = 1) -> np.ndarray:
    phase = 2 * np.pi * np.cumsum(np.broadcast_to(hertz, TIME.shape)) / RATE
    return np.asarray(sum(np.sin(number * phase) / number for number in range(1, harmonics + 1)))


def wave(hertz: float) -> np.ndarray:
    return np.sin(2 * np.pi * hertz * TIME)


def steps(random: Random, values: Sequence[float] | np.ndarray, seconds: float) -> np.ndarray:
    """Another of `values` every `seconds`."""
    return np.asarray(random.choice(values, int(SECONDS / seconds) + 1)[(TIME / seconds).astype(int)])


def notes(random: Random, lowest: float, seconds: float) -> np.ndarray:
    return steps(random, lowest * 2 ** (np.array([0, 2, 4, 5, 7, 9, 11, 12]) / 12), seconds)


def struck(seconds: float, decay: float) -> np.ndarray:
    return np.exp(-decay * (TIME % seconds))


def impacts(random: Random, per_second: float, decay: float) -> np.ndarray:
    """The envelope of blows at random moments."""
    blows = (random.random(len(TIME)) < per_second / RATE) * random.uniform(0.3, 1, len(TIME))
    return np.asarray(signal.lfilter([1], [1, -np.exp(-decay / RATE)], blows))


def drums(random: Random) -> np.ndarray:
    beat = random.uniform(0.35, 0.6)
    kick = tone(50 + 100 * struck(beat, 30)) * struck(beat, 12)
    return np.asarray(
        kick + 0.3 * noise(random) * struck(2 * beat, 20) + 0.1 * noise(random, -1) * struck(beat / 2, 60)
    )


def chords(random: Random) -> np.ndarray:
    root = notes(random, 130, 0.5)
    return np.asarray(sum(tone(root * ratio, 6) for ratio in (1, 1.26, 1.5)) * struck(0.5, 4))


SOUNDS: dict[str, Callable[[Random], np.ndarray]] = {
    "white noise": noise,
    "pink noise": lambda r: noise(r, 1),
    "traffic": lambda r: noise(r, 2) * (1.2 + wave(r.uniform(0.1, 0.3))),
    "wind": lambda r: band(noise(r, 1), 200, r.uniform(600, 1200)) * (1.3 + wave(0.4) * wave(r.uniform(0.1, 1))),
    "noise at a syllable's pace": lambda r: band(noise(r, 1), 200, 3500) * (1 + wave(r.uniform(3, 5))),
    "rain": lambda r: noise(r, -0.5) * (0.1 + impacts(r, 80, 400)),
    "applause": lambda r: band(noise(r), 500, 5000) * impacts(r, 30, 120),
    "typing": lambda r: band(noise(r), 1500, 6000) * impacts(r, 7, 200),
    "knocking": lambda r: band(noise(r), 80, 500) * impacts(r, 2, 35),
    "clock": lambda r: tone(r.uniform(1500, 3000)) * struck(0.5, 250),
    "mains hum": lambda r: tone(r.choice([50, 60]), 20) + 0.05 * noise(r),
    "engine": lambda r: tone(r.uniform(30, 60) * (1.5 + 0.5 * wave(0.15)), 40) + 0.2 * noise(r, 1),
    "drill": lambda r: (tone(r.uniform(200, 400) * (1 + 0.02 * wave(3)), 15) + 0.3 * noise(r)) * (wave(0.4) > -0.5),
    "tone": lambda r: tone(r.uniform(200, 2000)),
    "sweep": lambda r: tone(np.geomspace(r.uniform(50, 200), r.uniform(2000, 7000), len(TIME))),
    "siren": lambda r: tone(900 + 300 * wave(r.uniform(0.3, 3)), 4),
    "ringing tone": lambda r: (tone(440) + tone(r.choice([400, 480]))) * (TIME % 3 < 1.5),
    "key tones": lambda r: (
        (tone(steps(r, [697, 770, 852], 0.25)) + tone(steps(r, [1209, 1336, 1477], 0.25))) * (TIME % 0.25 < 0.15)
    ),
    "modem": lambda r: tone(steps(r, [1200, 2200], 1 / r.choice([300, 1200]))),
    "birds": lambda r: tone(steps(r, np.arange(2500, 5000, 250), 0.2) * (1 + 0.3 * struck(0.2, 25))) * struck(0.2, 20),
    "bells": lambda r: np.sum([tone(notes(r, 300, 1) * n) for n in (1, 2.76, 5.4)], axis=0) * struck(1, 3),
    "strings with vibrato": lambda r: tone(notes(r, r.uniform(130, 300), 0.4) * (1 + 0.015 * wave(6)), 12),
    "piano chords": chords,
    "drums": drums,
    "band": lambda r: drums(r) + 0.3 * chords(r) + 0.3 * tone(notes(r, 390, 0.25), 5),
}


def write_sounds(folder: Path, seed: int) -> None:
    random = np.random.default_rng(seed)
    for name, make in SOUNDS.items():
        for number in (1, 2):
            samples = make(random)
            samples = samples / np.abs(samples).max() + 0.001 * noise(random, 1)
            soundfile.write(folder / f"{name} {number}.wav", samples * 10 ** (random.uniform(-30, -3) / 20), RATE)


def report(kind: str, rows: pd.DataFrame) -> None:
    answered = sorted({Path(path).name for path in rows["path"][rows["error"] == ""]})
    total = rows["path"].nunique()
    print(f"{kind}: {total - len(answered)} of {total} refused. Answered: {', '.join(answered) or 'none'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("speech", nargs="*", type=Path)
    parser.add_argument("--sounds", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    model = api.load(arguments.model)
    with tempfile.TemporaryDirectory() as scratch:
        write_sounds(Path(scratch), arguments.seed)
        report("Synthetic sounds", model.predict(scratch))
    if arguments.sounds:
        report("Recorded sounds", model.predict(arguments.sounds))
    for folder in arguments.speech:
        # The refusal alone, which spares running the model on hours of speech.
        refused = []
        for file in audio_files(folder)[0]:
            try:
                refused.append(not model.profiler.ensemble.speech_in(decode(Path(file))).seconds)
            except UnusableAudio as reason:
                print(f"Passed over {file}: {reason}")
        print(f"{folder.name}: {sum(refused)} of {len(refused):,} clips refused ({np.mean(refused):.2%})")


if __name__ == "__main__":
    main()
