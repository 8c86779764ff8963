"""A few synthetic voices, and any config trained on them from the audio up."""

from functools import cache

import numpy as np
import pandas as pd
import torch

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.config import TrialConfig
from speaker_trainers.features.extraction import extract, origin_of
from speaker_trainers.features.ragged import Ragged
from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.tasks.targets import Target
from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.job import FitRows, Job
from trainers.planted import train

TRAIN, VALIDATION = np.arange(6), np.arange(6, 9)
SPEAKERS = np.array([0, 0, 1, 1, 2, 2, 3, 3, 4])
LABELS = pd.DataFrame(
    {
        "age": 20.0 + 7 * SPEAKERS,
        "height": 160.0 + 5 * SPEAKERS,
        "gender": np.array(["female", "male"])[SPEAKERS % 2],
        "age_group": np.array(["twenties", "thirties"])[SPEAKERS // 2 % 2],
        "accent": np.array(["north", "south", "west"])[SPEAKERS % 3],
        "speaker": (SPEAKERS % 3).astype(str),
    }
)


def voice(seconds, *, pitch=140.0, rate=16_000, seed=0):
    """Harmonics that swell and fade, over faint noise."""
    time = np.arange(round(seconds * rate)) / rate
    harmonics = sum(np.sin(2 * np.pi * pitch * number * time) / number for number in range(1, 12))
    noise = np.random.default_rng(seed).normal(0, 0.01, len(time))
    return Audio((0.1 * harmonics * (1.1 + np.sin(9 * time)) + noise).astype(np.float32), rate)


CLIPS = [voice(0.1 + 0.1 * (row * 4 % 9), pitch=110 + 25 * speaker, seed=row) for row, speaker in enumerate(SPEAKERS)]


@cache
def _features(extraction):
    return Ragged.of([extract(clip, [extraction])[0] for clip in CLIPS])


def voice_store(device="cpu"):
    return FrameStore(_features, torch.device(device))


def voice_fold(tasks):
    targets = {task: Target.fit(LABELS[task][TRAIN]) for task in tasks}
    labels = {task: targets[task].encode(LABELS[task]) for task in tasks}
    return FitRows(TRAIN, VALIDATION, targets, labels, speakers=SPEAKERS, strata=SPEAKERS % 2)


def take_steps(config, *, epochs=1, initial_weights=None, checkpoint=None):
    """Builds a config, or a dict of one, and trains it briefly. Returns its description and `train`'s result."""
    config = TrialConfig.model_validate(config)
    config = config.model_copy(update={"training": config.training.model_copy(update={"epochs": epochs})})
    fold = voice_fold(config.tasks)
    (result,) = train([Job(config, 0, initial_weights=initial_weights)], fold, voice_store(), checkpoint=checkpoint)
    if result["error"]:
        raise result["error"].kind(result["error"].message)
    origin = origin_of(config.extractions(), "float32")
    return ModelDescription(config=config, targets=fold.targets, feature_origin=origin), result
