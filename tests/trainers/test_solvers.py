"""What every solver promises the training loop."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch

from speaker_trainers.config import TrainingConfig
from speaker_trainers.models.network import Network
from speaker_trainers.training.solvers import SOLVERS
from trainers.planted import BINS, TRAIN_ROWS, fold_of, job_of, planted_corpus, store_of, train

CLIPS, LABELS = planted_corpus()
FOLD = fold_of(LABELS)


@pytest.fixture(params=SOLVERS)
def job(request):
    """A linear model, which every solver can fit."""
    return job_of("mlp", model={"layers": 0}, training={"optimizer": request.param})


def test_every_optimizer_of_the_config_has_a_solver():
    assert set(SOLVERS) == set(get_args(TrainingConfig.model_fields["optimizer"].annotation))


def test_learns_the_planted_signal(job):
    (result,) = train([job], FOLD, store_of(CLIPS))
    assert len(result["curve"]) == job.config.training.most_epochs
    assert result["curve"][-1]["relative_error"] < 0.4


def test_neither_a_resume_nor_a_neighbour_changes_the_result(job):
    store = store_of(CLIPS)
    (alone,) = train([job], FOLD, store)
    (resumed,) = train([job], FOLD, store, checkpoint=alone["checkpoints"][0])
    _, beside = train([job_of("cnn", seed=1, training={"epochs": 2}), job], FOLD, store)
    for other in (resumed, beside):
        assert (other["curve"], other["weights"]) == (alone["curve"], alone["weights"])


def test_learns_nothing_from_validation_labels(job):
    labels = {task: np.concatenate([each[:TRAIN_ROWS], each[TRAIN_ROWS:][::-1]]) for task, each in FOLD.labels.items()}
    (usual,), (shuffled,) = (train([job], fold, store_of(CLIPS)) for fold in (FOLD, replace(FOLD, labels=labels)))
    assert [epoch["train_loss"] for epoch in shuffled["curve"]] == [epoch["train_loss"] for epoch in usual["curve"]]


def test_trained_state_keeps_what_learns_in_a_partly_frozen_layer():
    network = Network(job_of("mlp").config, FOLD.targets, [BINS], pretrained=False)
    network.heads.linear.weight.requires_grad_(False)
    network.heads.linear.adapter = torch.nn.Parameter(torch.zeros(2))
    kept = {name.rpartition(".")[2] for name in network.trained_state() if name.startswith("heads.linear.")}
    assert kept == {"bias", "adapter"}
