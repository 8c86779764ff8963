"""What a network reads: windows, padding, normalisation and masks."""

import numpy as np
import pytest
import scipy.stats
import torch

from speaker_trainers.config import AugmentationConfig, TrialConfig
from speaker_trainers.features.ragged import Ragged
from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.inference.trained import TrainedModel
from speaker_trainers.models.layers import SpecAugment
from speaker_trainers.models.network import Network
from speaker_trainers.models.windows import StreamedFrames, cropped, evaluated, gather_batch
from speaker_trainers.training.frames import FrameStore, ResidentFrames
from speaker_trainers.training.inputs import Inputs
from trainers.planted import BINS, fold_of, job_of, planted_corpus, store_of, train

CLIPS, LABELS = planted_corpus()
FOLD = fold_of(LABELS)
SHORT, LONG = CLIPS[0][:20], np.concatenate(CLIPS[:8])[:120]


def config_of(normalize="global", **sections):
    features = {"kind": "mel", "mel_bins": BINS, "normalize": normalize}
    length = {"seconds": 0.5} | sections.pop("length", {})
    config = {"features": features, "length": length, "model": {"backbone": "cnn"}, "tasks": {"age": {}}, **sections}
    return TrialConfig.model_validate(config)


def inputs_of(config, store, rows, speakers=None, **options):
    return Inputs(config, Network(config, FOLD.targets, [BINS], pretrained=False), store, rows, speakers, **options)


def read(config, clips, speakers=None):
    """Each clip's unmasked frames."""
    inputs = inputs_of(config, store_of(clips), np.arange(len(clips)), speakers)
    x, mask = inputs(torch.from_numpy(cropped(config, inputs.lengths, inputs.rows)))
    return [frames[real[:, 0] > 0].numpy() for frames, real in zip(x, mask, strict=True)]


@pytest.mark.parametrize(("crop", "first"), [("left", 70), ("right", 0), ("random", 35)])
def test_crop_names_the_side_that_is_cut_off(crop, first):
    short, long = read(config_of(length={"crop": crop}), [SHORT, LONG])
    np.testing.assert_array_equal(short, SHORT)
    np.testing.assert_array_equal(long, LONG[first : first + 50])


def test_random_crops_reach_both_ends():
    _, starts, _ = cropped(config_of(), np.array([55]), np.zeros(200, int), np.random.default_rng(0))
    assert set(starts) == set(range(6))


@pytest.mark.parametrize(("pad", "sides"), [("left", (30, 0)), ("right", (0, 30))])
def test_unmasked_padding_is_silence_on_its_side(pad, sides):
    (padded,) = read(config_of(length={"mask_padding": False, "pad": pad}), [SHORT])
    np.testing.assert_array_equal(padded, np.pad(SHORT, (sides, (0, 0)), constant_values=-100))


def test_clips_are_normalised_over_their_real_frames():
    frames = SHORT.astype(float)
    np.testing.assert_allclose(read(config_of("clip_mean"), [SHORT, LONG])[0], frames - frames.mean(0), atol=1e-4)
    np.testing.assert_allclose(read(config_of("clip"), [SHORT, LONG])[0], scipy.stats.zscore(frames), atol=1e-4)


def test_speakers_are_normalised_over_all_their_clips():
    clips = [clip[:40] for clip in CLIPS[:3]]
    first, second, third = read(config_of("speaker"), clips, np.array(["ann", "bo", "ann"]))
    expected = scipy.stats.zscore(np.vstack([clips[0], clips[2]]).astype(float))
    np.testing.assert_allclose(np.vstack([first, third]), expected, atol=1e-4)
    np.testing.assert_allclose(second, read(config_of("speaker"), clips)[1], atol=1e-4)


def test_validation_normalises_each_clip_by_itself_as_prediction_of_one_file_does():
    job = job_of("cnn", features={"normalize": "speaker"}, training={"epochs": 2})
    (result,) = train([job], FOLD, store := store_of(CLIPS))
    model, rows = (
        TrainedModel(ModelDescription(config=job.config, targets=FOLD.targets), result["weights"]),
        FOLD.validation,
    )
    np.testing.assert_allclose(model.outputs_rows(store, rows)["age"], result["outputs"]["age"])
    assert not np.allclose(model.outputs_rows(store, rows, FOLD.speakers[rows])["age"], result["outputs"]["age"])
    with pytest.raises(ValueError, match="30 clips need as many speakers"):
        model.outputs_rows(store, rows, FOLD.speakers)


def test_global_standardisation_comes_from_the_given_rows():
    clips = [clip[:50] for clip in CLIPS[:20]]
    inputs = inputs_of(config_of(), store_of(clips), np.arange(10))
    inputs.fit_standardization()
    frames = np.vstack(clips[:10]).astype(float)
    np.testing.assert_allclose(inputs.network.standardize.mean, frames.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(inputs.network.standardize.deviation, frames.std(axis=0), atol=1e-4)


@pytest.mark.parametrize("backbone", ["mlp", "cnn"])
def test_long_clip_gets_the_mean_of_the_windows_that_cover_it(backbone):
    job = job_of(backbone, length={"evaluate": "windows"}, training={"epochs": 1})
    windows, per_row = evaluated(job.config, np.array([20, 120]), np.array([1, 0]))
    assert (windows.T.tolist(), per_row.tolist()) == ([[1, 0, 50], [1, 35, 50], [1, 70, 50], [0, 0, 20]], [3, 1])

    (result,) = train([job], FOLD, store_of(CLIPS))
    model = TrainedModel(ModelDescription(config=job.config, targets=FOLD.targets), result["weights"])
    outputs = model.outputs_rows(store_of([LONG, LONG[:50], LONG[35:85], LONG[70:]]), np.arange(4))
    for whole, *parts in outputs.values():
        np.testing.assert_allclose(whole, np.mean(parts, axis=0), atol=1e-4)
    np.testing.assert_allclose(outputs["gender"].sum(axis=1), 1)


def test_rows_past_the_corpus_read_altered_copies():
    def copy(extraction):
        amount = extraction.alteration.amount if extraction.alteration else 1
        return Ragged.of([np.full((round(20 / amount), BINS), row + amount, np.float16) for row in range(2)])

    store = FrameStore(copy, torch.device("cpu"))
    inputs = inputs_of(config_of(augmentation={"speed": 0.5}), store, np.arange(2), augmented=True)
    x, mask = inputs(torch.from_numpy(cropped(inputs.config, inputs.lengths, np.array([1, 2, 5]))))
    assert (x[:, 0, 0].tolist(), mask.sum(dim=(1, 2)).tolist()) == ([2, 0.5, 2.5], [20, 40, 13])


def test_resident_and_streamed_frames_give_the_same_batch():
    ragged = Ragged.of(CLIPS)
    batch = torch.from_numpy(cropped(config_of(), ragged.length, np.arange(20)))
    sources = [StreamedFrames(ragged), ResidentFrames(ragged, torch.device("cpu"))]
    (streamed, resident), mask = gather_batch(sources, batch, 50, trim=False)
    torch.testing.assert_close(streamed * mask, resident * mask)


def test_spec_augment_masks_its_share_of_real_frames_in_training_only():
    augment, x = SpecAugment(AugmentationConfig(time_mask=0.2, frequency_mask=0.1)), torch.ones(300, 100, 40)
    augment.generator = torch.Generator().manual_seed(0)
    masked = augment(x, (torch.arange(100) < 50).float()[None, :, None].expand(300, -1, -1)) == 0
    frames, channels = masked.all(dim=2), masked.all(dim=1)
    assert not frames[:, 50:].any()
    assert frames[:, :50].float().mean() == pytest.approx(0.19, abs=0.03)
    assert channels.float().mean() == pytest.approx(0.1, abs=0.02)
    assert augment.eval()(x, x[:, :, :1]).equal(x)
