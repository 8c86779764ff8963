"""A registered model's age and gender scores on its corpus's test speakers, under other recording conditions.

    platform corpus gmu --data FOLDER --skip-audio --manifest manifest.csv
    python benchmarks/robustness/conditions.py MODEL manifest.csv [--other MANIFEST]

Each condition is written as 16-bit WAV files and goes through `predict`. GSM needs ffmpeg with libgsm. `--other` names
another corpus, whose children of 6 to 12 and whose adults should be flagged as unfamiliar.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import degradations
import numpy as np
import pandas as pd
import soundfile
import soxr
from degradations import RATE, Random

from speaker_platform import api
from speaker_platform.prediction.model import Model
from speaker_trainers.audio.decoding import decode

# Every speaker gives one clip, and more until a condition has about this much audio.
_SECONDS_PER_CONDITION = 1500
# A prediction's movement varies little between clips, so fewer show it.
_SHARE_FOR_MOVEMENT = 1 / 3
_CLIPS_PER_OTHER_SPEAKER = 2
_PEAK = 0.9

# Each is given a clip, the clips of the other speakers, and a generator.
Condition = Callable[[np.ndarray, list[np.ndarray], Random], np.ndarray]
SHOULD_NOT_MATTER: dict[str, Condition] = {
    "Gain of -30 dB": lambda clip, others, random: clip * 10 ** (-30 / 20),
    "Offset of 0.05": lambda clip, others, random: clip + 0.05,
    "30 s of room tone": lambda clip, others, random: degradations.amid_room_tone(clip, random),
}
HARDER: dict[str, Condition] = {
    "2 s of the clip": lambda clip, others, random: degradations.middle_two_seconds(clip),
    "White noise at 10 dB": lambda clip, others, random: degradations.in_white_noise(clip, random),
    "Babble at 10 dB": degradations.in_babble,
    "Reverberation": lambda clip, others, random: degradations.in_a_room(clip, random),
    "GSM": lambda clip, others, random: degradations.over_gsm(clip),
}


def read_split(manifest: Path, split: str) -> pd.DataFrame:
    """Shuffled, with every speaker's first clip before anyone's second."""
    clips = pd.read_csv(manifest, dtype={"speaker": str}).dropna(subset=["age", "gender"])
    clips = clips[clips["split"].isin(split.split(","))].sample(frac=1, random_state=0)
    clips["turn"] = clips.groupby("speaker").cumcount()
    return clips.sort_values("turn", kind="stable", ignore_index=True)


def with_audio(clips: pd.DataFrame) -> pd.DataFrame:
    samples: list[np.ndarray] = []
    for path, turn in zip(clips["path"], clips["turn"], strict=True):
        if turn and sum(map(len, samples)) > _SECONDS_PER_CONDITION * RATE:
            break
        audio = decode(Path(path))
        clip = soxr.resample(audio.samples, audio.rate, RATE)
        samples.append(clip * min(1, _PEAK / np.abs(clip).max()))
    return clips[: len(samples)].assign(samples=samples)


def predict_under(model: Model, clips: pd.DataFrame, condition: Condition) -> pd.DataFrame:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{number}.wav") for number in range(len(clips))]
        for path, clip, speaker in zip(paths, clips["samples"], clips["speaker"], strict=True):
            samples = condition(clip, list(clips["samples"][clips["speaker"] != speaker]), random)
            soundfile.write(path, samples / max(1, np.abs(samples).max()), RATE, "PCM_16")
        return model.predict(paths)


def is_unfamiliar(answers: pd.DataFrame) -> pd.Series:
    """Of the rows that were answered."""
    return answers["warnings"][answers["error"] == ""].map(lambda warnings: "unfamiliar" in warnings)


def show_row(name: str, clips: pd.DataFrame, answers: pd.DataFrame, clean: pd.DataFrame) -> None:
    """Against the clean answers for the same clips. Those that either refused are left out of the scores."""
    both = answers.index[(answers["error"] == "") & (clean["error"][answers.index] == "")]
    truth, own, clean = clips.loc[both], answers.loc[both], clean.loc[both]
    error, clean_error = ((each["age"] - truth["age"]).abs().mean() for each in (own, clean))
    cells = [
        name,
        len(answers),
        (answers["error"] != "").sum(),
        f"{error:.2f}",
        f"{error / clean_error:.2f}",
        f"{(own['age'] - clean['age']).abs().mean():.2f}",
        f"{truth['age'].between(own['age_low'], own['age_high']).mean():.1%}",
        f"{(own['gender'] == truth['gender']).mean():.1%}",
        f"{is_unfamiliar(answers).mean():.1%}",
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def show_conditions(model: Model, clips: pd.DataFrame) -> None:
    headings = ["Condition", "Clips", "Refused", "Age MAE", "Over clean", "Age moves by", "Coverage", "Gender"]
    print("|", " | ".join([*headings, "Unfamiliar"]), "|\n|" + " --- |" * (len(headings) + 1))
    clean = predict_under(model, clips, lambda clip, others, random: clip)
    show_row("Clean", clips, clean, clean)
    some = clips[: max(round(len(clips) * _SHARE_FOR_MOVEMENT), 1)]
    for conditions, chosen in [(SHOULD_NOT_MATTER, some), (HARDER, clips)]:
        for name, condition in conditions.items():
            show_row(name, chosen, predict_under(model, chosen, condition), clean)


def show_others(model: Model, clips: pd.DataFrame) -> None:
    clips = clips[clips["turn"] < _CLIPS_PER_OTHER_SPEAKER]
    for name, ages in [("children of 6 to 12", (6, 12)), ("adults", (18, np.inf))]:
        if len(group := clips[clips["age"].between(*ages)]):
            flagged = is_unfamiliar(model.predict(list(group["path"])))
            size = f"{len(flagged)} clips of {group['speaker'].nunique()} speakers"
            print(f"The other corpus's {name}: {flagged.mean():.1%} flagged as unfamiliar, of {size}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--other", type=Path, metavar="MANIFEST")
    parser.add_argument("--split", default="test", help="one or more, with commas; the model must not have heard them")
    arguments = parser.parse_args()
    model = api.load(arguments.model)
    show_conditions(model, with_audio(read_split(arguments.manifest, arguments.split)))
    if arguments.other:
        show_others(model, read_split(arguments.other, arguments.split))


if __name__ == "__main__":
    main()
