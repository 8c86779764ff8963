import numpy as np
import pandas as pd
import pytest
import torch
from pydantic import ValidationError
from sklearn.linear_model import Ridge

from speaker_trainers.config import TrialConfig
from speaker_trainers.config.audio import VIEWS
from speaker_trainers.features.ragged import Ragged
from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.inference.trained import TrainedModel
from speaker_trainers.tasks.targets import Target
from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.job import FitRows, Job
from speaker_trainers.training.solvers import ridge
from trainers.planted import TRAIN_ROWS, fold_of, job_of, planted_corpus, store_of, train

RIDGE = {"model": {"layers": 0, "pooling": "mean"}, "training": {"optimizer": "ridge", "weight_decay": 0.3}}


@pytest.mark.parametrize("bins", [16, 160], ids=["more rows than features", "more features than rows"])
@pytest.mark.parametrize("unlabelled", [0, 30])
def test_ridge_agrees_with_scikit_learn(bins, unlabelled, monkeypatch):
    monkeypatch.setattr(ridge, "_ROWS_AT_ONCE", 32)
    clips, labels = planted_corpus()
    noise = np.random.default_rng(1)
    clips = [np.hstack([clip, noise.normal(size=(len(clip), bins - 16))]).astype(np.float16) for clip in clips]
    labels.loc[: unlabelled - 1, "age"] = np.nan
    fold = fold_of(labels)
    job = job_of(
        "mlp", features={"mel_bins": bins, "mfcc_count": bins, "normalize": "none"}, length={"seconds": 1}, **RIDGE
    )
    (result,) = train([job], fold, store_of(clips))

    # MFCCs of as many bins only rotate the features, which changes nothing for ridge.
    x, known = np.stack([clip.astype(float).mean(axis=0) for clip in clips]), slice(unlabelled, TRAIN_ROWS)
    reference = Ridge(alpha=0.3 * bins).fit(x[known], labels["age"].to_numpy()[known])
    age = fold.targets["age"]
    expected = reference.predict(x[TRAIN_ROWS:]).clip(age.lowest, age.highest)
    model = TrainedModel(ModelDescription(config=job.config, targets=fold.targets), result["weights"])
    np.testing.assert_allclose(model.outputs_rows(store_of(clips), fold.validation)["age"][:, 0], expected, atol=0.02)
    (epoch,) = result["curve"]
    assert epoch["gender_accuracy"] == 1 and 0 < epoch["train_loss"] < 1


@pytest.mark.parametrize("each_clip_brings", [5, 1])
def test_ridge_weighs_views_as_their_share(each_clip_brings, monkeypatch):
    monkeypatch.setattr(ridge, "_ROWS_AT_ONCE", 50)
    monkeypatch.setattr(ridge, "_AMPLE_VIEWS", each_clip_brings * TRAIN_ROWS)
    (clips, labels), noise = planted_corpus(), np.random.default_rng(1)
    heard = {view: [(clip + noise.normal(size=16)).astype(np.float16) for clip in clips] for view in VIEWS}
    store = FrameStore(
        lambda each: Ragged.of(heard[each.alteration.kind] if each.alteration else clips), torch.device("cpu")
    )
    settings = {"features": {"mfcc_count": 16, "normalize": "none"}, "length": {"seconds": 1}}
    job = job_of("mlp", augmentation={"views": True, "altered_share": 0.25}, **settings, **RIDGE)
    (result,) = train([job], fold := fold_of(labels), store)

    examples = [(clips[row], row, 0.8) for row in fold.train]
    for turn in range(each_clip_brings):
        examples += [(heard[VIEWS[(row + turn) % 5]][row], row, 0.2 / each_clip_brings) for row in fold.train]
    frames, rows, weights = zip(*examples, strict=True)
    x = [clip.astype(float).mean(axis=0) for clip in frames]
    reference = Ridge(alpha=0.3 * 16).fit(x, labels["age"].to_numpy()[list(rows)], sample_weight=np.array(weights))
    expected = reference.predict([clips[row].astype(float).mean(axis=0) for row in fold.validation])
    age = fold.targets["age"]
    np.testing.assert_allclose(result["outputs"]["age"][:, 0], expected.clip(age.lowest, age.highest), atol=0.02)


@pytest.mark.parametrize(
    ("section", "fields", "message"),
    [
        ("model", {"layers": 1}, "a linear model"),
        ("augmentation", {"mixup": 1}, "no augmentation"),
        ("tasks", {"age": {"loss": "l1"}}, "squared errors"),
        ("training", {"weight_decay": 0}, "a penalty above 0"),
        ("training", {"epochs": 3}, "only applies where optimizer is adam"),
    ],
)
def test_what_ridge_cannot_do_is_refused(section, fields, message):
    with pytest.raises(ValidationError, match=message):
        job_of("mlp", **{**RIDGE, section: RIDGE.get(section, {}) | fields})


@pytest.mark.parametrize("penalty", [0.3, 5])
def test_a_right_answer_among_many_classes_is_given_with_confidence(penalty):
    random, speakers = np.random.default_rng(0), np.tile(np.arange(200), 6)
    clips = list((random.normal(size=(200, 1, 128))[speakers] + random.normal(0, 0.5, (1200, 1, 128))).astype("f2"))
    target = Target.fit(pd.Series([f"{speaker:03}" for speaker in speakers]))
    fold = FitRows(np.arange(1000), np.arange(1000, 1200), {"speaker": target}, {"speaker": speakers.astype(float)})
    config = {"features": {"kind": "mel", "mel_bins": 128}, "model": RIDGE["model"], "tasks": {"speaker": {}}}
    config["training"] = {"optimizer": "ridge", "weight_decay": penalty}
    (result,) = train([Job(TrialConfig.model_validate(config), 0)], fold, store_of(clips))
    assert result["curve"][0]["speaker_accuracy"] > 0.95
    assert result["outputs"]["speaker"].max(axis=1).mean() > 0.9
