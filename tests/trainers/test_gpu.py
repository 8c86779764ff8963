import numpy as np
import pytest
import torch

from speaker_trainers.config import AudioConfig, Extraction, TrialConfig
from speaker_trainers.features import encoding
from speaker_trainers.features.extraction import extract
from speaker_trainers.training import memory
from speaker_trainers.training.device import Device, Trial
from speaker_trainers.training.job import Job
from trainers.planted import VARIANTS, fold_of, job_of, planted_corpus, store_of, train
from trainers.tiny_weights import ENCODER_FAMILIES, tiny_encoder
from trainers.voices import CLIPS, voice_fold, voice_store

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("variant", VARIANTS)
def test_curve_is_the_same_eager_in_a_graph_and_beside_seven_others(variant, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    clips, labels = planted_corpus()
    backbone, sections = VARIANTS[variant]
    fold, store, job = fold_of(labels), store_of(clips, "cuda"), job_of(backbone, **sections)
    others = [job_of(("mlp", "cnn", "lstm", "cnn_lstm")[seed % 4], seed=seed) for seed in range(1, 8)]

    eager, graphed, crowded = (
        train(jobs, fold, store, graphs=graphs)[0]
        for jobs, graphs in [([job], False), ([job], True), ([job, *others], True)]
    )

    assert [eager["error"], graphed["error"], crowded["error"]] == [None] * 3
    losses = [[epoch["train_loss"] for epoch in result["curve"]] for result in (eager, graphed, crowded)]
    assert losses[0][-1] < losses[0][0]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    assert losses[2] == pytest.approx(losses[0], rel=1e-4)


@pytest.mark.parametrize("backbone", ["mlp", "cnn_lstm"])
def test_resumed_graph_repeats_the_curve(backbone, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    clips, labels = planted_corpus()
    given = [job_of(backbone)], fold_of(labels), store_of(clips, "cuda")
    (whole,) = train(*given)
    (resumed,) = train(*given, checkpoint=whole["checkpoints"][4])
    losses = [[epoch["train_loss"] for epoch in result["curve"]] for result in (whole, resumed)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


def test_finished_trials_give_their_graphs_memory_back(monkeypatch):
    monkeypatch.setattr(memory, "_FREE_SHARE_TO_KEEP_CACHE", 1.0)
    clips, labels = planted_corpus()
    fold, device, reserved = fold_of(labels), Device(store_of(clips, "cuda")), []
    for key in range(40):
        device.add(key, Trial(job_of("cnn", training={"epochs": 1}), fold))
        while device.is_busy:
            assert not any(trial.error for _, trial in device.advance())
        reserved.append(torch.cuda.memory_reserved())
    # A pool takes at least 2 MB.
    assert reserved[-1] - reserved[4] < 40 << 20


@pytest.mark.parametrize("family", ENCODER_FAMILIES)
def test_encoder_gives_the_same_statistics_as_on_a_cpu(family, tmp_path, monkeypatch):
    tiny_encoder(tmp_path, family)
    extraction = Extraction(audio=AudioConfig(), kind="encoder_statistics", encoder=str(tmp_path))
    (on_gpu,) = extract(CLIPS[2], [extraction])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    encoding._loaded.cache_clear()
    np.testing.assert_allclose(on_gpu, extract(CLIPS[2], [extraction])[0], atol=0.1, rtol=0.05)


@pytest.mark.parametrize("family", ENCODER_FAMILIES)
def test_tuned_encoder_trains_eagerly_beside_a_head_in_a_graph(family, tmp_path):
    tiny_encoder(tmp_path, family)
    configs = [
        {"features": {"kind": "encoder", "encoder": str(tmp_path), **features}, "tasks": {"gender": {}}}
        for features in ({"layer": 3, "tuned_layers": 2}, {"layer_use": "mix"})
    ]
    jobs = [Job(TrialConfig.model_validate(config), 0) for config in configs]
    for result in train(jobs, voice_fold(["gender"]), voice_store("cuda")):
        assert result["error"] is None
        assert result["curve"][-1]["train_loss"] < result["curve"][0]["train_loss"]
