import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight
from torch.nn import functional

from speaker_trainers.config import TrialConfig
from speaker_trainers.models.heads import read_head
from speaker_trainers.tasks.losses import TotalLoss
from speaker_trainers.tasks.metrics import task_metrics
from speaker_trainers.tasks.targets import Target, loss_problem

AGES = np.array([20.0, 30, np.nan, 70, 41, 25])
ACCENTS = np.array([0.0, 0, 1, np.nan, 2, 0])
TARGETS = {"age": Target.fit(pd.Series(AGES)), "accent": Target(classes=("a", "b", "c"))}
LABELS, ROWS = {"age": AGES, "accent": ACCENTS}, np.arange(6)
HEADS = {
    task: torch.randn(6, each.outputs, generator=torch.Generator().manual_seed(0)) / 4 for task, each in TARGETS.items()
}


def total_loss(tasks, **training):
    return TotalLoss(TrialConfig.model_validate({"tasks": tasks, "training": training}), TARGETS, LABELS, ROWS)


def loss_of(tasks, *, heads=HEADS, rows=(ROWS,), shares=(1.0,)):
    rows = torch.tensor(np.array(rows))
    return total_loss(tasks)(heads, rows, torch.tensor(shares)[:, None].expand_as(rows))


@pytest.mark.parametrize(("loss", "power"), [("auto", 1), ("l1", 1), ("mse", 2)])
def test_regression_losses_on_each_scale_skip_missing_labels(loss, power):
    target = TARGETS["age"]
    years, logged = (read_head(HEADS["age"], target, scale)[:, 0].numpy() for scale in ("standard", "log"))
    errors = {
        "raw": years - AGES,
        "standard": (years - AGES) / target.deviation,
        "log": np.log((1 + logged) / (1 + AGES)) * (1 + target.mean) / target.deviation,
    }
    for scale, error in errors.items():
        found = loss_of({"age": {"loss": loss, "scale": scale}}).item()
        assert found == pytest.approx(np.nanmean(np.abs(error) ** power), rel=1e-5)


@pytest.mark.parametrize("scale", ["standard", "log", "raw"])
def test_reading_a_head_undoes_the_scale_and_stays_within_the_training_range(scale):
    target = TARGETS["age"]
    heads = np.append(target.scaled(np.array([22.0, 65]), scale), [-1e9, 1e9])[:, None]
    np.testing.assert_allclose(target.decide(read_head(torch.tensor(heads), target, scale).numpy()), [22, 65, 20, 70])


def test_cross_entropy_with_class_weights_or_smoothing_matches_torch():
    known = ~np.isnan(ACCENTS)
    heads, labels = HEADS["accent"][known], torch.tensor(ACCENTS[known]).long()
    weights = torch.tensor(compute_class_weight("balanced", classes=np.arange(3), y=labels.numpy())).float()
    for fields, options in [({"class_weights": "balanced"}, {"weight": weights}), ({"label_smoothing": 0.2},) * 2]:
        torch.testing.assert_close(loss_of({"accent": fields}), functional.cross_entropy(heads, labels, **options))


def test_tasks_add_up_by_their_weights():
    expected = 5 * loss_of({"accent": {}}) + 0.01 * loss_of({"age": {}})
    torch.testing.assert_close(loss_of({"accent": {"weight": 5}, "age": {"weight": 0.01}}), expected)


def test_batch_without_labels_has_no_loss_and_no_gradient():
    heads = {"age": torch.ones(2, 1, requires_grad=True)}
    loss = loss_of({"age": {}}, heads=heads, rows=[[2, 2]])
    loss.backward()
    assert loss == 0
    assert (heads["age"].grad == 0).all()


def test_mixup_interpolates_numbers_and_shares_out_classes():
    at_mean = {"age": torch.zeros(1, 1), "accent": HEADS["accent"][:1]}
    mixed = {"heads": at_mean, "shares": (0.75, 0.25)}
    mean, raw = TARGETS["age"].mean, {"age": {"scale": "raw"}}
    assert loss_of(raw, rows=[[1], [3]], **mixed) == pytest.approx(abs(40 - mean), rel=1e-5)
    assert loss_of(raw, rows=[[1], [2]], **mixed) == pytest.approx(abs(30 - mean), rel=1e-5)
    expected = functional.cross_entropy(at_mean["accent"], torch.tensor([[0.75, 0, 0.25]]))
    torch.testing.assert_close(loss_of({"accent": {}}, rows=[[0], [4]], **mixed), expected)


def test_learned_weights_settle_at_the_inverse_of_each_loss():
    loss = total_loss({"accent": {}, "age": {"scale": "raw"}}, loss_weights="learned")
    optimizer = torch.optim.SGD(loss.parameters(), lr=0.2)
    for _ in range(80):
        optimizer.zero_grad()
        loss(HEADS, torch.tensor(ROWS)[None], torch.ones(1, 6)).backward()
        optimizer.step()
    alone = torch.stack([loss_of({"accent": {}}), loss_of({"age": {"scale": "raw"}})])
    torch.testing.assert_close(loss.log_uncertainties.exp(), alone, rtol=1e-3, atol=0)


@pytest.mark.parametrize(("task", "loss"), [("age", "cross_entropy"), ("accent", "l1"), ("accent", "mse")])
def test_loss_of_the_wrong_kind_is_refused(task, loss):
    assert loss_problem(loss, task != "accent") == loss_problem("auto", task == "accent") == ""
    with pytest.raises(ValueError, match=f"{task}: loss {loss} is for"):
        total_loss({task: {"loss": loss}})


def test_classification_metrics_match_scikit_learn():
    random = np.random.default_rng(0)
    truth, predicted = random.choice([0, 1, 2, 4.0], 200), random.choice([0, 1, 2, 3.0], 200)
    found = task_metrics(Target(classes=tuple("abcde")), np.append(truth, np.nan), np.append(predicted, 1))
    scores = metrics.precision_recall_fscore_support(
        truth, predicted, labels=[0, 1, 2, 4], average="macro", zero_division=0
    )
    assert [found["precision"], found["recall"], found["f1"]] == pytest.approx(scores[:3])
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(truth, predicted))


def test_regression_metrics_match_scikit_learn():
    predicted, known = np.linspace(20, 50, 6), ~np.isnan(AGES)
    found, pairs = task_metrics(TARGETS["age"], AGES, predicted), (AGES[known], predicted[known])
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(*pairs))
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(*pairs))
    assert found["relative_error"] == pytest.approx(found["mae"] / np.nanmean(np.abs(AGES - np.nanmedian(AGES))))
