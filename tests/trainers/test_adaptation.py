"""Adapting one task, on synthetic features with a planted age, and whole models of each kind."""

import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.torch

from speaker_trainers.adaptation.adapting import Adaptation
from speaker_trainers.adaptation.examples import ROWS_PER_CLIP, ExampleMaker
from speaker_trainers.adaptation.heads import TaskAdapter, kernel_of
from speaker_trainers.audio.decoding import Audio
from speaker_trainers.config import TrialConfig
from speaker_trainers.features.extraction import extract
from speaker_trainers.inference.description import ModelDescription, save_ensemble
from speaker_trainers.inference.ensemble import UNFAMILIARITY, Ensemble
from speaker_trainers.inference.profiler import Profiler
from speaker_trainers.models.network import Network
from speaker_trainers.tasks.targets import Target
from trainers.tiny_weights import tiny_encoder

WIDTH, SPEAKERS, CLIPS_EACH = 120, 20, 2
OLD_TARGET = Target.fit(pd.Series([6.0, 43.0]))


def adapter(*, age_in_features, before, unlabelled=0):
    """Each speaker can be recognised from the features, which tempts a fit to learn them by heart."""
    random, people = np.random.default_rng(0), SPEAKERS + unlabelled
    ages = random.uniform(20, 70, people)
    own = random.standard_normal((people, WIDTH))
    own += age_in_features * (ages[:, None] - 45) / 15 * random.standard_normal(WIDTH)
    rows = CLIPS_EACH * ROWS_PER_CLIP
    features = own.repeat(rows, axis=0) + 0.3 * random.standard_normal((people * rows, WIDTH))
    kernel = kernel_of((features - features.mean(axis=0)) / features.std(axis=0))
    truth, speakers = ages[:SPEAKERS].repeat(CLIPS_EACH), np.arange(SPEAKERS).repeat(CLIPS_EACH)
    return TaskAdapter(kernel, OLD_TARGET, before(ages).repeat(rows)[:, None], truth, speakers), truth


def held_out_error(adapter, truth, *, pseudo_labels=False):
    return np.abs(adapter.cross_validate(pseudo_labels=pseudo_labels)[::ROWS_PER_CLIP, 0] - truth).mean()


def clueless(ages):
    return np.full(len(ages), 20.0)


def test_a_biased_old_model_is_corrected_and_trusted():
    task, truth = adapter(age_in_features=0, before=lambda ages: ages - 15)
    assert task.fit(task.labelled, pseudo_labels=False).trust == 1
    assert held_out_error(task, truth) < 1


def test_a_misleading_old_model_gives_way_to_the_new_speakers_and_their_range():
    task, truth = adapter(age_in_features=1, before=lambda ages: np.random.default_rng(1).uniform(6, 43, len(ages)))
    adapted = task.fit(task.labelled, pseudo_labels=False)
    assert (adapted.trust, adapted.target.highest) == (0, truth.max())
    assert held_out_error(task, truth) < 4


def test_cross_validation_finds_nothing_where_there_is_nothing():
    task, truth = adapter(age_in_features=0, before=clueless, unlabelled=10)
    without_audio = np.abs(truth - np.median(truth)).mean()
    for pseudo_labels in (False, True):
        assert held_out_error(task, truth, pseudo_labels=pseudo_labels) > 0.95 * without_audio


def test_the_student_answers_alike_for_all_views_of_an_unlabelled_clip():
    task, truth = adapter(age_in_features=1, before=clueless, unlabelled=10)
    rows = np.arange(10 * CLIPS_EACH * ROWS_PER_CLIP) + len(truth) * ROWS_PER_CLIP
    teacher, student = (
        task.outputs(task.fit(task.labelled, pseudo_labels=each), rows).reshape(-1, ROWS_PER_CLIP)
        for each in (False, True)
    )
    assert student.std(axis=1).mean() < 0.9 * teacher.std(axis=1).mean()
    assert np.abs(student.mean(axis=1) - teacher[:, 0]).mean() < 1


def test_an_old_model_that_cannot_be_bettered_is_left_as_it_was():
    task, truth = adapter(age_in_features=0, before=lambda ages: ages + np.where(np.arange(len(ages)) == 0, 20, 0))
    outputs = task.outputs(task.fit(task.labelled, pseudo_labels=False), task.labelled * ROWS_PER_CLIP)[:, 0]
    assert np.abs(outputs - truth)[CLIPS_EACH:].max() < 1e-3


KINDS = {
    "spectra": {"features": {"kind": "mfcc+contrast", "normalize": "clip"}, "model": {"backbone": "cnn"}},
    "mixed layers": {"features": {"kind": "encoder", "layer_use": "mix"}, "model": {"backbone": "lstm"}},
    "tuned layers": {"features": {"kind": "encoder", "layer": 2, "tuned_layers": 1}},
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_saved_model_gives_what_was_fitted_and_needs_no_other_folder(kind, tmp_path):
    settings = KINDS[kind] | {"tasks": {"age": {}, "gender": {}}, "length": {"seconds": 1}}
    if settings["features"]["kind"] == "encoder":
        tiny_encoder(tmp_path / "source/whisper", "whisper")
        settings["features"] = settings["features"] | {"encoder": str(tmp_path / "source/whisper")}
    time, ages = np.arange(8000) / 16_000, np.linspace(20, 65, 10)
    clips = [Audio(np.float32(0.1 * np.sign(np.sin(2 * np.pi * (300 - 3 * age) * time))), 16_000) for age in ages]
    config, targets = TrialConfig.model_validate(settings), {"age": OLD_TARGET, "gender": Target(("female", "male"))}
    widths = [each.shape[1] for each in extract(clips[0], config.extractions())]
    weights = safetensors.torch.save(Network(config, targets, widths, pretrained=True).state_dict())
    shares = [dict.fromkeys(targets, 1.0)]
    old = Ensemble(targets=targets, shares=shares, calibration={}, synthetic=True, needs_speech=False)
    save_ensemble(old, tmp_path / "old", [(ModelDescription(config=config, targets=targets), weights)])
    shutil.rmtree(tmp_path / "source", ignore_errors=True)

    maker, truth = ExampleMaker(Profiler(tmp_path / "old")), {"age": ages, "gender": (ages > 40).astype(float)}
    adaptation = Adaptation(maker, maker.examples(clips), truth, np.arange(len(clips)), trusts=[0.5])
    adaptation.save(tmp_path / "new", synthetic_speakers=True)
    shutil.rmtree(tmp_path / "old")
    outputs = Profiler(tmp_path / "new").outputs(clips)
    for task, fitted in adaptation.fitted_outputs().items():
        assert outputs[task] == pytest.approx(fitted, abs=0.01)
    assert outputs["age"].max() > OLD_TARGET.highest
    assert outputs[UNFAMILIARITY].max() < 1
