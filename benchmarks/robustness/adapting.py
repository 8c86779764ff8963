"""What adapting a model to a few speakers of another corpus gains on that corpus's test speakers.

    platform corpus gmu --data FOLDER --skip-audio --manifest manifest.csv
    python benchmarks/robustness/adapting.py MODEL manifest.csv [--speakers 30] [--draws 5]

The draws are of different training speakers, with one clip each. The speakers of the other draws are each one's
unlabelled audio. It fits and saves as `platform adapt` does, but encodes each clip once and registers nothing.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from conditions import read_split

from speaker_platform import api
from speaker_trainers.adaptation.adapting import Adaptation
from speaker_trainers.adaptation.examples import ExampleMaker, Examples
from speaker_trainers.audio.decoding import Audio, decode
from speaker_trainers.features.extraction import ClipFeatures
from speaker_trainers.inference.profiler import Profiler


def with_speech(clips: pd.DataFrame, profiler: Profiler, count: int | None = None) -> tuple[pd.DataFrame, list[Audio]]:
    """One clip of each of up to `count` speakers."""
    found: dict[int, Audio] = {}
    for number, path in clips["path"][clips["turn"] == 0].items():
        if len(found) != count and profiler.ensemble.speech_in(audio := decode(Path(path))).seconds:
            found[number] = audio
    return clips.loc[list(found)].reset_index(drop=True), list(found.values())


def scores(profiler: Profiler, test: pd.DataFrame, features: list[ClipFeatures], seconds: list[float]) -> pd.Series:
    answers = pd.DataFrame(profiler.ensemble.read(profiler.outputs_from(features), seconds))
    low, high = np.array(answers["age_interval"].tolist()).T
    return pd.Series(
        {
            "Age MAE": (answers["age"] - test["age"]).abs().mean(),
            "Coverage": test["age"].between(low, high).mean(),
            "Gender": (answers["gender"] == test["gender"]).mean(),
        }
    )


def saved(adaptation: Adaptation, folder: str) -> Profiler:
    adaptation.save(Path(folder), synthetic_speakers=False)
    return Profiler(Path(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--speakers", type=int, default=30)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--split", default="test", help="to score on: test or validation")
    arguments = parser.parse_args()
    model, size = api.load(arguments.model), arguments.speakers
    maker, profiler = ExampleMaker(model.profiler), model.profiler

    pool, pool_audio = with_speech(read_split(arguments.manifest, "train"), profiler, size * arguments.draws)
    examples = [maker.examples([audio]) for audio in pool_audio]
    test, test_audio = with_speech(read_split(arguments.manifest, arguments.split), profiler)
    features, seconds = maker.features(test_audio), [audio.speech.seconds for audio in test_audio]
    results = [("As it was", scores(profiler, test, features, seconds))]
    for first in range(0, len(pool) - size + 1, size):
        labelled, unlabelled = examples[first : first + size], examples[:first] + examples[first + size :]
        truth = {task: model.targets[task].encode(pool[task][first : first + size]) for task in ("age", "gender")}
        adaptations = {
            "New speakers alone": Adaptation(maker, Examples.joined(labelled), truth, np.arange(size), trusts=[0.0]),
            "Adapted": Adaptation(maker, Examples.joined(labelled), truth, np.arange(size)),
            "Adapted, with pseudo-labels": Adaptation(
                maker, Examples.joined(labelled + unlabelled), truth, np.arange(size)
            ),
        }
        for name, adaptation in adaptations.items():
            with tempfile.TemporaryDirectory() as folder:
                results.append((name, scores(saved(adaptation, folder), test, features, seconds)))
    table = pd.DataFrame([row for _, row in results], index=[name for name, _ in results])
    print(f"{len(test)} speakers scored, after {len(pool) // size} draws of {size}")
    print(table.groupby(level=0, sort=False).agg(["mean", "min", "max"]).round(3).to_string())


if __name__ == "__main__":
    main()
