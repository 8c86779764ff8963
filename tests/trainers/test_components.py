"""Heads on principal components, alone, as folds of a cross-validation, and fused with other fits."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from simulated_gpu.plugging import plugged_in
from speaker_trainers.config.audio import VIEWS
from speaker_trainers.features.ragged import Ragged
from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.inference.trained import TrainedModel
from speaker_trainers.training import components
from speaker_trainers.training.device import Device, DeviceFit
from speaker_trainers.training.frames import FrameStore
from trainers.planted import ROWS, fold_of, job_of, planted_corpus, store_of, train

CLIPS, LABELS = planted_corpus()
FOLD = fold_of(LABELS)
HELD_OUT = [np.flatnonzero(FOLD.speakers % 5 == number) for number in range(5)]
ORDER = np.concatenate(HELD_OUT)


def with_folds(fold):
    folds = (replace(fold, train=np.setdiff1d(np.arange(ROWS), rows), validation=rows) for rows in HELD_OUT)
    return replace(fold, folds=tuple(folds))


def network(seed=0, **sections):
    training = {"components": 10, "epochs": 8, "keep": "last", **sections.pop("training", {})}
    return job_of("mlp", seed=seed, length={"crop": "right"}, training=training, **sections)


def ridge(components=16, **sections):
    training = {"optimizer": "ridge", "weight_decay": 0.3, "components": components}
    return job_of("mlp", length={"crop": "right"}, model={"layers": 0}, training=training, **sections)


JOBS = {
    "ridge": ridge(),
    "network": network(),
    "regularised": network(
        model={"input_dropout": 0.1, "batch_norm": False, "layers": 1},
        augmentation={"mixup": 1},
        tasks={"age": {"loss": "distribution", "scale": "log"}, "gender": {"class_weights": "balanced"}},
        training={"oversample": True, "keep": "best"},
    ),
}


def cross_validate(jobs, fold=FOLD, store=None, checkpoint=None):
    """On one lane. For each job, its curve, checkpoints and held-out outputs. Also the keys in the order of epochs."""
    store = store or store_of(CLIPS)
    device, results, order = Device(store.device), [{"checkpoints": []} for _ in jobs], []
    for key, job in enumerate(jobs):
        device.add(key, DeviceFit(job, with_folds(fold), store, checkpoint))
    while device.is_busy:
        for key, fit in device.advance():
            order.append(key)
            results[key] |= {"curve": fit.training.curve, "error": fit.error, "capture": fit.capture_failure}
            if fit.finished:
                results[key]["outputs"] = fit.training.held_out_outputs()
            elif not fit.error:
                results[key]["checkpoints"].append(fit.training.checkpoint())
    return results, order


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_the_stored_network_reads_all_inputs_and_gives_what_was_validated(job):
    (result,) = train([job], FOLD, store_of(CLIPS))
    assert result["curve"][-1]["relative_error"] < 0.4
    model = TrainedModel(ModelDescription(config=job.config, targets=FOLD.targets), result["weights"])
    for task, outputs in model.outputs_rows(store_of(CLIPS), FOLD.validation).items():
        np.testing.assert_allclose(outputs, result["outputs"][task], rtol=1e-5)


def test_ridge_on_all_components_is_ridge_on_the_inputs():
    rotated, plain = (train([ridge(count)], FOLD, store_of(CLIPS))[0]["outputs"] for count in (512, 0))
    np.testing.assert_allclose(rotated["age"], plain["age"], atol=0.05)
    np.testing.assert_allclose(rotated["gender"], plain["gender"], atol=0.005)


def test_each_fold_of_ridge_gives_what_a_fit_on_its_rows_gives():
    ((folded,), _), folds = cross_validate([ridge(6)]), with_folds(FOLD).folds
    alone = np.concatenate([train([ridge(6)], fold, store_of(CLIPS))[0]["outputs"]["age"] for fold in folds])
    np.testing.assert_allclose(folded["outputs"]["age"], alone, atol=0.05)


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_the_metrics_are_those_of_the_stored_outputs_and_survive_a_resume(job):
    (result,), _ = cross_validate([job])
    kept = min(result["curve"], key=job.objective.cost) if job.config.training.keep == "best" else result["curve"][-1]
    errors = np.abs(result["outputs"]["age"][:, 0] - LABELS["age"].to_numpy()[ORDER])
    assert kept["cross_validated_age_mae"] == pytest.approx(errors.mean(), rel=1e-4)
    assert kept["age_mae"] == pytest.approx(errors[np.isin(ORDER, FOLD.validation)].mean(), rel=1e-4)
    assert kept["cross_validated_relative_error"] < 0.4
    (resumed,), _ = cross_validate([job], checkpoint=result["checkpoints"][len(result["curve"]) // 2])
    assert resumed["curve"] == result["curve"]
    np.testing.assert_array_equal(resumed["outputs"]["age"], result["outputs"]["age"])


@pytest.mark.parametrize("job", [JOBS["ridge"], JOBS["network"]], ids=["ridge", "network"])
def test_a_fold_learns_nothing_from_the_labels_or_the_audio_of_the_speakers_that_it_holds_out(job):
    first, *others = HELD_OUT[0]
    clips = [clip * np.float16(3) if row in others else clip for row, clip in enumerate(CLIPS)]
    labels = {task: each.copy() for task, each in FOLD.labels.items()}
    labels["age"][HELD_OUT[0]] += 30
    (usual,), _ = cross_validate([job])
    (altered,), _ = cross_validate([job], replace(FOLD, labels=labels), store_of(clips))
    is_same = usual["outputs"]["age"][:, 0] == altered["outputs"]["age"][:, 0]
    # The other folds trained on those speakers.
    assert ORDER[0] == first and is_same[0] and is_same.mean() < 0.2


def test_fused_fits_each_give_what_they_would_alone_also_beside_one_that_diverges():
    jobs = [
        network(training={"epochs": 3}),
        network(1, training={"learning_rate": 1e30, "epochs": 4}),
        network(2, model={"dropout": 0.3, "input_dropout": 0.2}, training={"epochs": 4, "weight_decay": 1}),
        network(3, tasks={"age": {"weight": 3}}, training={"epochs": 2, "learning_rate": 0.005}),
        network(4, model={"width": 8}, training={"epochs": 1}),
    ]
    results, order = cross_validate(jobs)
    assert sorted(order[:4]) == [0, 1, 2, 3] and order[-2:] == [4, 4]
    assert results[1]["error"].kind.__name__ == "Diverged"
    for number in (0, 2, 3):
        (alone,), _ = cross_validate([jobs[number]])
        np.testing.assert_allclose(results[number]["outputs"]["age"], alone["outputs"]["age"], rtol=1e-3)


def test_components_are_fitted_once_and_the_same_whether_or_not_memory_holds_the_summaries(monkeypatch):
    fitted, fit = [], components._fit_rotation
    monkeypatch.setattr(components, "_fit_rotation", lambda *arguments: fitted.append(1) or fit(*arguments))
    (first, second, _), _ = cross_validate([ridge(10), ridge(10), JOBS["network"]])
    assert len(fitted) == 5
    (streamed,), _ = cross_validate([ridge(10)], store=FrameStore(lambda _: Ragged.of(CLIPS), torch.device("cpu"), 1))
    assert first["curve"] == second["curve"] == [pytest.approx(epoch, rel=1e-3) for epoch in streamed["curve"]]


@pytest.mark.parametrize("make", [ridge, network])
def test_views_of_only_some_clips_are_learned_from_and_scored(make):
    # A view lies far from its clip, so only a model that has learned from views can score it.
    has_views = np.arange(ROWS) % 3 == 0
    views = [clip[: len(clip) * has] + np.float16(15) for clip, has in zip(CLIPS, has_views, strict=True)]
    store = FrameStore(lambda each: Ragged.of(views if each.alteration else CLIPS), torch.device("cpu"))
    (result,), _ = cross_validate([make(augmentation={"views": True})], store=store)
    ages = LABELS["age"].to_numpy()[ORDER[has_views[ORDER]]]
    assert result["outputs"]["views/age"].shape == (len(VIEWS), has_views.sum(), 1)
    assert np.abs(result["outputs"]["views/age"][:, :, 0] - ages).mean() < 6


@pytest.mark.skipif(torch.cuda.is_available(), reason="the next test runs on the real one")
def test_a_simulated_gpu_replays_a_fused_step_from_a_graph():
    with plugged_in() as simulated:
        assert_gpu_agrees_with_cpu()
    assert simulated.hazards == []


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_real_gpu_replays_a_fused_step_from_a_graph():
    assert_gpu_agrees_with_cpu()


def assert_gpu_agrees_with_cpu():
    brief = {"training": {"epochs": 2, "batch_size": 52}, "augmentation": {"mixup": 1}}
    jobs = [network(0, **brief), network(1, **brief), ridge()]
    for on_gpu, on_cpu in zip(
        *(cross_validate(jobs, store=store_of(CLIPS, each))[0] for each in ("cuda", "cpu")), strict=True
    ):
        assert (on_gpu["error"], on_gpu["capture"]) == (None, "")
        np.testing.assert_allclose(on_gpu["outputs"]["age"], on_cpu["outputs"]["age"], rtol=0.02)
