"""Synthetic features with a planted signal, and a way to train on them."""

from collections import defaultdict
from unittest import mock

import numpy as np
import pandas as pd
import torch

from speaker_trainers.config import TrialConfig
from speaker_trainers.features.ragged import Ragged
from speaker_trainers.models.imagenet import LAYOUTS
from speaker_trainers.models.network import BACKBONES
from speaker_trainers.tasks.targets import Target
from speaker_trainers.training.device import Device, DeviceFit
from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.job import FitRows, Job
from speaker_trainers.training.loop import Training
from trainers.tiny_weights import random_imagenet

ROWS, TRAIN_ROWS, BINS = 130, 100, 16
# Every backbone, and the options that take other paths through a step: the arguments of `job_of`.
VARIANTS = {
    **{backbone: (backbone, {}) for backbone in BACKBONES},
    "linear": ("mlp", {"model": {"layers": 0}}),
    "distribution": ("mlp", {"tasks": {"age": {"loss": "distribution", "scale": "log"}}, "augmentation": {"mixup": 1}}),
    "attention": ("cnn_lstm", {"model": {"pooling": "attention", "convolution": "pooled", "head_width": 8}}),
    "averaged": ("lstm", {"features": {"kind": "mfcc+mel", "averaged": True}}),
    "unmasked": ("cnn", {"length": {"mask_padding": False, "pad": "left", "evaluate": "windows"}}),
    "regularised": (
        "cnn",
        {
            "features": {"deltas": 2},
            "augmentation": {"speed": 0.1, "time_mask": 0.1, "frequency_mask": 0.05, "mixup": 0.4},
            "model": {"input_dropout": 0.02},
            "tasks": {"age": {"scale": "log"}, "gender": {"class_weights": "balanced", "label_smoothing": 0.1}},
            "training": {"schedule": "plateau", "plateau_patience": 1, "loss_weights": "learned", "oversample": True},
        },
    ),
}


def planted_corpus(seed=0):
    """Age raises the low bins and gender the high ones."""
    random = np.random.default_rng(seed)
    labels = pd.DataFrame({"age": random.uniform(20, 60, ROWS), "gender": random.choice(["female", "male"], ROWS)})
    clips = []
    for age, gender in labels.itertuples(index=False):
        clip = random.normal(-20, 3, (random.integers(20, 80), BINS))
        clip[:, :6] += age / 3
        clip[:, 10:] += 6 * (gender == "male")
        clips.append(clip.astype(np.float16))
    return clips, labels


def fold_of(labels):
    targets = {task: Target.fit(labels[task][:TRAIN_ROWS]) for task in labels}
    encoded = {task: targets[task].encode(labels[task]) for task in labels}
    speakers, strata = np.arange(ROWS) // 5, np.arange(ROWS) % 7 // 5
    return FitRows(np.arange(TRAIN_ROWS), np.arange(TRAIN_ROWS, ROWS), targets, encoded, speakers, strata)


def store_of(clips, device="cpu"):
    return FrameStore(lambda extraction: Ragged.of(clips), torch.device(device))


def job_of(backbone, *, seed=0, **sections):
    config = {
        "features": {"kind": "mfcc", "mel_bins": BINS, "mfcc_count": 8},
        "length": {"seconds": 0.5},
        "model": {"backbone": backbone, "width": 16},
        "tasks": {"age": {}, "gender": {}},
        "training": {"epochs": 12, "batch_size": 16, "learning_rate": 0.02},
    }
    if backbone in LAYOUTS:
        size = 64 if backbone == "alexnet" else 32
        config["model"] = {"backbone": backbone, "weights": random_imagenet(backbone), "image_size": size}
        config["length"]["crop"] = "right"
        config["training"] |= {"learning_rate": 0.003, "pretrained_rate_share": 0.1}
    for name, fields in sections.items():
        config[name] = config.get(name, {}) | fields
    if config["model"].get("layers") == 0:
        del config["model"]["width"]
    if config["training"].get("optimizer") == "ridge":
        config["training"] = sections["training"]
    return Job(TrialConfig.model_validate(config), seed)


def train(jobs, fold, store, *, checkpoint=None, graphs=True):
    """Side by side. For each job: its curve, its checkpoints, its best weights and outputs, and its error."""
    device = Device(store.device, lanes=len(jobs), graphs=graphs)
    results = [{"checkpoints": []} for _ in jobs]
    for key, job in enumerate(jobs):
        device.add(key, DeviceFit(job, fold, store, checkpoint))
    validated, score = defaultdict(dict), Training._metrics

    def remember(training, rows, outputs):
        validated[training][len(training.curve)] = outputs
        return score(training, rows, outputs)

    with mock.patch.object(Training, "_metrics", remember):
        while device.is_busy:
            for key, trial in device.advance():
                training = trial.training
                results[key] |= {
                    "curve": training.curve,
                    "error": trial.error,
                    "capture_failure": trial.capture_failure,
                }
                if trial.finished:
                    results[key]["weights"] = training.best_weights()
                    results[key]["outputs"] = validated[training].get(training.best_epoch, {})
                elif not trial.error:
                    results[key]["checkpoints"].append(training.checkpoint())
    return results


def predictions_of(model, clips, rows):
    outputs = model.outputs_rows(store_of(clips), rows)
    return {task: model.description.targets[task].decide(values) for task, values in outputs.items()}
