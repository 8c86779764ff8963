"""These run on the real GPU where there is one, and otherwise on the simulated one."""

import gc

import numpy as np
import pytest
import torch

from simulated_gpu.plugging import plugged_in
from speaker_trainers.config import AudioConfig, Extraction, TrialConfig
from speaker_trainers.devices import checking, memory
from speaker_trainers.devices.arithmetic import fastest_precision
from speaker_trainers.devices.verdict import Level, Verdict
from speaker_trainers.features import encoding
from speaker_trainers.features.encoder_inputs import EncoderSettings
from speaker_trainers.features.extraction import extract, extract_all
from speaker_trainers.features.ragged import Ragged
from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.inference.model import SpeakerModel
from speaker_trainers.inference.trained import TrainedModel
from speaker_trainers.training.device import Device, DeviceFit
from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.job import Job
from trainers.planted import VARIANTS, fold_of, job_of, planted_corpus, store_of, train
from trainers.tiny_weights import ENCODER_FAMILIES, published, tiny_encoder
from trainers.voices import CLIPS as VOICES
from trainers.voices import VALIDATION, voice, voice_fold, voice_store

IS_REAL = torch.cuda.is_available()
CLIPS, LABELS = planted_corpus()
FOLD = fold_of(LABELS)
# The simulator costs a fraction of a millisecond for every operation.
BRIEF = {} if IS_REAL else {"epochs": 2, "batch_size": 50}
CASES = VARIANTS | {
    "speakers": ("cnn2d", {"features": {"normalize": "speaker"}}),
    "recomputed": ("mobilenet_v2", {"features": {"normalize": "clip"}, "length": {"crop": "random"}}),
    "ridge": ("mlp", {"model": {"layers": 0}, "training": {"optimizer": "ridge"}}),
}


@pytest.fixture(autouse=True)
def gpu():
    if IS_REAL:
        yield
        return
    with plugged_in() as simulated:
        yield
        encoding._loaded.cache_clear()
        gc.collect(1)
    assert simulated.hazards == []


def brief(backbone, seed=0, **sections):
    training = sections.get("training", {})
    if training.get("optimizer") != "ridge":
        sections = sections | {"training": training | BRIEF}
    return job_of(backbone, seed=seed, **sections)


def losses(result):
    assert result["error"] is None and not result["capture_failure"]
    return [epoch["train_loss"] for epoch in result["curve"]]


@pytest.mark.parametrize("case", CASES)
def test_graph_gives_the_eager_curve_and_a_cpu_repeats_its_outputs(case):
    backbone, sections = CASES[case]
    job, store = brief(backbone, **sections), store_of(CLIPS, "cuda")
    (eager,), (graphed,) = (train([job], FOLD, store, graphs=graphs) for graphs in (False, True))
    assert losses(graphed) == pytest.approx(losses(eager), rel=1e-4)

    model = TrainedModel(ModelDescription(config=job.config, targets=FOLD.targets), graphed["weights"])
    for device in ("cpu", "cuda"):
        for task, found in model.outputs_rows(store_of(CLIPS, device), FOLD.validation).items():
            np.testing.assert_allclose(found, graphed["outputs"][task], rtol=5e-3, atol=5e-3)


def test_eight_lanes_give_the_curves_that_each_trial_has_alone():
    clips = CLIPS
    sections = {}
    if IS_REAL:
        # Smaller LSTMs would not show a cuDNN workspace that their graphs share.
        clips = [np.tile(clip, (6, 1)) for clip in CLIPS]
        sections = {"model": {"width": 128}, "length": {"seconds": 3}, "training": {"batch_size": 64, "epochs": 60}}
    backbones = ["lstm", "cnn_lstm", "lstm", "cnn", "lstm", "mlp", "cnn_lstm", "lstm"]
    jobs = [brief(backbone, seed, **sections) for seed, backbone in enumerate(backbones)]
    store = store_of(clips, "cuda")
    for job, crowded in zip(jobs, train(jobs, FOLD, store), strict=True):
        assert losses(crowded) == pytest.approx(losses(train([job], FOLD, store, graphs=False)[0]), rel=1e-4)


@pytest.mark.parametrize("backbone", ["mlp", "cnn_lstm"])
def test_resumed_graph_repeats_the_curve(backbone):
    given = [brief(backbone)], FOLD, store_of(CLIPS, "cuda")
    (whole,) = train(*given)
    (resumed,) = train(*given, checkpoint=whole["checkpoints"][0])
    assert losses(resumed) == pytest.approx(losses(whole), rel=1e-4)


@pytest.mark.parametrize("case", ["lstm", "regularised"])
def test_features_that_do_not_fit_on_the_gpu_give_the_same_curve(case):
    backbone, sections = CASES[case]
    jobs = [brief(backbone, seed, **sections) for seed in range(2)]
    cramped = FrameStore(lambda extraction: Ragged.of(CLIPS), torch.device("cuda"), memory=1000)
    for fed, held in zip(train(jobs, FOLD, cramped), train(jobs, FOLD, store_of(CLIPS, "cuda")), strict=True):
        assert losses(fed) == pytest.approx(losses(held), rel=1e-4)


def test_finished_trials_give_their_memory_back(monkeypatch):
    monkeypatch.setattr(memory, "_FREE_SHARE_TO_KEEP_CACHE", 1.0)
    device, store, reserved = Device(torch.device("cuda")), store_of(CLIPS, "cuda"), []
    for key in range(40 if IS_REAL else 6):
        device.add(key, DeviceFit(job_of("cnn", training=BRIEF | {"epochs": 1}), FOLD, store))
        while device.is_busy:
            assert not any(trial.error for _, trial in device.advance())
        reserved.append(torch.cuda.memory_reserved())
    # A real graph's pool takes at least 2 MB.
    assert reserved[-1] - reserved[2] <= (40 << 20 if IS_REAL else 0)


def encoder_extractions(name):
    return [
        Extraction(audio=AudioConfig(), kind=kind, encoder=name) for kind in ("encoder_statistics", "encoder_frames")
    ]


@pytest.mark.parametrize("family", ENCODER_FAMILIES)
def test_encoder_gives_a_clip_in_any_batch_what_a_cpu_gives_it_alone(family, tmp_path):
    tiny_encoder(tmp_path, family)
    extractions = encoder_extractions(str(tmp_path))
    clips = [*VOICES, voice(0.5), voice(0.4937), voice(0.02)]
    for clip, batched in zip(clips, extract_all(clips, extractions, EncoderSettings("cuda")), strict=True):
        for found, expected in zip(batched, extract(clip, extractions), strict=True):
            np.testing.assert_allclose(found, expected, rtol=4e-3, atol=4e-3)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_published_whisper_in_16_bits_and_batches_stays_close_to_a_cpu(precision):
    if precision == "bfloat16" and fastest_precision(torch.device("cuda")) != "bfloat16":
        pytest.skip("needs bfloat16")
    statistics = encoder_extractions(published("openai/whisper-tiny"))[:1]
    batched = np.array(extract_all(VOICES[:4], statistics, EncoderSettings("cuda", precision)), float)
    alone = np.array([extract(clip, statistics) for clip in VOICES[:4]], float)
    assert 0 < np.std(batched - alone) < 0.05 * np.std(alone - alone.mean(axis=0))


@pytest.mark.parametrize("family", ENCODER_FAMILIES)
def test_tuned_encoder_trains_eagerly_beside_a_head_and_both_predict_from_audio(family, tmp_path, monkeypatch):
    monkeypatch.setattr(checking, "_process_verdict", Verdict("GPU", Level.EAGER))
    tiny_encoder(tmp_path, family)
    configs = [
        {"features": {"kind": "encoder", "encoder": str(tmp_path), **features}, "tasks": {"gender": {}}}
        for features in ({"layer": 3, "tuned_layers": 2}, {"layer_use": "mix"})
    ]
    brief_and_short = {"training": {"epochs": 3}, "length": {"seconds": 0.5}}
    jobs = [Job(TrialConfig.model_validate(config | brief_and_short), 0) for config in configs]
    fold = voice_fold(["gender"])
    for job, result in zip(jobs, train(jobs, fold, voice_store("cuda")), strict=True):
        assert len(losses(result)) == 3
        model = TrainedModel(ModelDescription(config=job.config, targets=fold.targets), result["weights"])
        found = SpeakerModel.of(model)([VOICES[row] for row in VALIDATION])
        np.testing.assert_allclose(found["gender"], result["outputs"]["gender"], atol=5e-3)


def test_self_check_finds_the_best_level(tmp_path):
    if not IS_REAL:
        pytest.skip("test_self_check.py runs it on the simulated GPU")
    verdict = checking.check_gpu(tmp_path)
    assert (verdict.level, verdict.reason) == (Level.GRAPHED_LANES, "")
