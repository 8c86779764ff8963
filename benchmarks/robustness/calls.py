"""Several people in one recording: the warning, a row for each channel, and an audit's share of speaking time.

    platform corpus gmu --data FOLDER --skip-audio --manifest manifest.csv
    python benchmarks/robustness/calls.py manifest.csv [--split validation] [--model MODEL]

The conversations are simulated, by joining the clips of the split's speakers with no pause between turns. The warning
and the channels do not depend on a model. With `--model`, the share of time is measured instead.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from scipy import signal

from speaker_trainers.audio.decoding import Audio, decode
from speaker_trainers.audio.pieces import resample
from speaker_trainers.audio.sides import find_sides
from speaker_trainers.audio.turns import SpeakerTally, find_turns

RATE = 16_000
TURN_SECONDS = (3, 15)
_CLIPS_PER_SPEAKER, _MOST_SPEAKERS, _PAIRS = 10, 120, 100
_TURNS_PER_BROADCAST, _WOMENS_TURNS = 30, (0.2, 0.35, 0.5, 0.65, 0.8)
random = np.random.default_rng(0)


@dataclass(frozen=True)
class Person:
    """One speaker's clips."""

    is_woman: bool
    clips: list[np.ndarray]

    def turn(self) -> np.ndarray:
        samples = np.concatenate(self.clips)
        length = min(round(random.uniform(*TURN_SECONDS) * RATE), len(samples))
        turn = samples[random.integers(len(samples) - length + 1) :][:length]
        return np.asarray(turn * (0.03 / turn.std()))


def read_people(manifest: Path, splits: Sequence[str]) -> list[Person]:
    table = pd.read_csv(manifest, dtype={"speaker": str}).dropna(subset="gender")
    speakers = [own for _, own in table[table["split"].isin(splits)].groupby("speaker")]
    people = []
    for number in random.permutation(len(speakers))[:_MOST_SPEAKERS]:
        clips = [decode(Path(path)) for path in speakers[number]["path"][:_CLIPS_PER_SPEAKER]]
        is_woman = speakers[number]["gender"].iloc[0] == "female"
        people.append(Person(is_woman, [resample(clip.samples, clip.rate, RATE) for clip in clips]))
    return people


def draw_pair(people: Sequence[Person], *, same_gender: bool) -> tuple[Person, Person]:
    first = people[random.integers(len(people))]
    others = [each for each in people if each is not first and (each.is_woman == first.is_woman) == same_gender]
    return first, others[random.integers(len(others))]


def is_flagged(samples: np.ndarray) -> bool:
    audio, tally = Audio(samples, RATE), SpeakerTally()
    tally.add(find_turns(audio, audio.speech) if audio.speech.seconds else [])
    return tally.has_several


def show(name: str, outcomes: Sequence[bool]) -> None:
    print(f"  {name}: {np.mean(outcomes):.1%} of {len(outcomes)}", flush=True)


def measure_warning(people: Sequence[Person]) -> None:
    print("Flagged as several_speakers")
    show("one clip", [is_flagged(clip) for person in people for clip in person.clips])
    if joined := [np.concatenate(person.clips) for person in people if len(person.clips) > 1]:
        show("one speaker's clips joined", [is_flagged(samples) for samples in joined])
    for name, same_gender in (("two genders", False), ("two of one gender", True)):
        pairs = (draw_pair(people, same_gender=same_gender) for _ in range(_PAIRS))
        show(f"a turn each, {name}", [is_flagged(np.r_[first.turn(), second.turn()]) for first, second in pairs])


def reverberant(samples: np.ndarray) -> np.ndarray:
    """From across a room that rings for 0.6 s."""
    time = np.arange(round(0.6 * RATE)) / RATE
    response = random.standard_normal(len(time)) * 10 ** (-3 * time / 0.6)
    response /= np.linalg.norm(response)
    response[0] = 1
    return np.asarray(signal.fftconvolve(samples, response)[: len(samples)])


def measure_channels(people: Sequence[Person]) -> None:
    layouts: dict[str, Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
        "two people in turn": lambda a, b: (np.r_[a, 0 * b], np.r_[0 * a, b]),
        "two people, with crosstalk at -15 dB": lambda a, b: (np.r_[a, 0.18 * b], np.r_[0.18 * a, b]),
        "two people at once": lambda a, b: (a[: len(b)], b[: len(a)]),
        "one person, 50 ms later and 10 dB quieter on one side": lambda a, _: (a, 0.3 * np.roll(a, RATE // 20)),
        "one person, in noise at 0 dB on one side": lambda a, _: (a, a + random.normal(0, a.std(), len(a))),
        "one person, reverberant on one side": lambda a, _: (a, reverberant(a)),
    }
    print("Channels told apart")
    for name, lay_out in layouts.items():
        outcomes = []
        for number in range(_PAIRS):
            first, second = draw_pair(people, same_gender=number % 2 == 0)
            samples = np.column_stack(lay_out(first.turn(), second.turn()))
            outcomes.append(bool(find_sides([samples + random.normal(0, 3e-4, samples.shape)], RATE)))
        show(name, outcomes)


def measure_speaking_time(people: Sequence[Person], model: str, file: Path) -> None:
    print(f"Women's share of speaking time, in broadcasts of {_TURNS_PER_BROADCAST} turns")
    gaps = []
    for share in _WOMENS_TURNS:
        turns, seconds = [], {True: 0.0, False: 0.0}
        for is_woman in random.permutation(np.arange(_TURNS_PER_BROADCAST) < share * _TURNS_PER_BROADCAST).tolist():
            group = [person for person in people if person.is_woman == is_woman]
            turns.append(group[random.integers(len(group))].turn())
            seconds[is_woman] += len(turns[-1]) / RATE
        soundfile.write(file, np.concatenate(turns).clip(-1, 1), RATE)
        command = [str(Path(sys.executable).with_name("platform")), "audit", model, str(file), "--json"]
        audit = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        found, truth = audit["balance"]["gender"]["female"]["share_of_time"], seconds[True] / sum(seconds.values())
        if found is None:
            print(f"  true {truth:.1%}, but set apart as unfamiliar", flush=True)
            continue
        gaps.append(100 * abs(found - truth))
        print(f"  true {truth:.1%}, audit {found:.1%}", flush=True)
    if gaps:
        print(f"  off by {np.mean(gaps):.1f} points on average, and {max(gaps):.1f} at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--split", default="validation", help="one or more, with commas")
    parser.add_argument("--model", help="measure the share of time with this model, and nothing else")
    arguments = parser.parse_args()
    people = read_people(arguments.manifest, arguments.split.split(","))
    print(f"{len(people)} speakers")
    if arguments.model:
        with tempfile.TemporaryDirectory() as scratch:
            measure_speaking_time(people, arguments.model, Path(scratch, "broadcast.wav"))
    else:
        measure_warning(people)
        measure_channels(people)


if __name__ == "__main__":
    main()
