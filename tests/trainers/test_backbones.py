"""The contract that every backbone keeps."""

import numpy as np
import pytest

from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.inference.trained import TrainedModel
from speaker_trainers.tasks.metrics import all_metrics
from trainers.planted import VARIANTS, fold_of, job_of, planted_corpus, predictions_of, store_of, train

CLIPS, LABELS = planted_corpus()
FOLD = fold_of(LABELS)


@pytest.fixture(scope="module", params=VARIANTS)
def trained(request):
    backbone, sections = VARIANTS[request.param]
    job = job_of(backbone, **sections)
    (result,) = train([job], FOLD, store_of(CLIPS))
    assert result["error"] is None
    return job, result


@pytest.fixture
def reloaded(trained, tmp_path):
    job, result = trained
    ModelDescription(config=job.config, targets=FOLD.targets).save(tmp_path, result["weights"])
    return TrainedModel.load(tmp_path)


def test_learns_a_planted_signal(trained):
    best = min(trained[1]["curve"], key=lambda epoch: epoch["relative_error"])
    # Here the ImageNet networks are random, all but frozen, and see tiny images.
    most_error, least_accuracy = (0.65, 0.8) if trained[0].config.model.reads_images else (0.4, 0.9)
    assert best["age_relative_error"] < most_error
    assert best["gender_accuracy"] > least_accuracy


def test_saved_model_repeats_its_best_epoch(trained, reloaded):
    truth = {task: labels[FOLD.validation] for task, labels in FOLD.labels.items()}
    metrics = all_metrics(FOLD.targets, truth, predictions_of(reloaded, CLIPS, FOLD.validation))
    assert metrics["relative_error"] == pytest.approx(min(epoch["relative_error"] for epoch in trained[1]["curve"]))
    for task, outputs in reloaded.outputs_rows(store_of(CLIPS), FOLD.validation).items():
        np.testing.assert_allclose(outputs, trained[1]["outputs"][task], atol=1e-4)


def test_predicts_the_same_alone_and_in_a_batch(reloaded):
    together = predictions_of(reloaded, CLIPS, FOLD.validation)["age"]
    alone = [predictions_of(reloaded, CLIPS, np.array([row]))["age"][0] for row in FOLD.validation]
    np.testing.assert_allclose(alone, together, atol=0.01)


def test_resumed_trial_repeats_the_uninterrupted_one(trained):
    job, whole = trained
    (resumed,) = train([job], FOLD, store_of(CLIPS), checkpoint=whole["checkpoints"][8])
    assert resumed["curve"] == whole["curve"]
    assert resumed["weights"] == whole["weights"]


def test_neighbours_do_not_change_a_curve(trained):
    job, alone = trained
    beside, _ = train([job, job_of("mlp", seed=1)], FOLD, store_of(CLIPS))
    assert beside["curve"] == alone["curve"]
