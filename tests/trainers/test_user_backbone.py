"""A user's own network in training, on the CPU and on a GPU: the real one where there is one, else the simulated."""

import gc
import shutil
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from simulated_gpu.plugging import plugged_in
from speaker_trainers.config import TrialConfig
from speaker_trainers.errors import UserPartError
from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.inference.trained import TrainedModel
from speaker_trainers.training.job import Job
from speaker_trainers.training.loop import Training
from trainers.planted import BINS, fold_of, job_of, planted_corpus, store_of, train

EXAMPLES = Path(__file__).parents[2] / "examples"
CLIPS, LABELS = planted_corpus()
FOLD = fold_of(LABELS)
NET = """
import random
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, input_width):
        super().__init__()
        self.layer, self.dropout, self.width, self.steps = nn.Linear(input_width, 8), nn.Dropout(0.2), 8, 0

    def forward(self, frames, mask):
        x = self.dropout(self.layer(frames))
        {line}
        return {pooled}
"""
POOLED = "(x * mask[:, :, None]).sum(1) / mask.sum(1, keepdim=True)"
NOT_CAPTURABLE = {
    "x = x[:, : int(mask.sum(1).max().item())]; mask = mask[:, : x.shape[1]]": "waits for the GPU",
    "x = x + 0.1 * torch.randn_like(x) * self.training": "draws random numbers",
    "x = x * (random.uniform(0.5, 1.5) if self.training else 1)": "draws random numbers",
    "self.steps += self.training; x = x * (1 + self.training / self.steps if self.steps else 1)": "changes its own",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLES / "my_net.py", tmp_path)


@pytest.fixture
def gpu():
    with nullcontext() if torch.cuda.is_available() else plugged_in() as simulated:
        yield
        gc.collect(1)
    assert simulated is None or simulated.hazards == []


def users_job(backbone, options=None, seed=0, **training):
    config = {
        "features": {"kind": "mfcc", "mel_bins": BINS, "mfcc_count": 8},
        "length": {"seconds": 0.5},
        "model": {"backbone": backbone, "options": options or {}},
        "tasks": {"age": {}, "gender": {}},
        "training": {"epochs": 2, "batch_size": 50, "learning_rate": 0.02, **training},
    }
    return Job(TrialConfig.model_validate(config), seed)


def written(line="pass", pooled=POOLED, **training):
    Path("net.py").write_text(NET.format(line=line, pooled=pooled))
    return users_job("net.py:Net", **training)


def losses(result):
    assert result["error"] is None
    return [epoch["train_loss"] for epoch in result["curve"]]


def test_the_example_learns_and_its_stored_weights_repeat_validation():
    job = users_job("my_net.py:build", {"hidden": 16, "blocks": 2, "dropout": 0.1}, epochs=12, batch_size=16)
    (result,) = train([job], FOLD, store_of(CLIPS))
    assert min(epoch["relative_error"] for epoch in result["curve"]) < 0.3
    model = TrainedModel(ModelDescription(config=job.config, targets=FOLD.targets), result["weights"])
    for row, clip in enumerate(FOLD.validation[:3]):
        for task, found in model.outputs_rows(store_of(CLIPS), np.array([clip])).items():
            np.testing.assert_allclose(found[0], result["outputs"][task][row], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("line", ["pass", *list(NOT_CAPTURABLE)[1:3]])
def test_neither_a_resume_nor_a_neighbour_changes_its_random_draws(line):
    job, store = written(line, epochs=3), store_of(CLIPS)
    (alone,) = train([job], FOLD, store)
    beside, *_ = train([job, users_job("net.py:Net", seed=1), job_of("mlp")], FOLD, store)
    (resumed,) = train([job], FOLD, store, checkpoint=alone["checkpoints"][0])
    assert losses(beside) == losses(resumed) == losses(alone)


@pytest.mark.parametrize(
    "pooled",
    ["(x * mask).sum(1) / mask.sum(1)", "x.masked_fill(~mask[:, :, None], 0).sum(1) / mask.sum(1)[:, None]",
     "torch.einsum('ctw,ct->cw', x.float(), mask) / mask.sum(1, keepdim=True)"],
)  # fmt: skip
def test_every_usual_form_of_the_mask_trains_alike(pooled):
    expected, found = (
        losses(train([written(pooled=each, precision="float32")], FOLD, store_of(CLIPS))[0])
        for each in (POOLED, pooled)
    )
    assert found == pytest.approx(expected, rel=1e-4)


def test_a_frozen_batch_norms_statistics_are_those_of_the_kept_epoch_and_survive_a_resume():
    job, store = written("x = self.norm(x.transpose(1, 2)).transpose(1, 2)", epochs=3), store_of(CLIPS)
    norm = "self.norm = nn.BatchNorm1d(8, momentum=0.5).requires_grad_(False)\n\n    def forward"
    Path("net.py").write_text(Path("net.py").read_text().replace("\n    def forward", f"        {norm}"))
    # The first epoch is kept, whatever the later ones score.
    with mock.patch.object(Training, "best_epoch", 0):
        (result,) = train([job], FOLD, store)
        (resumed,) = train([job], FOLD, store, checkpoint=result["checkpoints"][0])
    assert len(result["curve"]) == 3 and resumed["curve"] == result["curve"]
    model = TrainedModel(ModelDescription(config=job.config, targets=FOLD.targets), result["weights"])
    for task, found in model.outputs_rows(store, FOLD.validation).items():
        np.testing.assert_allclose(found, result["outputs"][task], rtol=1e-4, atol=1e-4)


def test_an_error_in_training_names_the_users_line():
    (result,) = train([written("assert not self.training, 'not now'")], FOLD, store_of(CLIPS))
    assert result["error"].kind is UserPartError
    assert result["error"].message == "net.py:13: AssertionError: not now"


def test_the_example_is_replayed_from_a_graph(gpu):
    job = users_job("my_net.py:build", {"hidden": 8, "blocks": 1, "dropout": 0.1})
    (eager,), (graphed,) = (train([job], FOLD, store_of(CLIPS, "cuda"), graphs=graphs) for graphs in (False, True))
    assert not graphed["capture_failure"]
    assert losses(graphed) == pytest.approx(losses(eager), rel=1e-4)


@pytest.mark.parametrize("line", NOT_CAPTURABLE)
def test_what_a_graph_cannot_repeat_runs_eagerly_and_says_why(line, gpu):
    job, store = written(line), store_of(CLIPS, "cuda")
    own, neighbour = train([job, job_of("mlp", training={"epochs": 2, "batch_size": 50})], FOLD, store)
    assert NOT_CAPTURABLE[line] in own["capture_failure"] and not neighbour["capture_failure"]
    assert np.isfinite(losses(own)).all() and losses(neighbour)
    if "steps" not in line:
        assert losses(own) == pytest.approx(losses(train([job], FOLD, store, graphs=False)[0]), rel=1e-4)
