"""What every solver promises the training loop, and what the loop promises a solver of groups."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from speaker_trainers.config.solvers import SOLVERS, SolverKind
from speaker_trainers.models.network import Network
from speaker_trainers.tasks.constraints import Constraint
from speaker_trainers.training import solvers
from speaker_trainers.training.device import Device, DeviceFit
from trainers.planted import BINS, TRAIN_ROWS, fold_of, job_of, planted_corpus, store_of, train

CLIPS, LABELS = planted_corpus()
FOLD = fold_of(LABELS)
OTHER_FOLD = replace(FOLD, train=FOLD.train + len(FOLD.validation), validation=np.arange(len(FOLD.validation)))


@pytest.fixture(autouse=True)
def one_more_solver(monkeypatch):
    """Added as any other is: a file in the package, and a line in the table."""
    monkeypatch.setattr(solvers, "__path__", [*solvers.__path__, str(Path(__file__).parent)])
    monkeypatch.setitem(SOLVERS, "stacked", SolverKind("stacked.StackedHeads"))


def changed(job, **training):
    config = job.config.model_copy(update={"training": job.config.training.model_copy(update=training)})
    return replace(job, config=config)


def linear_job(solver):
    """Every solver can fit a linear model."""
    if solver == "stacked":
        return changed(linear_job("adam"), optimizer=solver)
    return job_of("mlp", model={"layers": 0}, training={"optimizer": solver})


@pytest.fixture(params=[*SOLVERS, "stacked"])
def job(request):
    return linear_job(request.param)


def on_one_lane(jobs, folds=None, checkpoints=None, at_epoch=lambda device, key, fit: None):
    """For each job, what `train` gives. Also the keys that the device yielded, in order."""
    device, store = Device(torch.device("cpu")), store_of(CLIPS)
    for key, job in enumerate(jobs):
        device.add(key, DeviceFit(job, folds[key] if folds else FOLD, store, checkpoints and checkpoints[key]))
    results, order = [{"checkpoints": []} for _ in jobs], []
    while device.is_busy:
        for key, fit in device.advance():
            order.append(key)
            results[key] |= {"curve": fit.training.curve, "error": fit.error}
            if fit.finished:
                results[key]["weights"] = fit.training.best_weights()
            elif not fit.error:
                results[key]["checkpoints"].append(fit.training.checkpoint())
                at_epoch(device, key, fit)
    return results, order


def assert_as_alone(result, job, fold=FOLD):
    """A batched product may round differently."""
    (alone,) = train([job], fold, store_of(CLIPS))
    assert result["curve"] == [pytest.approx(epoch, rel=1e-4) for epoch in alone["curve"]]
    torch.testing.assert_close(*(safetensors.torch.load(each["weights"]) for each in (result, alone)))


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


def test_fits_that_wait_for_one_lane_each_give_what_they_would_alone(job):
    jobs = [changed(job, epochs=2), changed(replace(job, seed=1), epochs=3, weight_decay=0.5), changed(job, epochs=4)]
    folds = [FOLD, FOLD, OTHER_FOLD]
    for result, each, fold in zip(on_one_lane(jobs, folds)[0], jobs, folds, strict=True):
        assert_as_alone(result, each, fold)


def test_fits_of_one_key_share_a_lane_and_the_others_wait():
    job = changed(linear_job("stacked"), epochs=2)
    jobs = [job, changed(job, batch_size=8), changed(job, epochs=3), changed(job, optimizer="adam")]
    # Each is yielded after every epoch, and once more when it has finished.
    assert on_one_lane(jobs)[1] == [0, 2, 0, 2, 0, 2, 2, 1, 1, 1, 3, 3, 3]


def test_the_rest_of_a_group_go_on_when_one_is_infeasible_one_diverges_and_one_is_removed():
    def remove_the_third(device, key, fit):
        if key == 2 and len(fit.training.curve) == 2:
            device.remove(key)

    job = changed(linear_job("stacked"), epochs=4)
    jobs = [replace(job, constraints=(Constraint("size", 10, "too large"),)), changed(job, learning_rate=np.inf), job]
    (large, diverged, removed, survivor), order = on_one_lane([*jobs, replace(job, seed=1)], at_epoch=remove_the_third)
    assert (large["error"].message, diverged["error"].kind.__name__) == ("too large", "Diverged")
    assert len(removed["curve"]) == 2 and order == [0, 1, 2, 3, 2, 3, 3, 3, 3]
    assert_as_alone(survivor, replace(job, seed=1))


def test_members_of_a_group_resume_each_from_its_own_epoch():
    jobs = [changed(replace(linear_job("stacked"), seed=seed), epochs=4) for seed in range(3)]
    first, second, _ = on_one_lane(jobs)[0]
    results, _ = on_one_lane(jobs, checkpoints=[first["checkpoints"][0], second["checkpoints"][2], None])
    assert [len(result["checkpoints"]) for result in results] == [3, 1, 4]
    for result, job in zip(results, jobs, strict=True):
        assert_as_alone(result, job)


def test_trained_state_keeps_what_learns_in_a_partly_frozen_layer():
    network = Network(job_of("mlp").config, FOLD.targets, [BINS], pretrained=False)
    network.heads.linear.weight.requires_grad_(False)
    network.heads.linear.adapter = torch.nn.Parameter(torch.zeros(2))
    kept = {name.rpartition(".")[2] for name in network.trained_state() if name.startswith("heads.linear.")}
    assert kept == {"bias", "adapter"}
