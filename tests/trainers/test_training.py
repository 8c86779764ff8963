"""Schedules, stopping, which weights are kept, and which rows are drawn."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from speaker_trainers.config import TrainingConfig
from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.inference.trained import TrainedModel
from speaker_trainers.tasks.metrics import all_metrics
from speaker_trainers.training.sampling import Sampler
from speaker_trainers.training.schedules import learning_rates
from trainers.planted import ROWS, fold_of, job_of, planted_corpus, predictions_of, store_of, train

CLIPS, LABELS = planted_corpus()
FOLD = fold_of(LABELS)


def run(job, fold=FOLD, clips=CLIPS, **options):
    return train([job], fold, store_of(clips), **options)[0]


def error_of(job, weights):
    model = TrainedModel(ModelDescription(config=job.config, targets=FOLD.targets), weights)
    truth = {task: labels[FOLD.validation] for task, labels in FOLD.labels.items()}
    return all_metrics(FOLD.targets, truth, predictions_of(model, CLIPS, FOLD.validation))["relative_error"]


def epoch_of(**sections):
    rows, _, shares = Sampler(job_of("mlp", **sections).config, FOLD, np.full(ROWS, 50), np.ones(ROWS, bool)).epoch(
        np.random.default_rng(0)
    )
    return (each.swapaxes(0, 1).reshape(each.shape[1], -1) for each in (rows, shares))


def test_plateau_schedule_matches_torch():
    config = TrainingConfig(schedule="plateau", min_learning_rate=1e-5)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-3)
    reference = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=3, min_lr=1e-5, threshold=0)
    costs = (np.random.default_rng(0).random(80) + np.linspace(1, 0, 80) ** 4).tolist()
    for epoch, cost in enumerate(costs, 1):
        reference.step(cost)
        assert learning_rates(config, costs[:epoch], 2) == pytest.approx([reference.get_last_lr()[0]] * 2)
    assert reference.get_last_lr() == [1e-5]


def test_one_cycle_rises_to_the_learning_rate_and_falls_to_nothing():
    rates = np.concatenate([learning_rates(TrainingConfig(epochs=10), [0.0] * done, 20) for done in range(10)])
    peak = rates.argmax()
    assert rates[peak] == pytest.approx(1e-3, rel=0.01)
    assert (np.diff(rates[: peak + 1]) > 0).all() and (np.diff(rates[peak:]) < 0).all()
    assert rates[-1] < 1e-6


def test_early_stopping_ends_at_the_same_epoch_after_any_resume():
    job = job_of("mlp", training={"epochs": 200, "early_stopping": 3, "schedule": "plateau", "plateau_patience": 0})
    whole = run(job)
    errors = [epoch["relative_error"] for epoch in whole["curve"]]
    assert len(errors) == np.argmin(errors) + 4 < 200
    assert whole["curve"][-1]["learning_rate"] < whole["curve"][0]["learning_rate"]
    for checkpoint in whole["checkpoints"][-3:]:
        resumed = run(job, checkpoint=checkpoint)
        assert (resumed["curve"], resumed["weights"]) == (whole["curve"], whole["weights"])


def test_keeps_the_last_epoch_when_asked():
    job = job_of("mlp", training={"keep": "last", "epochs": 50, "early_stopping": 2, "schedule": "constant"})
    result = run(job)
    errors = [epoch["relative_error"] for epoch in result["curve"]]
    assert error_of(job, result["weights"]) == pytest.approx(errors[-1])
    assert errors[-1] > min(errors)


def test_without_validation_trains_every_epoch_and_keeps_the_last():
    job = job_of("mlp", training={"early_stopping": 1})
    refit = run(job, replace(FOLD, validation=np.array([], int)))
    assert [set(epoch) for epoch in refit["curve"]] == [{"train_loss", "learning_rate"}] * 12
    assert refit["outputs"] == {}
    assert refit["weights"] == run(job_of("mlp", training={"keep": "last"}))["weights"]


def test_initial_weights_carry_on_from_a_former_trial():
    job = job_of("lstm")
    former = run(job)
    idle = job_of("lstm", seed=1, training={"epochs": 1, "learning_rate": 1e-9})
    (epoch,) = run(replace(idle, initial_weights=former["weights"]))["curve"]
    assert epoch["relative_error"] == pytest.approx(error_of(job, former["weights"]), abs=1e-4)
    assert "another network" in str(run(replace(job_of("cnn"), initial_weights=former["weights"]))["error"])


def test_validation_rows_do_not_change_what_is_learned():
    job = job_of(
        "cnn",
        features={"normalize": "speaker"},
        augmentation={"mixup": 1.0, "speed": 0.1},
        tasks={"gender": {"class_weights": "balanced"}},
        training={"epochs": 2, "keep": "last", "oversample": True},
    )
    labels = {task: np.concatenate([each[:100], each[:30]]) for task, each in FOLD.labels.items()}
    other = run(job, replace(FOLD, labels=labels), [*CLIPS[:100], *(2 * clip for clip in CLIPS[:30])])
    assert other["weights"] == run(job)["weights"]


def test_oversampling_makes_every_stratum_as_frequent_as_the_largest():
    (rows,), _ = epoch_of(training={"oversample": True, "batch_size": 2})
    assert set(rows) == set(FOLD.train)
    assert np.bincount(FOLD.strata[rows]).tolist() == [np.bincount(FOLD.strata[FOLD.train]).max()] * 2


def test_mixup_pairs_neighbouring_ages():
    gaps = {}
    for reach in (0.05, 1.0):
        rows, shares = epoch_of(augmentation={"mixup": 0.5, "mixup_reach": reach})
        gaps[reach] = np.abs(np.diff(FOLD.labels["age"][rows], axis=0)).mean()
        np.testing.assert_allclose(shares.sum(axis=0), 1)
    assert 0 < gaps[0.05] < gaps[1.0] / 5


def test_altered_copies_stand_in_for_their_share_of_rows():
    config = job_of("mlp", augmentation={"speed": 0.1, "noise_snr_db": 20, "altered_share": 0.7}).config
    sampler, random = Sampler(config, FOLD, np.full(ROWS, 50), np.ones(ROWS, bool)), np.random.default_rng(0)
    rows, views, _ = np.stack([sampler.epoch(random) for _ in range(50)], axis=1).reshape(3, -1)
    assert set(views) == {0, 1, 2, 3}
    assert set(rows) == set(FOLD.train)
    assert (views > 0).mean() == pytest.approx(0.7, abs=0.03)


def test_batching_by_length_visits_every_row_with_less_padding():
    lengths, padded = np.random.default_rng(0).integers(5, 50, ROWS), {}
    for by_length in (False, True):
        config = job_of("cnn", training={"batch_by_length": by_length}).config
        rows, _, _ = Sampler(config, FOLD, lengths, np.ones(ROWS, bool)).epoch(np.random.default_rng(0))
        assert set(rows.ravel()) == set(FOLD.train)
        padded[by_length] = lengths[rows].max(axis=-1).sum()
    assert padded[True] < 0.75 * padded[False]
